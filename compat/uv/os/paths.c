/* The working, home and temporary directories, and the program's own file. */
#include "fd.h"
#include "text.h"

#include <stdlib.h>

int uv_cwd(char *buffer, size_t *size) {
  if (!is_buffer(buffer, size))
    return UV_EINVAL;
  char *path = getcwd(NULL, 0);
  int error = path ? text_return(path, buffer, size) : -errno;
  free(path);
  return error;
}

int uv_chdir(const char *dir) {
  return (int)or_error(chdir(dir));
}

/* Unlike the others, this one cuts a path that does not fit. */
int uv_exepath(char *buffer, size_t *size) {
  if (!is_buffer(buffer, size))
    return UV_EINVAL;
  ssize_t length = *size > 1 ? readlink("/proc/self/exe", buffer, *size - 1) : 0;
  if (length < 0)
    return -errno;
  buffer[length] = '\0';
  *size = (size_t)length;
  return 0;
}

int uv_os_homedir(char *buffer, size_t *size) {
  if (!is_buffer(buffer, size))
    return UV_EINVAL;
  const char *home = secure_getenv("HOME");
  if (home)
    return text_return(home, buffer, size);
  uv_passwd_t user;
  int error = uv_os_get_passwd(&user);
  if (error)
    return error;
  error = text_return(user.homedir, buffer, size);
  uv_os_free_passwd(&user);
  return error;
}

static const char *temporary_directory(void) {
  static const char *const names[] = {"TMPDIR", "TMP", "TEMP", "TEMPDIR"};
  for (size_t i = 0; i < sizeof names / sizeof names[0]; i++) {
    const char *path = secure_getenv(names[i]);
    if (path)
      return path;
  }
  return "/tmp";
}

int uv_os_tmpdir(char *buffer, size_t *size) {
  if (!is_buffer(buffer, size))
    return UV_EINVAL;
  int error = text_return(temporary_directory(), buffer, size);
  if (!error && *size > 1 && buffer[*size - 1] == '/')
    buffer[--*size] = '\0';
  return error;
}
