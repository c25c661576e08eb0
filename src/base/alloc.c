/* Memory, through the program's allocator if it has set one. */
#include "base/base.h"

#include <stdlib.h>
#include <string.h>

enum { GROWTH_STEP = 16 };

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
