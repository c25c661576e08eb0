/* Decides, when the drop-in is loaded, whether to replace the executable's own libuv. */
#include "built_in.h"
#include "process_child.h"
#include "replaced.h"

#include <gyre/uv.h>

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

enum { ONLY_NODE = -1, NEVER, ALWAYS }; /* the setting replace_libuv */

bool refuse(struct executable *executable, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(executable->refusal, sizeof executable->refusal, format, arguments);
  va_end(arguments);
  return false;
}

struct load_order {
  struct dl_phdr_info executable;
  const char *drop_in; /* its path, if it was loaded with the executable */
};

/* The executable comes first, and preloads next. What dlopen adds comes after the loader itself,
 * and by then the executable's libuv may be in use. */
static int note_object(struct dl_phdr_info *object, size_t size, void *context) {
  (void)size;
  struct load_order *order = context;
  if (!order->executable.dlpi_phdr)
    order->executable = *object;
  if (segment_of(object, (const void *)note_object, 1))
    order->drop_in = object->dlpi_name;
  uintptr_t loader = getauxval(AT_BASE); /* 0 if it was run as a program */
  return order->drop_in || (loader ? segment_of(object, (const void *)loader, 1) != NULL
                                   : object->dlpi_name && strstr(object->dlpi_name, "/ld-"));
}

static bool exports(const struct executable *executable, const char *name) {
  return segment_of(&executable->image, dlsym(RTLD_DEFAULT, name), 1);
}

static bool replace_node(struct executable *executable) {
  return ((read_functions(executable, EXPORTS_NEAR_LIBUV) && can_replace(executable)) ||
          (read_functions(executable, EXPORTS) && can_replace(executable))) &&
         patch_entries(executable);
}

/* True too if it has no libuv. */
static bool replace_other(struct executable *executable, bool is_wanted) {
  if (!read_functions(executable, is_wanted ? ALL_SYMBOLS : EXPORTS))
    return false;
  if (executable->entry_count == 0)
    return true;
  if (!is_wanted)
    return refuse(executable, "it is not Node.js (GYRE_OPTIONS=replace_libuv replaces it anyway)");
  if (!can_replace(executable) || !patch_entries(executable))
    return false;
  note_program_needs_fork(); /* whether it calls uv_loop_fork cannot be seen */
  return true;
}

static bool replace(struct executable *executable, const char *drop_in, bool is_wanted) {
  if (!getauxval(AT_BASE))
    return refuse(executable, "the loader was run as a program");
  executable->fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
  if (executable->fd < 0)
    return refuse(executable, "/proc/self/exe cannot be read: %s", strerror(errno));
  executable->drop_in = dlopen(drop_in, RTLD_LAZY | RTLD_NOLOAD);
  bool worked;
  if (!executable->drop_in)
    worked = refuse(executable, "%s", dlerror());
  else if (exports(executable, "uv_loop_init") && exports(executable, "_ZN4node5StartEiPPc"))
    worked = replace_node(executable);
  else
    worked = replace_other(executable, is_wanted);
  dlerror(); /* so that the program does not find a failed look-up of ours */
  free(executable->functions);
  close(executable->fd);
  return worked;
}

static void consider(void) {
  int64_t setting = ONLY_NODE;
  bool are_settings_valid = gyre_environment_setting("replace_libuv", &setting) == 0;
  /* This look-up is all that most processes pay. */
  if (setting == NEVER ||
      (setting == ONLY_NODE && dlsym(RTLD_DEFAULT, "uv_loop_init") == (void *)uv_loop_init))
    return;
  struct load_order order = {0};
  dl_iterate_phdr(note_object, &order);
  /* Of two copies of Gyre, the first gets the calls of every other object. */
  if (!order.drop_in || dlsym(RTLD_DEFAULT, "gyre_uv_backend") != (void *)gyre_uv_backend)
    return;
  struct executable executable = {.image = order.executable};
  bool exports_libuv = exports(&executable, "uv_loop_init");
  if (!exports_libuv && setting != ALWAYS)
    return;
  bool worked = are_settings_valid ? replace(&executable, order.drop_in, setting == ALWAYS)
                                   : refuse(&executable, "%s", gyre_last_error());
  if (worked)
    note_replaced_libuv(executable.minor);
  else if (exports_libuv || executable.entry_count > 0)
    fprintf(stderr, "gyre: %s runs on its built-in libuv, and not on Gyre: %s\n",
            program_invocation_short_name, executable.refusal);
}

/* The executable's own constructors come later. */
__attribute__((constructor)) static void consider_at_load(void) {
  int saved = errno;
  consider();
  errno = saved;
}
