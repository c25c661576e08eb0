/* A preload whose constructor runs before the drop-in's, and does as $EARLIER says. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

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

/* With a mask, only calls whose third argument has those bits. */
static void forbid(unsigned number, unsigned mask) {
  struct sock_filter code[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 4),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, mask),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, mask, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog program = {sizeof code / sizeof *code, code};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
    abort();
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
