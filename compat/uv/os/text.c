#include "text.h"

#include "alloc.h"
#include "fd.h"

#include <string.h>

enum { FIRST_GUESS_BYTES = 16384 };

ssize_t text_read(const char *path, char *buffer, size_t size) {
  buffer[0] = '\0';
  int fd = (int)RETRY(open(path, O_RDONLY | O_CLOEXEC));
  if (fd < 0)
    return fd;
  size_t length = 0;
  ssize_t count;
  while ((count = RETRY(read(fd, buffer + length, size - 1 - length))) > 0)
    length += (size_t)count;
  close(fd);
  buffer[count < 0 ? 0 : length] = '\0';
  return count < 0 ? count : (ssize_t)length;
}

/* Files in /proc do not tell their size. */
int text_read_all(const char *path, char **text) {
  for (size_t size = FIRST_GUESS_BYTES;; size *= 8) {
    char *buffer = mem_alloc(size);
    ssize_t length = buffer ? text_read(path, buffer, size) : UV_ENOMEM;
    if (length >= 0 && (size_t)length < size - 1) {
      *text = buffer;
      return 0;
    }
    mem_free(buffer);
    if (length < 0)
      return (int)length;
  }
}

int text_return(const char *text, char *buffer, size_t *size) {
  size_t length = strlen(text);
  if (length >= *size) {
    *size = length + 1;
    return UV_ENOBUFS;
  }
  memcpy(buffer, text, length + 1);
  *size = length;
  return 0;
}
