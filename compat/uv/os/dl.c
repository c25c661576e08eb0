/* Loading shared libraries. */
#include "alloc.h"
#include "newer.h"

#include <dlfcn.h>

/* The loader's message lasts only until its next call. */
static int keep_error(uv_lib_t *lib) {
  const char *message = dlerror();
  mem_free(lib->errmsg);
  lib->errmsg = message ? mem_strdup(message) : NULL;
  return message ? -1 : 0;
}

int uv_dlopen(const char *filename, uv_lib_t *lib) {
  lib->errmsg = NULL;
  lib->handle = dlopen(filename, RTLD_LAZY);
  return lib->handle ? 0 : keep_error(lib);
}

void uv_dlclose(uv_lib_t *lib) {
  mem_free(lib->errmsg);
  if (lib->handle)
    dlclose(lib->handle);
  *lib = (uv_lib_t){NULL, NULL};
}

int uv_dlsym(uv_lib_t *lib, const char *name, void **ptr) {
  dlerror(); /* a symbol may be NULL, so only a fresh message tells of failure */
  *ptr = dlsym(lib->handle, name);
  return *ptr ? 0 : keep_error(lib);
}

const char *uv_dlerror(const uv_lib_t *lib) {
  return lib->errmsg ? lib->errmsg : "no error";
}
