/* Writes the files that the user names, without losing what they held. */
#include "cli.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { OPENING_BYTES = 512 };

bool holds_something_else(const char *path, const char *mark) {
  struct stat about;
  if (stat(path, &about) != 0 || !S_ISREG(about.st_mode) || about.st_size == 0)
    return false;
  FILE *file = fopen(path, "re");
  if (!file)
    return true;
  char opening[OPENING_BYTES];
  size_t length = fread(opening, 1, sizeof opening, file);
  fclose(file);
  return !memmem(opening, length, mark, strlen(mark));
}

/* Where the file is or would be, past any links. NULL, with errno, if that is nowhere. */
static char *locate(const char *path) {
  const char *name = basename(path);
  char *real = realpath(path, NULL);
  if (real || errno != ENOENT || !name[0])
    return real;
  char *folder = format_text("%.*s.", (int)(name - path), path);
  char *real_folder = realpath(folder, NULL);
  real = real_folder ? format_text("%s/%s", real_folder, name) : NULL;
  free(real_folder);
  free(folder);
  return real;
}

bool is_same_file(const char *path, const char *other) {
  char *one = path ? locate(path) : NULL;
  char *two = other ? locate(other) : NULL;
  bool same = one && two && strcmp(one, two) == 0;
  free(one);
  free(two);
  return same;
}

/* A pipe or a device is written to, and any other file is replaced. */
static bool is_stream(const char *path) {
  struct stat about;
  return stat(path, &about) == 0 && !S_ISREG(about.st_mode) && !S_ISDIR(about.st_mode);
}

/* Opens a new file beside `real`, with the same permissions. Free `draft`. */
static int open_draft(const char *real, char **draft) {
  *draft = format_text("%.*s.gyre-XXXXXX", (int)(basename(real) - real), real);
  mode_t mask = umask(0);
  umask(mask);
  struct stat about;
  int fd = mkostemp(*draft, O_CLOEXEC);
  if (fd >= 0)
    fchmod(fd, stat(real, &about) == 0 ? about.st_mode & 0777 : 0666 & ~mask);
  return fd;
}

/* These return 0 or an errno value. */

static int try_replacing(const char *path) {
  int fd = open(path, O_RDWR | O_CLOEXEC);
  if (fd >= 0)
    close(fd);
  char *real = fd >= 0 || errno == ENOENT ? locate(path) : NULL;
  if (!real)
    return errno;
  *basename(real) = '\0';
  int error = access(real, W_OK) == 0 ? 0 : errno;
  free(real);
  return error;
}

static int write_and_close(int fd, const char *text) {
  if (fd < 0)
    return errno;
  int error = dprintf(fd, "%s", text) < 0 ? errno : 0;
  return close(fd) == 0 ? error : errno;
}

static int replace(const char *path, const char *text) {
  char *real = locate(path);
  if (!real)
    return errno;
  char *draft = NULL;
  int error = write_and_close(open_draft(real, &draft), text);
  if (!error && rename(draft, real) != 0)
    error = errno;
  if (error)
    unlink(draft);
  free(draft);
  free(real);
  return error;
}

static int check(const char *path, bool writes_in_place, const char *mark, const char *kind) {
  int error = 0;
  if (!writes_in_place)
    error = try_replacing(path);
  else if (access(path, W_OK) != 0)
    error = errno;
  if (error)
    return complain(EXIT_USAGE, "cannot write %s: %s", path, strerror(error));
  if (holds_something_else(path, mark))
    return complain(EXIT_USAGE, "cannot write %s: it holds something other than %s", path, kind);
  return 0;
}

int check_output(const char *path, const char *mark, const char *kind) {
  return check(path, is_stream(path), mark, kind);
}

int check_appended_output(const char *path, const char *mark, const char *kind) {
  struct stat about;
  return check(path, stat(path, &about) == 0 && !S_ISDIR(about.st_mode), mark, kind);
}

bool write_output(const char *path, const char *text) {
  int error = is_stream(path) ? write_and_close(open(path, O_WRONLY | O_CLOEXEC), text)
                              : replace(path, text);
  return !error || complain(false, "cannot write %s: %s", path, strerror(error));
}

void print_shell_word(const char *prefix, const char *word) {
  static const char safe[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./=,";
  if (!word)
    return;
  const char *quote = word[0] && !word[strspn(word, safe)] ? "" : "'";
  printf("%s%s", prefix, quote);
  for (; *word; word++)
    if (*word == '\'')
      fputs("'\\''", stdout);
    else
      putchar(*word);
  fputs(quote, stdout);
}
