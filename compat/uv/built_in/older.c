/* Where a program would lose by the change from its own, older libuv to 1.52. */
#include "built_in.h"
#include "newer.h"

#include <string.h>
#include <sys/un.h>

enum { SOCKET_NAME_SIZE = sizeof((struct sockaddr_un *)0)->sun_path };

/* libuv 1.46 and 1.47 fill an abstract name up with zero bytes, which are then part of it. Without
 * them the program could not reach a copy of itself that is not on Gyre. */
static const char *pad_name(char *padded, const char *name, size_t *length) {
  if (!name || *length == 0 || *length >= SOCKET_NAME_SIZE || name[0] != '\0')
    return name;
  memset(padded, 0, SOCKET_NAME_SIZE);
  memcpy(padded, name, *length);
  *length = SOCKET_NAME_SIZE;
  return padded;
}

static int bind_padded(uv_pipe_t *handle, const char *name, size_t length, unsigned flags) {
  char padded[SOCKET_NAME_SIZE];
  name = pad_name(padded, name, &length);
  return uv_pipe_bind2(handle, name, length, flags);
}

static int connect_padded(uv_connect_t *request, uv_pipe_t *handle, const char *name, size_t length,
                          unsigned flags, uv_connect_cb callback) {
  char padded[SOCKET_NAME_SIZE];
  name = pad_name(padded, name, &length);
  return uv_pipe_connect2(request, handle, name, length, flags, callback);
}

/* Before 1.46 a name ends at its first zero byte, so every abstract name is this one. */
static const char only_zeros[SOCKET_NAME_SIZE];

static int bind_zeros(uv_pipe_t *handle, const char *name) {
  return name[0] ? uv_pipe_bind(handle, name)
                 : uv_pipe_bind2(handle, only_zeros, sizeof only_zeros, 0);
}

static void connect_zeros(uv_connect_t *request, uv_pipe_t *handle, const char *name,
                          uv_connect_cb callback) {
  if (name[0] || uv_pipe_connect2(request, handle, only_zeros, sizeof only_zeros, 0, callback) != 0)
    uv_pipe_connect(request, handle, name, callback);
}

static void substitute(struct executable *executable, const void *usual, const void *older) {
  for (size_t i = 0; i < executable->function_count; i++)
    if (executable->functions[i].counterpart == usual)
      executable->functions[i].counterpart = older;
}

void choose_older_counterparts(struct executable *executable) {
  if (executable->minor == 44 || executable->minor == 45) {
    substitute(executable, (const void *)uv_pipe_bind, (const void *)bind_zeros);
    substitute(executable, (const void *)uv_pipe_connect, (const void *)connect_zeros);
  } else if (executable->minor == 46 || executable->minor == 47) {
    substitute(executable, (const void *)uv_pipe_bind2, (const void *)bind_padded);
    substitute(executable, (const void *)uv_pipe_connect2, (const void *)connect_padded);
  }
}
