/* Registered buffers. The loop keeps the list, so that it outlives a backend. */
#include "state.h"

static void announce(gyre_loop *loop, unsigned index) {
  gyre_backend *backend = loop->backend.main;
  const struct iovec *buffer = &loop->ops.registered[index];
  if (backend && backend->type->version >= 4 && backend->type->register_buffer)
    backend->type->register_buffer(backend, index, buffer->iov_base, buffer->iov_len);
}

void registered_buffers_announce(gyre_loop *loop) {
  for (unsigned index = 0; loop->ops.registered && index < GYRE_REGISTERED_BUFFERS_MAX; index++)
    if (loop->ops.registered[index].iov_base)
      announce(loop, index);
}

/* Finds the entry that starts at `old_start`, which is NULL for a free one. */
static bool replace(gyre_loop *loop, const void *old_start, struct iovec buffer) {
  for (unsigned index = 0; loop->ops.registered && index < GYRE_REGISTERED_BUFFERS_MAX; index++)
    if (loop->ops.registered[index].iov_base == old_start) {
      loop->ops.registered[index] = buffer;
      if (has_own_backend(loop))
        announce(loop, index);
      return true;
    }
  return false;
}

int gyre_register_buffer(gyre_loop *loop, void *memory, size_t length) {
  uintptr_t start = (uintptr_t)memory;
  if (!memory || length == 0 || length > UINTPTR_MAX - start)
    return -EINVAL;
  if (!loop->ops.registered &&
      !(loop->ops.registered = allocate_zeroed(GYRE_REGISTERED_BUFFERS_MAX * sizeof(struct iovec))))
    return -ENOMEM;
  for (unsigned index = 0; index < GYRE_REGISTERED_BUFFERS_MAX; index++) {
    const struct iovec *other = &loop->ops.registered[index];
    if (start < (uintptr_t)other->iov_base + other->iov_len &&
        (uintptr_t)other->iov_base < start + length)
      return -EEXIST;
  }
  return replace(loop, NULL, (struct iovec){memory, length}) ? 0 : -ENOSPC;
}

int gyre_unregister_buffer(gyre_loop *loop, void *memory) {
  return memory && replace(loop, memory, (struct iovec){0}) ? 0 : -ENOENT;
}
