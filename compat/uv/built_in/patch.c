/*
 * Writes the jumps. The code that runs is never writable, and never ceases to be executable: each
 * run of pages is mapped again from the file, changed there, made executable, and only then moved
 * over the original. So a security policy that forbids changed code refuses before anything has
 * changed, and profilers still find the pages' file.
 */
#include "built_in.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { STUB_PLACES = 16, STUB_ATTEMPTS = 2 * STUB_PLACES, STUB_PLACE_STEP = 256 << 10 };

struct run {
  uint8_t *original, *copy;
  size_t size;
};

struct patch {
  size_t page_size;
  uint8_t *stubs;
  size_t stubs_size, stubs_used;
  struct run *runs;
  size_t run_count;
};

static size_t round_up(const struct patch *patch, size_t size) {
  return (size + patch->page_size - 1) & -patch->page_size;
}

static uint8_t *page_of(const struct patch *patch, const uint8_t *address) {
  return (uint8_t *)((uintptr_t)address & -patch->page_size);
}

/* Below the executable, as its heap grows above it. Under QEMU all of that may be taken, so the
 * later places are above, the farthest first. */
static uintptr_t stub_place(const struct patch *patch, uintptr_t lowest, size_t attempt) {
  if (attempt < STUB_PLACES)
    return lowest - patch->stubs_size - attempt * STUB_PLACE_STEP;
  return lowest + (STUB_ATTEMPTS - attempt) * (JUMP_REACH / (STUB_PLACES + 1));
}

static bool map_stubs(struct executable *executable, struct patch *patch) {
  const struct dl_phdr_info *image = &executable->image;
  const Elf64_Phdr *first = image->dlpi_phdr;
  while (first->p_type != PT_LOAD)
    first++;
  uintptr_t lowest = (image->dlpi_addr + first->p_vaddr) & -patch->page_size;
  size_t last = executable->function_count - 1;
  while (!executable->functions[last].counterpart)
    last--;
  uintptr_t highest = (uintptr_t)executable->functions[last].code;
  patch->stubs_size = round_up(patch, executable->entry_count * STUB_BYTES);
  for (size_t i = 0; i < STUB_ATTEMPTS; i++) {
    uint8_t *wanted = page_of(patch, (const uint8_t *)stub_place(patch, lowest, i));
    uint8_t *stubs =
        mmap(wanted, patch->stubs_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stubs == MAP_FAILED)
      break;
    uintptr_t start = (uintptr_t)stubs;
    if ((start < lowest ? highest - start : start + patch->stubs_size - lowest) <= JUMP_REACH) {
      patch->stubs = stubs;
      return true;
    }
    munmap(stubs, patch->stubs_size);
  }
  return refuse(executable, "no memory is free within reach of a jump");
}

/* Pages that hold entries, and follow one another in one segment, make a run. */
static void plan_runs(const struct executable *executable, struct patch *patch) {
  const Elf64_Phdr *last_segment = NULL;
  struct run *run = NULL;
  for (size_t i = 0; i < executable->function_count; i++) {
    const struct function *entry = &executable->functions[i];
    if (!entry->counterpart)
      continue;
    const Elf64_Phdr *segment = segment_of(&executable->image, entry->code, JUMP_BYTES);
    uint8_t *page = page_of(patch, entry->code);
    if (!run || segment != last_segment || page > run->original + run->size) {
      run = &patch->runs[patch->run_count++];
      run->original = page;
    }
    run->size = round_up(patch, (size_t)(entry->code + JUMP_BYTES - run->original));
    last_segment = segment;
  }
}

static bool make_executable(struct executable *executable, uint8_t *code, size_t size) {
  __builtin___clear_cache((char *)code, (char *)code + size);
  return mprotect(code, size, PROT_READ | PROT_EXEC) == 0 ||
         refuse(executable, "a security policy forbids changing code (mprotect: %s)",
                strerror(errno));
}

/* Takes the run's entries from `*next` on. */
static bool prepare_run(struct executable *executable, struct patch *patch, struct run *run,
                        const struct function **next) {
  while (!(*next)->counterpart)
    ++*next;
  const struct dl_phdr_info *image = &executable->image;
  const Elf64_Phdr *segment = segment_of(image, (*next)->code, JUMP_BYTES);
  size_t offset =
      (uintptr_t)run->original - image->dlpi_addr - segment->p_vaddr + segment->p_offset;
  uint8_t *copy = mmap(NULL, run->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_POPULATE,
                       executable->fd, (off_t)offset);
  if (copy == MAP_FAILED)
    return refuse(executable, "its code cannot be mapped: %s", strerror(errno));
  run->copy = copy;
  /* A debugger would later put the old bytes back over a jump. */
  if (memcmp(copy, run->original, run->size) != 0)
    return refuse(executable, "its code has been changed already, as by a breakpoint");
  const struct function *end = executable->functions + executable->function_count;
  for (; *next < end && (*next)->code < run->original + run->size; ++*next) {
    if (!(*next)->counterpart)
      continue;
    uint8_t *stub = patch->stubs + patch->stubs_used;
    patch->stubs_used += STUB_BYTES;
    write_stub(stub, (*next)->counterpart);
    write_jump(copy + ((*next)->code - run->original), (*next)->code, stub);
  }
  return make_executable(executable, copy, run->size);
}

static bool prepare(struct executable *executable, struct patch *patch) {
  if (!map_stubs(executable, patch))
    return false;
  plan_runs(executable, patch);
  const struct function *next = executable->functions;
  for (size_t i = 0; i < patch->run_count; i++)
    if (!prepare_run(executable, patch, &patch->runs[i], &next))
      return false;
  return make_executable(executable, patch->stubs, patch->stubs_size);
}

static bool move_into_place(struct executable *executable, const struct patch *patch) {
  for (size_t i = 0; i < patch->run_count; i++) {
    const struct run *run = &patch->runs[i];
    if (mremap(run->copy, run->size, run->size, MREMAP_MAYMOVE | MREMAP_FIXED, run->original) !=
        MAP_FAILED) {
      __builtin___clear_cache((char *)run->original, (char *)run->original + run->size);
    } else if (i == 0) {
      return refuse(executable, "its code cannot be replaced (mremap: %s)", strerror(errno));
    } else { /* the kernel is out of memory, and neither libuv is whole */
      fprintf(stderr, "gyre: cannot finish replacing libuv (mremap: %s)\n", strerror(errno));
      abort();
    }
  }
  return true;
}

bool patch_entries(struct executable *executable) {
  struct patch patch = {
      .page_size = (size_t)sysconf(_SC_PAGESIZE),
      .runs = calloc(executable->entry_count, sizeof(struct run)),
  };
  if (!patch.runs)
    return refuse(executable, "memory ran out");
  bool worked = prepare(executable, &patch) && move_into_place(executable, &patch);
  for (size_t i = 0; !worked && i < patch.run_count && patch.runs[i].copy; i++)
    munmap(patch.runs[i].copy, patch.runs[i].size);
  if (!worked && patch.stubs)
    munmap(patch.stubs, patch.stubs_size);
  free(patch.runs);
  return worked;
}
