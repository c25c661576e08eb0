/* Finds Gyre's other files from where the command itself is. */
#include "cli.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

static char *resolve(const char *folder, const char *path) {
  char *joined = path[0] == '/' ? format_text("%s", path) : format_text("%s/%s", folder, path);
  char *real = realpath(joined, NULL);
  free(joined);
  return real;
}

static char *find(const char *installed, const char *built) {
  char *self = realpath("/proc/self/exe", NULL);
  if (!self) {
    complain(0, "cannot find myself through /proc/self/exe: %s", strerror(errno));
    return NULL;
  }
  const char *folder = dirname(self);
  char *found = resolve(folder, built);
  if (!found && !(found = resolve(folder, installed)))
    complain(0, "the installation is incomplete: %s has neither %s nor %s", folder, installed,
             built);
  free(self);
  return found;
}

char *find_drop_in(void) {
  return find(LIBDIR_FROM_BINDIR "/gyre/libuv.so.1", "compat/uv/libuv.so.1");
}

char *find_helper(const char *installed, const char *built) {
  char *path = format_text("%s/gyre/%s", LIBEXECDIR_FROM_BINDIR, installed);
  char *found = find(path, built);
  free(path);
  return found;
}
