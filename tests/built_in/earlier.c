/* A preload whose constructor runs before the drop-in's, and does as $EARLIER says. */
#include "../support/filter_call.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void make_loop(void) {
  void *(*default_loop)(void) = dlsym(RTLD_DEFAULT, "uv_default_loop");
  if (!default_loop())
    abort();
}

/* In a function that the program never calls. */
static void set_breakpoint(void) {
  uint8_t *code = dlsym(RTLD_DEFAULT, "uv_udp_bind");
  size_t size = (size_t)sysconf(_SC_PAGESIZE);
  uint8_t *page = code - (uintptr_t)code % size;
  if (mprotect(page, size, PROT_READ | PROT_WRITE) != 0)
    abort();
  *code = (uint8_t) ~*code;
  mprotect(page, size, PROT_READ | PROT_EXEC);
}

static void forbid(unsigned number, unsigned bits) {
  filter_call(number, bits, SECCOMP_RET_ERRNO | EPERM);
}

__attribute__((constructor)) static void act(void) {
  const char *action = getenv("EARLIER");
  if (!action)
    return;
  if (strcmp(action, "loop") == 0)
    make_loop();
  else if (strcmp(action, "breakpoint") == 0)
    set_breakpoint();
  else if (strcmp(action, "no-exec-gain") == 0) /* as systemd's MemoryDenyWriteExecute */
    forbid(SYS_mprotect, PROT_EXEC);
  else if (strcmp(action, "no-write-exec") == 0)
    forbid(SYS_mprotect, PROT_EXEC | PROT_WRITE), forbid(SYS_mmap, PROT_EXEC | PROT_WRITE);
  else if (strcmp(action, "no-mremap") == 0)
    forbid(SYS_mremap, 0);
}
