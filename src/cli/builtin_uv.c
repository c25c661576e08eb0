/* Tells whether a program carries its own libuv, which no preload can replace. */
#include "cli.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { INTERPRETERS_MAX = 4, LINE_MAX_BYTES = 256 };

/* The program that a script's first line names, looking past env(1) and its options. */
static char *interpreter_of(const char *script, size_t size) {
  char *line =
      format_text("%.*s", (int)(size < LINE_MAX_BYTES ? size : LINE_MAX_BYTES) - 2, script + 2);
  line[strcspn(line, "\r\n")] = '\0';
  char *rest;
  const char *word = strtok_r(line, " \t", &rest);
  if (word && strcmp(basename(word), "env") == 0)
    while ((word = strtok_r(NULL, " \t", &rest)) && (word[0] == '-' || strchr(word, '=')))
      continue;
  char *path = word ? search_path(word) : NULL;
  free(line);
  return path;
}

/* Every copy of libuv holds this variable's name, even in a stripped program. A program that only
 * mentions the variable names the shared library too. */
static bool has_libuv_inside(const char *bytes, size_t size) {
  static const char library[] = "libuv.so.1";
  static const char variable[] = "UV_THREADPOOL_SIZE";
  return !memmem(bytes, size, library, sizeof library) &&
         memmem(bytes, size, variable, sizeof variable);
}

/* Returns the interpreter to examine next, if the file is a script. */
static char *examine(const char *path) {
  int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (fd < 0)
    return NULL;
  struct stat about;
  size_t size = fstat(fd, &about) == 0 ? (size_t)about.st_size : 0;
  char *bytes = size > 4 ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0) : MAP_FAILED;
  close(fd);
  if (bytes == MAP_FAILED)
    return NULL;
  char *next = memcmp(bytes, "#!", 2) == 0 ? interpreter_of(bytes, size) : NULL;
  if (memcmp(bytes, "\177ELF", 4) == 0 && has_libuv_inside(bytes, size))
    complain(0,
             "warning: %s has libuv built in, so it will not run on Gyre; use a build that links "
             "libuv.so.1",
             path);
  munmap(bytes, size);
  return next;
}

void warn_if_libuv_is_built_in(const char *program) {
  char *path = search_path(program);
  for (int depth = 0; path && depth <= INTERPRETERS_MAX; depth++) {
    char *next = examine(path);
    free(path);
    path = next;
  }
  free(path);
}
