/* Run-time settings: "name=value,name=value". docs/settings.md describes each. */
#include "base/base.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct rule {
  const char *name;
  int64_t min, max;
  const char *words[3]; /* names for the values 0, 1 and 2 */
  /* Its default is the value of cached_files, as that one setting spares a sandbox every look for
   * a seccomp filter. */
  bool follows_cached_files;
  bool takes_path; /* which gets a value above those of the words */
};

enum { PATHS_MAX = 32 };

/* Entries are only ever added, so reading takes no lock, even in a forked child. */
static _Atomic(char *) paths[PATHS_MAX];

static const struct rule rules[] = {
    {"ring_size", 2, 32768, {NULL}},
    {"task_run", 0, 2, {"defer", "coop", "interrupt"}},
    {"sqpoll", 0, 1, {NULL}},
    {"busy_poll_us", 0, 1000000, {NULL}},
    {"pin_ports", 0, 1, {NULL}},
    {"ring_polls", 0, 1, {NULL}},
    {"no_iowait", 0, 1, {NULL}},
    {"multishot_poll", 0, 1, {NULL}},
    {"multishot_recv", 0, 1, {NULL}},
    {"ring_sockets", 0, 1, {NULL}},
    {"ring_files", 0, 1, {NULL}},
    {"cached_files", 0, 1, {NULL}},
    {"hand_off", 0, 1, {NULL}, true},
    {"grow_pool", 0, 1, {NULL}, true},
    {"forkless_spawn", 0, 1, {NULL}, true},
    {"replace_libuv", 0, 1, {NULL}},
    {"live_stats", 0, 1, {NULL}, true},
    {"accepts_per_turn", 1, 1024, {NULL}},
    {"fast", 0, 1, {NULL}},
    {"coalesce_writes", 0, 1, {NULL}},
    {"seed", 0, INT64_MAX, {NULL}},
    {"shuffle_over", 0, 2, {"auto", "io_uring", "epoll"}, .takes_path = true},
    {"shuffle_stall_us", 0, 999999, {NULL}},
    {"virtual_time", 0, 1, {NULL}},
    {"inject", 0, 100, {NULL}},
    {"inject_econnreset", 0, 100, {NULL}},
    {"inject_econnrefused", 0, 100, {NULL}},
    {"inject_enospc", 0, 100, {NULL}},
    {"inject_emfile", 0, 100, {NULL}},
    {"trace_limit_mb", 1, 1 << 20, {NULL}},
    {"trace_slow_ms", 0, 3600000, {NULL}},
};

static const struct rule backend_rule = {"", INT64_MIN, INT64_MAX, {NULL}};

size_t trim_spaces(const char **text, size_t length) {
  for (; length > 0 && isspace((unsigned char)**text); length--)
    ++*text;
  while (length > 0 && isspace((unsigned char)(*text)[length - 1]))
    length--;
  return length;
}

bool clean_name(char *clean, size_t size, const char *text, size_t length) {
  length = trim_spaces(&text, length);
  size_t used = 0;
  for (; used < length && used + 1 < size; used++) {
    int letter = (unsigned char)text[used];
    if (letter >= 'A' && letter <= 'Z') /* tolower would follow the locale */
      letter += 'a' - 'A';
    clean[used] = (char)(letter == '-' || letter == ' ' ? '_' : letter);
  }
  clean[used] = '\0';
  return used == length;
}

static const struct rule *find_rule(const char *name) {
  for (size_t i = 0; i < COUNT_OF(rules); i++)
    if (strcmp(rules[i].name, name) == 0)
      return &rules[i];
  return strchr(name, '.') ? &backend_rule : NULL;
}

static int refuse_name(const char *name) {
  char known[ERROR_TEXT_SIZE];
  size_t used = 0;
  for (size_t i = 0; i < COUNT_OF(rules) && used < sizeof known; i++)
    used +=
        (size_t)snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", rules[i].name);
  return fail_with(-EINVAL, "unknown setting \"%s\" (known: %s)", name, known);
}

static bool parse_word(const struct rule *rule, const char *word, int64_t *value) {
  static const char *const switches[] = {"off", "on", "no", "yes", "false", "true"};
  const char *const *words = rule->words[0] ? rule->words : switches;
  size_t count = rule->words[0] ? COUNT_OF(rule->words) : COUNT_OF(switches);
  for (size_t i = 0; i < count; i++)
    if (strcmp(words[i], word) == 0) {
      *value = (int64_t)(words == switches ? i % 2 : i);
      return true;
    }
  return false;
}

static int parse_path(const struct rule *rule, struct setting *setting, const char *text,
                      size_t length) {
  length = trim_spaces(&text, length);
  char *path = strndup(text, length);
  if (!path)
    return fail_with(-ENOMEM, "no memory for setting %s", setting->name);
  for (size_t i = 0; i < PATHS_MAX; i++) {
    char *present = NULL;
    setting->value = rule->max + 1 + (int64_t)i;
    if (atomic_compare_exchange_strong(&paths[i], &present, path))
      return 0;
    if (strcmp(present, path) == 0) {
      free(path);
      return 0;
    }
  }
  free(path);
  return fail_with(-E2BIG, "more than %d different paths in settings", PATHS_MAX);
}

const char *setting_text(const char *name, int64_t value) {
  const struct rule *rule = find_rule(name);
  return value <= rule->max ? rule->words[value] : paths[value - rule->max - 1];
}

static int parse_value(const struct rule *rule, struct setting *setting, const char *text,
                       size_t length) {
  if (rule->takes_path && memchr(text, '/', length))
    return parse_path(rule, setting, text, length);
  char word[SETTING_NAME_SIZE];
  bool whole = clean_name(word, sizeof word, text, length);
  if (word[0] == '_')
    word[0] = '-';
  char *end = word;
  errno = 0;
  setting->value = strtoll(word, &end, 10);
  bool valid =
      (end != word && *end == '\0' && errno == 0) || parse_word(rule, word, &setting->value);
  if (whole && valid && setting->value >= rule->min && setting->value <= rule->max)
    return 0;
  if (rule->words[0])
    return fail_with(-EINVAL, "setting %s is \"%s\", but must be %s, %s or %s%s", setting->name,
                     word, rule->words[0], rule->words[1], rule->words[2],
                     rule->takes_path ? ", or a path with a /" : "");
  return fail_with(-EINVAL,
                   "setting %s is \"%s\", but must be a number from %" PRId64 " to %" PRId64,
                   setting->name, word, rule->min, rule->max);
}

static size_t index_of(const struct settings *settings, const char *name) {
  size_t index = 0;
  while (index < settings->count && strcmp(settings->items[index].name, name) != 0)
    index++;
  return index;
}

static int parse_item(struct settings *settings, const char *text, size_t length) {
  size_t name_length = strcspn(text, "=,");
  struct setting setting;
  if (!clean_name(setting.name, sizeof setting.name, text, name_length))
    return fail_with(-EINVAL, "the name of setting \"%s...\" is longer than %d bytes", setting.name,
                     SETTING_NAME_SIZE - 1);
  bool has_value = name_length < length;
  if (!setting.name[0] && !has_value)
    return 0;
  const struct rule *rule = find_rule(setting.name);
  if (!rule)
    return refuse_name(setting.name);
  int error = has_value
                  ? parse_value(rule, &setting, text + name_length + 1, length - name_length - 1)
                  : parse_value(rule, &setting, "on", 2);
  if (error)
    return error;
  size_t index = index_of(settings, setting.name);
  if (index == SETTINGS_MAX)
    return fail_with(-E2BIG, "more than %d settings", SETTINGS_MAX);
  settings->items[index] = setting;
  settings->count += index == settings->count;
  return 0;
}

int settings_parse(struct settings *settings, const char *text) {
  while (text && *text) {
    size_t length = strcspn(text, ",");
    int error = parse_item(settings, text, length);
    if (error)
      return error;
    text += length + (text[length] == ',');
  }
  return 0;
}

int settings_parse_environment(struct settings *settings) {
  int error = settings_parse(settings, secure_getenv("GYRE_OPTIONS"));
  return error ? fail_with(error, "GYRE_OPTIONS: %s", gyre_last_error()) : 0;
}

int64_t settings_get(const struct settings *settings, const char *name, int64_t fallback) {
  size_t index = index_of(settings, name);
  const struct rule *rule = index == settings->count && index > 0 ? find_rule(name) : NULL;
  if (rule && rule->follows_cached_files)
    index = index_of(settings, "cached_files");
  return index < settings->count ? settings->items[index].value : fallback;
}

int gyre_environment_setting(const char *name, int64_t *value) {
  struct settings settings = {0};
  int error = settings_parse_environment(&settings);
  if (!error)
    *value = settings_get(&settings, name, *value);
  return error;
}
