/* Memory, through the program's allocator if it has set one. */
#include "base/base.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { GROWTH_STEP = 16, PAGE_BYTES = 4096, HEAP_TABLE_MAX_BYTES = 4 * PAGE_BYTES };

static void *(*resize_memory)(void *, size_t) = realloc;
static void (*release_memory)(void *) = free;

void gyre_set_allocator(void *(*resize)(void *, size_t), void (*release)(void *)) {
  resize_memory = resize;
  release_memory = release;
}

void *gyre_realloc(void *memory, size_t size) {
  return resize_memory(memory, size);
}

void gyre_free(void *memory) {
  if (memory)
    release_memory(memory);
}

void *allocate_zeroed(size_t size) {
  void *memory = gyre_realloc(NULL, size);
  return memory ? memset(memory, 0, size) : NULL;
}

static size_t capacity_for(size_t count) {
  size_t capacity = GROWTH_STEP;
  while (capacity < count)
    capacity *= 2;
  return capacity;
}

/* The block doubles, but is zeroed a step at a time, so its unused end takes no memory. */
void *grow_array(void *items, size_t *count, size_t needed, size_t item_size) {
  if (needed <= *count)
    return items;
  needed = (needed + GROWTH_STEP - 1) / GROWTH_STEP * GROWTH_STEP;
  char *grown = items && needed <= capacity_for(*count)
                    ? items
                    : gyre_realloc(items, capacity_for(needed) * item_size);
  if (!grown)
    return NULL;
  memset(grown + *count * item_size, 0, (needed - *count) * item_size);
  *count = needed;
  return grown;
}

/* A large table is a mapping, whose pages take memory only once they are written. */
static size_t mapped_size(size_t count, size_t item_size) {
  size_t size = capacity_for(count) * item_size;
  return size > HEAP_TABLE_MAX_BYTES ? size : 0;
}

static void copy_used_pages(char *to, const char *from, size_t size) {
  for (size_t at = 0; at < size; at += PAGE_BYTES) {
    size_t length = size - at < PAGE_BYTES ? size - at : PAGE_BYTES;
    if (from[at] != 0 || memcmp(from + at, from + at + 1, length - 1) != 0)
      memcpy(to + at, from + at, length);
  }
}

void *grow_table(void *items, size_t *count, size_t needed, size_t item_size) {
  if (needed <= *count)
    return items;
  size_t size = mapped_size(needed, item_size);
  if (size == 0)
    return grow_array(items, count, needed, item_size);
  char *grown = items;
  if (size != mapped_size(*count, item_size)) {
    /* MAP_STACK keeps huge pages away. */
    grown =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (grown == MAP_FAILED)
      return NULL;
    copy_used_pages(grown, items, *count * item_size);
    free_table(items, *count, item_size);
  }
  *count = needed;
  return grown;
}

void free_table(void *items, size_t count, size_t item_size) {
  size_t size = mapped_size(count, item_size);
  if (size > 0)
    munmap(items, size);
  else
    gyre_free(items);
}
