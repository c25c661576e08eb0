/* Starting, joining and naming threads. */
#include "newer.h"

#include <limits.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

/* musl's PTHREAD_STACK_MIN has no room for a signal's frame. */
enum { LEAST_STACK_BYTES = 8 << 10 };
enum { NAME_SIZE = 16, UNLIMITED_STACK_BYTES = 2 << 20 };

/* By default a thread gets as much as the main thread may have now. */
static size_t stack_bytes(size_t wanted) {
  size_t page = (size_t)getpagesize();
  size_t least = (size_t)MAX(PTHREAD_STACK_MIN, LEAST_STACK_BYTES);
  if (wanted > SIZE_MAX - page)
    return wanted;
  if (wanted > 0)
    return wanted < least ? least : (wanted + page - 1) / page * page;
  struct rlimit limit;
  if (getrlimit(RLIMIT_STACK, &limit) || limit.rlim_cur == RLIM_INFINITY || limit.rlim_cur < least)
    return UNLIMITED_STACK_BYTES;
  return limit.rlim_cur / page * page;
}

int uv_thread_create_ex(uv_thread_t *tid, const uv_thread_options_t *params, uv_thread_cb entry,
                        void *arg) {
  size_t wanted = params->flags & UV_THREAD_HAS_STACK_SIZE ? params->stack_size : 0;
  /* Nobody reads the thread's result, so an entry that returns none serves as it is. */
  void *(*start)(void *) = (void *(*)(void *))(void (*)(void))entry;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  int error = pthread_attr_setstacksize(&attributes, stack_bytes(wanted));
  if (!error)
    error = pthread_create(tid, &attributes, start, arg);
  pthread_attr_destroy(&attributes);
  return -error;
}

int uv_thread_create(uv_thread_t *tid, uv_thread_cb entry, void *arg) {
  return uv_thread_create_ex(tid, &(uv_thread_options_t){.flags = UV_THREAD_NO_FLAGS}, entry, arg);
}

int uv_thread_detach(uv_thread_t *tid) {
  return -pthread_detach(*tid);
}

int uv_thread_join(uv_thread_t *tid) {
  return -pthread_join(*tid, NULL);
}

uv_thread_t uv_thread_self(void) {
  return pthread_self();
}

int uv_thread_equal(const uv_thread_t *t1, const uv_thread_t *t2) {
  return pthread_equal(*t1, *t2);
}

int uv_thread_setname(const char *name) {
  if (!name)
    return UV_EINVAL;
  char cut[NAME_SIZE];
  snprintf(cut, sizeof cut, "%s", name);
  return -pthread_setname_np(pthread_self(), cut);
}

int uv_thread_getname(uv_thread_t *tid, char *name, size_t size) {
  if (!name || size == 0)
    return UV_EINVAL;
  char whole[NAME_SIZE];
  int error = pthread_getname_np(*tid, whole, sizeof whole);
  if (!error)
    snprintf(name, size, "%s", whole);
  return -error;
}
