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
  bool follows_env;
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

/* "$dir/node" and "$(dirname "$0")/node" are taken to start from the script's folder. */
static char *resolve(const struct place *place, const char *word) {
  char *found = search_path(word);
  char *path = found && access(found, X_OK) == 0 ? realpath(found, NULL) : NULL;
  free(found);
  const char *rest = strchr(word, '/');
  if (path || !place->folder || !rest || (word[0] != '$' && word[0] != '/'))
    return path;
  found = format_text("%s%s", place->folder, rest);
  path = access(found, X_OK) == 0 ? realpath(found, NULL) : NULL;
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
  char *rest = script + 2;
  const char *first_line = strsep(&rest, "\r\n");
  bool is_shell = strstr(first_line, "sh");
  bool has_libuv = read_text(search, &place, first_line);
  if (!has_libuv && is_shell && rest)
    has_libuv = read_text(search, &place, rest);
  free(folder);
  free(script);
  return has_libuv;
}

/* Whether the word leads to a program with libuv. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static bool read_word(struct search *search, struct place *place, const char *word) {
  if (place->follows_env && list_matches("-i,-,--ignore-environment", word))
    place->command_drops = "env -i";
  const char *slash = strrchr(word, '/');
  place->follows_env = strcmp(slash ? slash + 1 : word, "env") == 0;
  char *path = resolve(place, word);
  struct file *file = path ? examine(search, path) : NULL;
  free(path);
  if (!file)
    return false;
  if (file->executable.script)
    return place->depth < DEPTH_MAX && read_script(search, place, file);
  if (file->executable.has_libuv)
    report(place, file);
  else if (file->executable.obstacle) /* as sudo is */
    place->command_drops = file->path;
  return file->executable.has_libuv;
}

/* Whether the line that starts here sets or unsets LD_PRELOAD, without keeping Gyre in it. */
static bool replaces_preload(const char *text) {
  char *line = strndup(text, strcspn(text, "\n"));
  bool replaces = line && !strstr(line, "$LD_PRELOAD") && !strstr(line, "${LD_PRELOAD") &&
                  !strstr(line, "gyre") && !strstr(line, "libuv");
  free(line);
  return replaces;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static bool read_text(struct search *search, struct place *place, const char *text) {
  bool has_libuv = false;
  while (*text) {
    size_t length = strcspn(text, *text == '#' ? "\n" : " \t\r\n;&|()<>\"'`=");
    char *word = format_text("%.*s", (int)length, text);
    if (strcmp(word, "LD_PRELOAD") == 0 && replaces_preload(text))
      place->script_drops = "a change to LD_PRELOAD";
    else if (length > 0 && *text != '#')
      has_libuv |= read_word(search, place, word);
    if (length == 0 && strchr("\n;&|", *text))
      place->command_drops = NULL;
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
