/* What a build can have that stands in the way. These definitions win over libuv's. */
#include <stdlib.h>
#include <uv.h>

#ifdef NODE
/* node::Start, which Node.js exports. */
void node_start(void) __asm__("_ZN4node5StartEiPPc");
void node_start(void) {
}

/* Node.js 20 adds this to its libuv, and refuses setuid if it is true. */
int uv__node_patch_is_using_io_uring(void);
int uv__node_patch_is_using_io_uring(void) {
  return -1;
}
#endif

#ifdef OTHER_VERSION
unsigned uv_version(void) {
  const char *minor = getenv("MINOR");
  return 1U << 16 | (unsigned)strtoul(minor ? minor : "0", NULL, 10) << 8;
}
#endif

#if defined(OTHER_VERSION) && UV_VERSION_MINOR < 46
/* New in 1.46. Only Gyre's are ever run. */
int uv_pipe_bind2(void);
int uv_pipe_bind2(void) {
  return UV_ENOSYS;
}

int uv_pipe_connect2(void);
int uv_pipe_connect2(void) {
  return UV_ENOTSUP;
}
#endif

#ifdef UNKNOWN_FUNCTION
void uv_of_the_future(void);
void uv_of_the_future(void) {
}
#endif

#ifdef INLINED
/* The linker sends libuv's own calls here, so none is left, as after inlining. */
uv_buf_t wrapped_buf_init(char *base, unsigned size) __asm__("__wrap_uv_buf_init");
uv_buf_t wrapped_buf_init(char *base, unsigned size) {
  return (uv_buf_t){base, size};
}
#endif

#ifdef NO_ROOM
/* One byte, and then code without a symbol. */
__asm__(".text; .p2align 4; .globl uv_sleep; .type uv_sleep, @function\n"
        "uv_sleep: ret; .size uv_sleep, 1; mov $1, %eax; ret");
#endif
