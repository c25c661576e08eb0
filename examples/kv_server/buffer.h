/* Bytes that grow. */
#ifndef KV_BUFFER_H
#define KV_BUFFER_H

#include <err.h>
#include <stdlib.h>
#include <string.h>

struct slice {
  const char *bytes;
  size_t length;
};

/* An empty one holds no memory. */
struct buffer {
  char *bytes;
  size_t length, capacity;
};

/* To exit is safe at any moment, as whatever was acknowledged is on disk. */
static inline void *allocated(void *memory) {
  if (!memory)
    errx(1, "out of memory");
  return memory;
}

static inline void buffer_append(struct buffer *buffer, const void *bytes, size_t length) {
  if (!buffer->bytes || buffer->length + length > buffer->capacity) {
    buffer->capacity = 2 * buffer->length + length + 64;
    buffer->bytes = allocated(realloc(buffer->bytes, buffer->capacity));
  }
  memcpy(buffer->bytes + buffer->length, bytes, length);
  buffer->length += length;
}

static inline void buffer_clear(struct buffer *buffer) {
  free(buffer->bytes);
  *buffer = (struct buffer){0};
}

static inline void buffer_drop_front(struct buffer *buffer, size_t length) {
  if (length == buffer->length)
    buffer_clear(buffer);
  else if (length > 0)
    memmove(buffer->bytes, buffer->bytes + length, buffer->length -= length);
}

#endif
