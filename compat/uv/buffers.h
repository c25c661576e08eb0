/* Arrays of uv_buf_t, which a request must copy because the caller's may not last. */
#ifndef GYRE_UV_BUFFERS_H
#define GYRE_UV_BUFFERS_H

#include "layout.h"
#include "os/alloc.h"

#include <string.h>

static inline size_t buffers_size(const uv_buf_t *buffers, size_t count) {
  size_t size = 0;
  for (size_t i = 0; i < count; i++)
    size += buffers[i].len;
  return size;
}

/* Returns the copy: `room` if it fits there, else allocated, or NULL. */
static inline uv_buf_t *buffers_copy(uv_buf_t room[INLINE_BUFFERS], const uv_buf_t *buffers,
                                     size_t count) {
  uv_buf_t *copy = count <= INLINE_BUFFERS ? room : mem_alloc(count * sizeof *buffers);
  return copy && count > 0 ? memcpy(copy, buffers, count * sizeof *buffers) : copy;
}

static inline void buffers_drop(const uv_buf_t room[INLINE_BUFFERS], uv_buf_t **copy) {
  if (*copy && *copy != room)
    mem_free(*copy);
  *copy = NULL;
}

#endif
