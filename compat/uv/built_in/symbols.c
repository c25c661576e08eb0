/* Lists the executable's functions, from the symbol tables in its file. */
#include "built_in.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* All of libuv's code is about 120 KiB. */
enum { NEAR_BYTES = 160 << 10, FUNCTIONS_AT_FIRST = 512, SYMBOLS_PER_READ = 2048 };

struct table {
  Elf64_Shdr symbols, names;
  char *all_names; /* NULL if each is read when it is needed */
  size_t capacity; /* of executable->functions */
};

const Elf64_Phdr *segment_of(const struct dl_phdr_info *image, const void *start, size_t size) {
  for (size_t i = 0; i < image->dlpi_phnum; i++) {
    const Elf64_Phdr *segment = &image->dlpi_phdr[i];
    uintptr_t offset = (uintptr_t)start - (image->dlpi_addr + segment->p_vaddr);
    if (segment->p_type == PT_LOAD && offset < segment->p_filesz &&
        size <= segment->p_filesz - offset)
      return segment;
  }
  return NULL;
}

/* Node.js has 7 MB of exports. To map them costs twice as much as to read the parts that count. */
static bool read_at(struct executable *executable, void *out, size_t size, uint64_t offset) {
  ssize_t got = pread(executable->fd, out, size, (off_t)offset);
  return got == (ssize_t)size || refuse(executable, "its symbols cannot be read: %s",
                                        got < 0 ? strerror(errno) : "the file is cut short");
}

static bool find_table(struct executable *executable, bool wants_all, struct table *table) {
  Elf64_Ehdr header;
  if (!read_at(executable, &header, sizeof header, 0))
    return false;
  unsigned best = wants_all ? SHT_SYMTAB : SHT_DYNSYM;
  for (size_t i = 0; i < header.e_shnum && table->symbols.sh_type != best; i++) {
    Elf64_Shdr section;
    if (!read_at(executable, &section, sizeof section, header.e_shoff + i * sizeof section))
      return false;
    if (section.sh_type == SHT_DYNSYM || section.sh_type == best)
      table->symbols = section;
  }
  if (!table->symbols.sh_type)
    return refuse(executable, "its file lists no symbols, as after a packer or sstrip");
  executable->sees_only_exports = table->symbols.sh_type != SHT_SYMTAB;
  return read_at(executable, &table->names, sizeof table->names,
                 header.e_shoff + table->symbols.sh_link * sizeof table->names);
}

static bool read_name(struct executable *executable, const struct table *table, size_t offset,
                      char *name) {
  size_t size = offset < table->names.sh_size ? table->names.sh_size - offset : 0;
  size = size < FUNCTION_NAME_SIZE ? size : FUNCTION_NAME_SIZE - 1;
  name[size] = '\0';
  if (!table->all_names)
    return read_at(executable, name, size, table->names.sh_offset + offset);
  memcpy(name, table->all_names + (size ? offset : 0), size);
  return true;
}

static bool add_function(struct executable *executable, struct table *table,
                         const Elf64_Sym *symbol) {
  if (executable->function_count == table->capacity) {
    table->capacity = 2 * table->capacity + FUNCTIONS_AT_FIRST;
    struct function *grown = realloc(executable->functions, table->capacity * sizeof *grown);
    if (!grown)
      return refuse(executable, "memory ran out");
    executable->functions = grown;
  }
  struct function *function = &executable->functions[executable->function_count++];
  *function = (struct function){
      .code = (uint8_t *)(executable->image.dlpi_addr + symbol->st_value),
      .size = symbol->st_size,
      .is_static = ELF64_ST_BIND(symbol->st_info) == STB_LOCAL,
  };
  if (!read_name(executable, table, symbol->st_name, function->name))
    return false;
  if (strncmp(function->name, "uv_", 3) == 0)
    function->counterpart = dlsym(executable->drop_in, function->name);
  executable->entry_count += function->counterpart != NULL;
  return true;
}

static bool add_functions(struct executable *executable, struct table *table, bool only_near) {
  /* The linker puts uv_library_shutdown among the destructors, far from the rest. */
  uintptr_t base = executable->image.dlpi_addr;
  uintptr_t first = (uintptr_t)dlsym(RTLD_DEFAULT, "uv_loop_init") - base - NEAR_BYTES;
  uintptr_t destructor = (uintptr_t)dlsym(RTLD_DEFAULT, "uv_library_shutdown") - base;
  Elf64_Sym symbols[SYMBOLS_PER_READ];
  size_t total = table->symbols.sh_size / sizeof *symbols;
  for (size_t done = 0; done < total; done += SYMBOLS_PER_READ) {
    size_t count = total - done < SYMBOLS_PER_READ ? total - done : SYMBOLS_PER_READ;
    if (!read_at(executable, symbols, count * sizeof *symbols,
                 table->symbols.sh_offset + done * sizeof *symbols))
      return false;
    for (const Elf64_Sym *symbol = symbols; symbol < symbols + count; symbol++) {
      if (only_near && symbol->st_value - first > 2 * (size_t)NEAR_BYTES &&
          symbol->st_value - destructor >= JUMP_BYTES)
        continue;
      if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_shndx != SHN_UNDEF &&
          !add_function(executable, table, symbol))
        return false;
    }
  }
  return true;
}

static bool read_all_names(struct executable *executable, struct table *table) {
  table->all_names = malloc(table->names.sh_size + 1);
  return table->all_names
             ? read_at(executable, table->all_names, table->names.sh_size, table->names.sh_offset)
             : refuse(executable, "memory ran out");
}

static int by_address(const void *left, const void *right) {
  uintptr_t a = (uintptr_t)((const struct function *)left)->code;
  uintptr_t b = (uintptr_t)((const struct function *)right)->code;
  return (a > b) - (a < b);
}

bool read_functions(struct executable *executable, enum symbol_scope scope) {
  struct table table = {.capacity = executable->function_count};
  executable->function_count = executable->entry_count = 0;
  bool worked = find_table(executable, scope == ALL_SYMBOLS, &table) &&
                (scope == EXPORTS_NEAR_LIBUV || read_all_names(executable, &table)) &&
                add_functions(executable, &table, scope == EXPORTS_NEAR_LIBUV);
  free(table.all_names);
  if (worked && executable->functions)
    qsort(executable->functions, executable->function_count, sizeof(struct function), by_address);
  return worked;
}

const struct function *find_function(const struct executable *executable, const char *name) {
  for (size_t i = 0; i < executable->function_count; i++)
    if (strcmp(executable->functions[i].name, name) == 0)
      return &executable->functions[i];
  return NULL;
}
