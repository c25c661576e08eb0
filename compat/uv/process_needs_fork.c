/*
 * Whether uv_spawn must be a real fork, as it is on libuv. The loaded objects show it:
 *
 * - One that imports uv_loop_fork expects to live on in a child. uvloop, for one, sets up a spawned
 *   child in a fork handler.
 * - One that stands in for libc's fork, clone, chdir or execvp expects to see those calls, as
 *   ThreadSanitizer and fakechroot do.
 */
#include "process_child.h"

#include <limits.h>
#include <link.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

static atomic_bool needs_fork;
/* The loader's count of loads at the last full look. musl's starts at 0. */
static atomic_ullong loads_examined = ULLONG_MAX;

static bool contains(const struct dl_phdr_info *object, uintptr_t address) {
  for (size_t i = 0; i < object->dlpi_phnum; i++) {
    const Elf64_Phdr *segment = &object->dlpi_phdr[i];
    if (segment->p_type == PT_LOAD &&
        address - (object->dlpi_addr + segment->p_vaddr) < segment->p_memsz)
      return true;
  }
  return false;
}

/* Known by functions that nothing stands in for. Before glibc 2.34, libpthread has a fork too. */
static bool is_libc(const struct dl_phdr_info *object) {
  return contains(object, (uintptr_t)a64l) || contains(object, (uintptr_t)pthread_getconcurrency);
}

static bool stands_in_for_libc(const struct dl_phdr_info *object) {
  return !is_libc(object) &&
         (contains(object, (uintptr_t)fork) || contains(object, (uintptr_t)clone) ||
          contains(object, (uintptr_t)chdir) || contains(object, (uintptr_t)execvp));
}

/* The value of an entry of the dynamic section, or 0. */
static uintptr_t dynamic_value(const struct dl_phdr_info *object, Elf64_Sxword tag) {
  for (size_t i = 0; i < object->dlpi_phnum; i++) {
    if (object->dlpi_phdr[i].p_type != PT_DYNAMIC)
      continue;
    const Elf64_Dyn *entry = (const Elf64_Dyn *)(object->dlpi_addr + object->dlpi_phdr[i].p_vaddr);
    for (; entry->d_tag != DT_NULL; entry++)
      if (entry->d_tag == tag)
        return entry->d_un.d_val;
  }
  return 0;
}

/* The loader has added the object's address to it, unless the section is read-only. */
static const void *dynamic_table(const struct dl_phdr_info *object, Elf64_Sxword tag) {
  uintptr_t address = dynamic_value(object, tag);
  return (const void *)(contains(object, address) ? address : object->dlpi_addr + address);
}

/* Each import has a relocation. The first `skipped` are known to name no symbol. */
static bool relocates_loop_fork(const struct dl_phdr_info *object, Elf64_Sxword table_tag,
                                Elf64_Sxword size_tag, size_t skipped) {
  const Elf64_Rela *relocations = dynamic_table(object, table_tag);
  const Elf64_Sym *symbols = dynamic_table(object, DT_SYMTAB);
  const char *names = dynamic_table(object, DT_STRTAB);
  size_t count = dynamic_value(object, size_tag) / sizeof *relocations;
  for (size_t i = skipped; i < count; i++) {
    const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
    if (symbol->st_shndx == SHN_UNDEF && strcmp(names + symbol->st_name, "uv_loop_fork") == 0)
      return true;
  }
  return false;
}

static bool imports_loop_fork(const struct dl_phdr_info *object) {
  return relocates_loop_fork(object, DT_JMPREL, DT_PLTRELSZ, 0) ||
         relocates_loop_fork(object, DT_RELA, DT_RELASZ, dynamic_value(object, DT_RELACOUNT));
}

/* Returns nonzero to end the walk. */
static int examine(struct dl_phdr_info *object, size_t size, void *loads) {
  (void)size;
  *(unsigned long long *)loads = object->dlpi_adds;
  if (object->dlpi_adds == loads_examined)
    return 1;
  if (stands_in_for_libc(object) || imports_loop_fork(object))
    needs_fork = true;
  return needs_fork;
}

bool program_needs_fork(void) {
  if (!needs_fork) {
    unsigned long long loads = 0;
    dl_iterate_phdr(examine, &loads);
    loads_examined = loads;
  }
  return needs_fork;
}

void note_program_needs_fork(void) {
  needs_fork = true;
}
