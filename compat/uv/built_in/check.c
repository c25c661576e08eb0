/* One libuv function that is left, inlined or merged would work on Gyre's state as if it were
 * libuv's. These checks come before the first write. */
#include "built_in.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OLDEST_MINOR = 44, NEWEST_MINOR = 52, CALLER_GAP_BYTES = 32 << 10 };

/* How many public functions each of those releases has on Linux. */
static const unsigned short function_counts[] = {293, 303, 305, 309, 311, 311, 316, 316, 318};
_Static_assert(sizeof function_counts / sizeof *function_counts == NEWEST_MINOR - OLDEST_MINOR + 1,
               "a count for each release");

/* A static function, a part that the compiler split off, or one of libuv's own uv__ functions. */
static bool is_internal(const struct executable *executable, const struct function *function) {
  return !function->counterpart && strncmp(function->name, "uv_", 3) == 0 &&
         (function->is_static || (function->name[3] == '_' && !executable->sees_only_exports));
}

static bool check_names(struct executable *executable) {
  for (size_t i = 0; i < executable->function_count; i++) {
    const struct function *function = &executable->functions[i];
    if (!function->counterpart && strncmp(function->name, "uv_", 3) == 0 &&
        !is_internal(executable, function))
      return refuse(executable, "Gyre has no %s", function->name);
  }
  return true;
}

/* Another function whose code the jump would overwrite, or NULL. */
static const struct function *find_overlap(const struct executable *executable, size_t index) {
  const struct function *entry = &executable->functions[index];
  while (index > 0 && executable->functions[index - 1].code == entry->code)
    index--;
  for (; index < executable->function_count; index++) {
    const struct function *other = &executable->functions[index];
    if (other->code >= entry->code + JUMP_BYTES)
      break;
    if (other != entry && (other->code != entry->code || !is_internal(executable, other)))
      return other;
  }
  return NULL;
}

static bool check_entries(struct executable *executable) {
  for (size_t i = 0; i < executable->function_count; i++) {
    const struct function *entry = &executable->functions[i];
    if (!entry->counterpart)
      continue;
    const Elf64_Phdr *segment = segment_of(&executable->image, entry->code,
                                           entry->size > JUMP_BYTES ? entry->size : JUMP_BYTES);
    if (!segment || (segment->p_flags & (PF_R | PF_W | PF_X)) != (PF_R | PF_X))
      return refuse(executable, "%s is not in read-only code", entry->name);
    const struct function *other = find_overlap(executable, i);
    if (other && other->code == entry->code)
      return refuse(executable, "the linker merged %s with %s", entry->name, other->name);
    if (other || (entry->size < JUMP_BYTES &&
                  !is_padding(entry->code + entry->size, JUMP_BYTES - entry->size)))
      return refuse(executable, "%s has no room for a jump", entry->name);
  }
  return true;
}

/* libuv's streams call uv_buf_init, which is in another file and shorter than a call. An optimiser
 * that sees across files inlines it. So a call that is still there shows that the linker had only
 * machine code for libuv, and could inline none of it. The caller has no export, and is sought
 * between the entries. */
static bool check_not_inlined(struct executable *executable) {
  const struct function *callee = find_function(executable, "uv_buf_init");
  const uint8_t *start = NULL;
  for (size_t i = 0; callee && i < executable->function_count; i++) {
    const struct function *entry = &executable->functions[i];
    if (!entry->counterpart)
      continue;
    size_t size = start ? (size_t)(entry->code - start) + entry->size : 0;
    if (size <= CALLER_GAP_BYTES && segment_of(&executable->image, start, size) &&
        has_call(start, size, callee->code))
      return true;
    start = entry->code;
  }
  return refuse(executable, "parts of libuv may be inlined, as by link-time optimisation");
}

/* The checks before this one have shown that it is libuv's uv_version, and safe to call. */
static bool check_version(struct executable *executable) {
  const struct function *get_version = find_function(executable, "uv_version");
  /* A static link takes it only if the program calls it. The other is new in 1.44. */
  if (!get_version && !executable->sees_only_exports)
    return find_function(executable, "uv_available_parallelism") ||
           refuse(executable, "it has no uv_version, and may be older than libuv 1.%d",
                  OLDEST_MINOR);
  if (!get_version)
    return refuse(executable, "it is stripped, and does not export all of libuv");
  unsigned version = ((unsigned (*)(void))get_version->code)();
  unsigned minor = executable->minor = version >> 8 & 0xff;
  if (version >> 16 != 1 || minor < OLDEST_MINOR || minor > NEWEST_MINOR)
    return refuse(executable, "it is libuv %u.%u, and Gyre replaces 1.%d to 1.%d", version >> 16,
                  minor, OLDEST_MINOR, NEWEST_MINOR);
  size_t exported = executable->entry_count;
  exported -= find_function(executable, "uv__node_patch_is_using_io_uring") != NULL;
  unsigned expected = function_counts[minor - OLDEST_MINOR];
  return !executable->sees_only_exports || exported >= expected ||
         refuse(executable, "it exports only %zu of libuv 1.%u's %u functions", exported, minor,
                expected);
}

/* A library's constructor may have run before ours. Each loop has an epoll fd, and one that closes
 * on exec was not inherited. */
static bool check_unused(struct executable *executable) {
  static const char epoll[] = "anon_inode:[eventpoll]";
  DIR *fds = opendir("/proc/self/fd");
  bool has_loop = false;
  for (const struct dirent *fd; fds && !has_loop && (fd = readdir(fds));) {
    char target[sizeof epoll] = "";
    has_loop = fd->d_name[0] != '.' && fcntl((int)strtol(fd->d_name, NULL, 10), F_GETFD) > 0 &&
               readlinkat(dirfd(fds), fd->d_name, target, sizeof target - 1) > 0 &&
               strcmp(target, epoll) == 0;
  }
  if (fds)
    closedir(fds);
  return !has_loop || refuse(executable, "another library may have made a loop with it already");
}

bool can_replace(struct executable *executable) {
  return check_names(executable) && check_entries(executable) && check_not_inlined(executable) &&
         check_version(executable) && check_unused(executable);
}
