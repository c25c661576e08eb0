#include "alloc.h"

#include "newer.h"

#include <gyre.h>

#include <stdlib.h>
#include <string.h>

static struct {
  uv_malloc_func allocate;
  uv_realloc_func resize;
  uv_calloc_func allocate_zeroed;
  uv_free_func release;
} allocator = {malloc, realloc, calloc, free};

void *mem_alloc(size_t size) {
  return allocator.allocate(size ? size : 1);
}

void *mem_calloc(size_t count, size_t size) {
  return allocator.allocate_zeroed(count, size);
}

void *mem_realloc(void *memory, size_t size) {
  return memory ? allocator.resize(memory, size) : mem_alloc(size);
}

/* A program's own free may set errno, and error paths free before they read it. */
void mem_free(void *memory) {
  int saved = errno;
  if (memory)
    allocator.release(memory);
  errno = saved;
}

char *mem_strndup(const char *text, size_t length) {
  length = strnlen(text, length);
  char *copy = mem_alloc(length + 1);
  if (copy) {
    memcpy(copy, text, length);
    copy[length] = '\0';
  }
  return copy;
}

char *mem_strdup(const char *text) {
  return mem_strndup(text, strlen(text));
}

int uv_replace_allocator(uv_malloc_func malloc_func, uv_realloc_func realloc_func,
                         uv_calloc_func calloc_func, uv_free_func free_func) {
  if (!malloc_func || !realloc_func || !calloc_func || !free_func)
    return UV_EINVAL;
  allocator.allocate = malloc_func;
  allocator.resize = realloc_func;
  allocator.allocate_zeroed = calloc_func;
  allocator.release = free_func;
  gyre_set_allocator(mem_realloc, mem_free);
  return 0;
}
