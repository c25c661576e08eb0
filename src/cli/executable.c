/* What an executable file says about its libuv, and about a preload. */
#include "cli.h"

#include <gyre.h>

#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

struct bytes {
  const char *start;
  size_t size;
};

/* Empty unless all of it is inside the file. */
static struct bytes part(struct bytes file, uint64_t offset, uint64_t size) {
  bool fits = offset <= file.size && size <= file.size - offset;
  return (struct bytes){file.start + (fits ? offset : 0), fits ? size : 0};
}

static bool copy_out(void *out, size_t size, struct bytes file, uint64_t offset) {
  struct bytes found = part(file, offset, size);
  memcpy(out, found.start, found.size);
  return found.size == size;
}

static bool has_string(struct bytes bytes, const char *string) {
  return bytes.start && memmem(bytes.start, bytes.size, string, strlen(string) + 1);
}

struct elf {
  bool is_dynamic, has_symbols;
  struct bytes dynamic_names;
};

static struct elf read_elf(struct bytes file, const Elf64_Ehdr *header) {
  struct elf elf = {.dynamic_names = {file.start, 0}};
  Elf64_Phdr segment;
  for (size_t i = 0; i < header->e_phnum; i++)
    if (copy_out(&segment, sizeof segment, file, header->e_phoff + i * sizeof segment))
      elf.is_dynamic |= segment.p_type == PT_INTERP;
  Elf64_Shdr section;
  for (size_t i = 0; i < header->e_shnum; i++) {
    if (!copy_out(&section, sizeof section, file, header->e_shoff + i * sizeof section))
      break;
    elf.has_symbols |= section.sh_type == SHT_SYMTAB;
    if (section.sh_type == SHT_STRTAB && section.sh_flags & SHF_ALLOC)
      elf.dynamic_names = part(file, section.sh_offset, section.sh_size);
  }
  return elf;
}

/* Our own loader lists the libraries, as it does for ldd, and runs none of the file's code. */
static bool loads_libuv(const char *path) {
  Dl_info loader;
  int ends[2];
  if (!dladdr((const void *)getauxval(AT_BASE), &loader) || pipe2(ends, O_CLOEXEC) != 0)
    return false;
  const char *folders = getenv("LD_LIBRARY_PATH");
  char *variable = format_text("LD_LIBRARY_PATH=%s", folders ? folders : "");
  const char *argv[] = {loader.dli_fname, "--list", path, NULL};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  pid_t child;
  int error =
      posix_spawn(&child, argv[0], &actions, NULL, (char **)argv, (char *[]){variable, NULL});
  posix_spawn_file_actions_destroy(&actions);
  free(variable);
  close(ends[1]);
  bool found = false;
  FILE *list = fdopen(ends[0], "r");
  for (char word[64]; list && fscanf(list, "%63s", word) == 1;)
    found |= strncmp(word, "libuv.so.1", 10) == 0 || strncmp(word, "libgyre", 7) == 0;
  if (list)
    fclose(list);
  if (!error)
    waitpid(child, NULL, 0);
  return found;
}

/* The drop-in itself says why it leaves a libuv that it can see. */
static const char *built_in_obstacle(const struct elf *elf, bool is_exported) {
  int64_t replaces = is_exported;
  gyre_environment_setting("replace_libuv", &replaces);
  if (!elf->is_dynamic)
    return "is statically linked, with libuv built in";
  if (!is_exported && !elf->has_symbols)
    return "has libuv built in and is stripped";
  return replaces ? NULL : "has libuv built in, and the setting replace_libuv is off";
}

static void find_libuv(const char *path, struct bytes file, struct executable *executable) {
  Elf64_Ehdr header;
  if (!copy_out(&header, sizeof header, file, 0) || header.e_ident[EI_CLASS] != ELFCLASS64)
    return;
  struct elf elf = read_elf(file, &header);
  executable->has_libuv = true;
  if (has_string(elf.dynamic_names, "libuv.so.1"))
    return;
  bool is_exported = has_string(elf.dynamic_names, "uv_loop_init");
  if (!is_exported && ((elf.is_dynamic && loads_libuv(path)) || has_string(file, "GYRE_BACKEND")))
    return;
  /* Every copy of libuv holds this variable's name, even in a stripped program. */
  executable->has_libuv = is_exported || has_string(file, "UV_THREADPOOL_SIZE");
  if (executable->has_libuv)
    executable->obstacle = built_in_obstacle(&elf, is_exported);
}

struct executable examine_executable(const char *path) {
  struct executable executable = {0};
  struct stat about;
  if (stat(path, &about) != 0 || !S_ISREG(about.st_mode))
    return executable;
  struct bytes file = {MAP_FAILED, (size_t)about.st_size};
  int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (fd >= 0) {
    file.start = mmap(NULL, file.size, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
  }
  if (file.start != MAP_FAILED) {
    if (file.size >= SELFMAG && memcmp(file.start, ELFMAG, SELFMAG) == 0)
      find_libuv(path, file, &executable);
    else
      executable.script = strndup(file.start, file.size < SCRIPT_BYTES ? file.size : SCRIPT_BYTES);
    munmap((char *)file.start, file.size);
  }
  if (executable.script) /* the kernel gives a script no privileges */
    return executable;
  if (about.st_mode & (S_ISUID | S_ISGID))
    executable.obstacle = "is set-user-ID or set-group-ID, and the loader drops a preload when the "
                          "ID changes";
  else if (getxattr(path, "security.capability", NULL, 0) > 0)
    executable.obstacle =
        "has file capabilities, so the loader drops a preload unless root runs it";
  return executable;
}
