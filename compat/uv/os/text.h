/* Moving text in from the kernel's files, and out to a caller's buffer. */
#ifndef GYRE_UV_TEXT_H
#define GYRE_UV_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* Reads as much of a file as fits, and ends it with a NUL. Returns its length, or -errno with the
 * buffer left empty. */
ssize_t text_read(const char *path, char *buffer, size_t size);
/* Reads all of it. On success the caller frees *text with mem_free. */
int text_read_all(const char *path, char **text);

static inline bool is_buffer(const char *buffer, const size_t *size) {
  return buffer && size && *size > 0;
}

/* libuv's way to return a string. *size goes in as the buffer's, and comes out as the string's
 * length, or with UV_ENOBUFS as the size that is needed. */
int text_return(const char *text, char *buffer, size_t *size);

#endif
