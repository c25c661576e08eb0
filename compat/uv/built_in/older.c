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

void choose_older_counterparts(struct executable *executable) {
  if (executable->minor != 46 && executable->minor != 47)
    return;
  for (size_t i = 0; i < executable->function_count; i++) {
    const void **counterpart = &executable->functions[i].counterpart;
    if (*counterpart == (const void *)uv_pipe_bind2)
      *counterpart = (const void *)bind_padded;
    else if (*counterpart == (const void *)uv_pipe_connect2)
      *counterpart = (const void *)connect_padded;
  }
}
