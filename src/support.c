#include "support.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum { GROWTH_STEP = 16 };

static _Thread_local char last_error[ERROR_TEXT_SIZE];
static void *(*resize_memory)(void *, size_t) = realloc;
static void (*release_memory)(void *) = free;

const char *gyre_version(void) {
  return GYRE_VERSION;
}

const char *gyre_last_error(void) {
  return last_error;
}

int fail_with(int error, const char *format, ...) {
  char text[ERROR_TEXT_SIZE]; /* an argument may be the last error itself */
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  memcpy(last_error, text, sizeof text);
  return error;
}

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

bool clean_name(char *clean, size_t size, const char *text, size_t length) {
  for (; length > 0 && isspace((unsigned char)*text); length--)
    text++;
  while (length > 0 && isspace((unsigned char)text[length - 1]))
    length--;
  size_t used = 0;
  for (; used < length && used + 1 < size; used++) {
    int letter = (unsigned char)text[used];
    if (letter >= 'A' && letter <= 'Z') /* tolower would follow the locale */
      letter += 'a' - 'A';
    clean[used] = (char)(letter == '-' || letter == ' ' ? '_' : letter);
  }
  clean[used] = '\0';
  return used == length;
}

mode_t file_type(int fd) {
  struct statx about;
  if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &about) != 0)
    return 0;
  return about.stx_mode & S_IFMT;
}

uint64_t gyre_clock_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

/* The kernel zeroes this page in a child. Unlike an atfork handler, that is true before any other
 * handler runs, and after a raw clone too. */
static _Atomic(atomic_uint_fast64_t *) epoch_page;
static atomic_uint_fast64_t last_epoch;

static atomic_uint_fast64_t *map_epoch_page(void) {
  atomic_uint_fast64_t *page =
      mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED)
    return NULL;
  atomic_uint_fast64_t *winner = NULL;
  if (madvise(page, sizeof *page, MADV_WIPEONFORK) == 0 &&
      atomic_compare_exchange_strong(&epoch_page, &winner, page))
    return page;
  munmap(page, sizeof *page);
  return winner;
}

uint64_t fork_epoch(void) {
  atomic_uint_fast64_t *page = atomic_load_explicit(&epoch_page, memory_order_acquire);
  if (UNLIKELY(!page) && !(page = map_epoch_page()))
    return 0;
  uint_fast64_t epoch = atomic_load_explicit(page, memory_order_relaxed);
  if (UNLIKELY(epoch == 0)) {
    uint_fast64_t fresh = atomic_fetch_add(&last_epoch, 1) + 1;
    if (atomic_compare_exchange_strong(page, &epoch, fresh))
      epoch = fresh;
  }
  return epoch;
}
