/*
 * Warns before a command starts if the preload will not reach its libuv.
 *
 * The command may be a wrapper, such as env, `sh -c` or a shell script. No shell syntax is
 * evaluated: each word that names an executable is examined. If none of them has libuv, that is
 * said too, so a wrapper that cannot be followed does not pass in silence.
 */
#include "cli.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEPTH_MAX = 4, FILES_MAX = 64 };

struct search {
  struct file {
    char *path;
    struct executable executable;
    bool was_reported;
  } files[FILES_MAX];
  size_t file_count;
};

/* Where words are being read. */
struct place {
  const char *folder; /* the script's, or NULL */
  unsigned depth;
  /* What keeps the preload from the rest of the command, and from the rest of the script. */
  const char *command_drops, *script_drops;
  /* What the words so far make of the next one. */
  enum role { ANYTHING, ENV_OPTION, UNSET_NAME, SHELL_OPERAND, MESSAGE } next;
  bool has_shell;
};

static bool read_text(struct search *search, struct place *place, const char *text);

/* Each file is examined once. NULL beyond the limit. */
static struct file *examine(struct search *search, const char *path) {
  for (size_t i = 0; i < search->file_count; i++)
    if (strcmp(search->files[i].path, path) == 0)
      return &search->files[i];
  if (search->file_count == FILES_MAX)
    return NULL;
  struct file *file = &search->files[search->file_count++];
  *file = (struct file){format_text("%s", path), examine_executable(path)};
  return file;
}

/* "$dir/node" and "$(dirname "$0")/node" are taken to start from the script's folder. A shell's
 * operand need not be executable, nor on the PATH. */
static char *resolve(const struct place *place, const char *word, bool is_operand) {
  int mode = is_operand ? R_OK : X_OK;
  char *found = is_operand && access(word, mode) == 0 ? format_text("%s", word) : search_path(word);
  char *path = found && access(found, mode) == 0 ? realpath(found, NULL) : NULL;
  free(found);
  const char *rest = strchr(word, '/');
  if (path || !place->folder || !rest || (word[0] != '$' && word[0] != '/'))
    return path;
  found = format_text("%s%s", place->folder, rest);
  path = access(found, mode) == 0 ? realpath(found, NULL) : NULL;
  free(found);
  return path;
}

static const char *drops(const struct place *place) {
  return place->command_drops ? place->command_drops : place->script_drops;
}

static void report(const struct place *place, struct file *file) {
  if (file->was_reported || (!file->executable.obstacle && !drops(place)))
    return;
  file->was_reported = true;
  if (file->executable.obstacle)
    complain(0, "warning: %s will not run on Gyre: it %s", file->path, file->executable.obstacle);
  else
    complain(0, "warning: %s may not run on Gyre: it is started after %s, which drops the preload",
             file->path, drops(place));
}

/* Only a shell's script names programs after its first line. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by DEPTH_MAX */
static bool read_script(struct search *search, const struct place *outer, struct file *file) {
  char *script = file->executable.script;
  file->executable.script = NULL;
  char *folder = format_text("%s", file->path);
  struct place place = {dirname(folder), outer->depth + 1, .script_drops = drops(outer)};
  char *rest = script;
  bool has_libuv = false, is_shell = true; /* execvp gives a file with no #! line to sh */
  if (strncmp(script, "#!", 2) == 0) {
    has_libuv = read_text(search, &place, strsep(&rest, "\r\n") + 2);
    is_shell = place.has_shell;
    place.next = ANYTHING;
  }
  if (!has_libuv && is_shell && rest)
    has_libuv = read_text(search, &place, rest);
  free(folder);
  free(script);
  return has_libuv;
}

static bool is_one_of(const char *word, const char *const *names) {
  while (*names && strcmp(word, *names) != 0)
    names++;
  return *names;
}
#define IS_ONE_OF(word, ...) is_one_of(word, (const char *const[]){__VA_ARGS__, NULL})

static enum role role_after(enum role role, const char *word) {
  const char *slash = strrchr(word, '/');
  const char *name = slash ? slash + 1 : word;
  if (role == MESSAGE || IS_ONE_OF(name, "echo", "printf"))
    return MESSAGE;
  if (IS_ONE_OF(name, "sh", "ash", "bash", "dash", "fish", "ksh", "mksh", "zsh"))
    return SHELL_OPERAND;
  if (strcmp(name, "env") == 0)
    return ENV_OPTION;
  if (role == SHELL_OPERAND) /* -c, or -ec, brings a command in place of a file */
    return word[0] == '-' && (word[1] == '-' || !strchr(word, 'c')) ? role : ANYTHING;
  if (role == UNSET_NAME || IS_ONE_OF(word, "unset", "-u", "--unset"))
    return UNSET_NAME;
  return word[0] == '-' ? role : ANYTHING;
}

/* `gyre run` is the remedy for a dropped preload. */
static bool is_gyre(const char *path) {
  return strcmp(strrchr(path, '/'), "/gyre") == 0;
}

/* Whether the word leads to a program with libuv. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static bool read_word(struct search *search, struct place *place, const char *word) {
  enum role role = place->next;
  place->next = role_after(role, word);
  place->has_shell |= place->next == SHELL_OPERAND;
  if (role == ENV_OPTION && IS_ONE_OF(word, "-i", "-", "--ignore-environment"))
    place->command_drops = "env -i";
  char *path = role == MESSAGE ? NULL : resolve(place, word, role == SHELL_OPERAND);
  struct file *file = path ? examine(search, path) : NULL;
  free(path);
  if (!file)
    return false;
  if (file->executable.script)
    return place->depth < DEPTH_MAX && read_script(search, place, file);
  if (is_gyre(file->path)) {
    place->command_drops = place->script_drops = NULL;
    return false;
  }
  if (file->executable.has_libuv)
    report(place, file);
  else if (file->executable.obstacle) /* as sudo is */
    place->command_drops = file->path;
  return file->executable.has_libuv;
}

/* `rest` follows the word LD_PRELOAD. Returns how much of it is the new value. */
static size_t read_preload(struct place *place, const char *rest) {
  static const char change[] = "a change to LD_PRELOAD";
  if (*rest != '=') {
    if (place->next == UNSET_NAME)
      place->script_drops = change;
    return 0;
  }
  char *value = format_text("%.*s", (int)strcspn(rest, ";#\n"), rest); /* and what follows it */
  if (strstr(value, "gyre") || strstr(value, "libuv"))
    place->command_drops = place->script_drops = NULL;
  else if (!strstr(value, "$LD_PRELOAD") && !strstr(value, "${LD_PRELOAD"))
    place->script_drops = change;
  free(value);
  return strcspn(rest, " \t\n;&|");
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static bool read_text(struct search *search, struct place *place, const char *text) {
  bool has_libuv = false;
  while (*text) {
    size_t length = strcspn(text, *text == '#' ? "\n" : " \t\r\n;&|()<>\"'`=");
    char *word = format_text("%.*s", (int)length, text);
    if (strcmp(word, "LD_PRELOAD") == 0 && place->next != MESSAGE)
      length += read_preload(place, text + length);
    else if (length > 0 && *text != '#')
      has_libuv |= read_word(search, place, word);
    if (length == 0 && strchr("\n;&|", *text))
      place->command_drops = NULL;
    if (length == 0 && strchr("\n;&|(`", *text))
      place->next = ANYTHING;
    /* A backslash joins two lines. */
    text += length == 0 || (strcmp(word, "\\") == 0 && text[1] == '\n') ? length + 1 : length;
    free(word);
  }
  return has_libuv;
}

void warn_if_out_of_reach(const char *const *argv) {
  struct search search = {0};
  struct place place = {0};
  /* The arguments of a program with libuv are its own affair. */
  bool has_libuv = read_word(&search, &place, argv[0]);
  bool exists = search.file_count > 0;
  for (size_t i = 1; exists && !has_libuv && argv[i]; i++)
    has_libuv = strchr(argv[i], '/') && access(argv[i], X_OK) == 0
                    ? read_word(&search, &place, argv[i])
                    : read_text(&search, &place, argv[i]);
  if (exists && !has_libuv)
    complain(0,
             "warning: found no libuv in %s, so only what it loads or starts can run on Gyre; "
             "`gyre stat` lists what does",
             argv[0]);
  for (size_t i = 0; i < search.file_count; i++) {
    free(search.files[i].path);
    free(search.files[i].executable.script);
  }
}
