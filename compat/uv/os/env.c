/* The program's environment variables. */
#include "alloc.h"
#include "fd.h"
#include "text.h"

#include <stdlib.h>
#include <string.h>

/* Not secure_getenv: this is the program's own getenv, and nothing here acts on the value. */
int uv_os_getenv(const char *name, char *buffer, size_t *size) {
  if (!name || !is_buffer(buffer, size))
    return UV_EINVAL;
  const char *value = getenv(name);
  return value ? text_return(value, buffer, size) : UV_ENOENT;
}

int uv_os_setenv(const char *name, const char *value) {
  return name && value ? (int)or_error(setenv(name, value, 1)) : UV_EINVAL;
}

int uv_os_unsetenv(const char *name) {
  return name ? (int)or_error(unsetenv(name)) : UV_EINVAL;
}

int uv_os_environ(uv_env_item_t **envitems, int *count) {
  *envitems = NULL;
  *count = 0;
  size_t total = 0;
  while (environ && environ[total])
    total++;
  uv_env_item_t *items = mem_alloc(total * sizeof *items);
  if (!items)
    return UV_ENOMEM;
  int used = 0;
  for (size_t i = 0; i < total; i++) {
    size_t name_length = strcspn(environ[i], "=");
    if (!environ[i][name_length])
      continue;
    char *name = mem_strdup(environ[i]);
    if (!name) {
      uv_os_free_environ(items, used);
      return UV_ENOMEM;
    }
    name[name_length] = '\0';
    items[used++] = (uv_env_item_t){name, name + name_length + 1};
  }
  *envitems = items;
  *count = used;
  return 0;
}

void uv_os_free_environ(uv_env_item_t *envitems, int count) {
  for (int i = 0; i < count; i++)
    mem_free(envitems[i].name);
  mem_free(envitems);
}
