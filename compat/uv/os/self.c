/* What this process is, what it has used, and the host that it runs on. */
#include "fd.h"
#include "text.h"

#include <sys/resource.h>
#include <sys/utsname.h>

uv_pid_t uv_os_getpid(void) {
  return getpid();
}

uv_pid_t uv_os_getppid(void) {
  return getppid();
}

uv_os_fd_t uv_get_osfhandle(int fd) {
  return fd;
}

int uv_open_osfhandle(uv_os_fd_t os_fd) {
  return os_fd;
}

/* The two structs have the same fields, in the same order. musl's has spare room after them. */
_Static_assert(sizeof(uv_rusage_t) <= sizeof(struct rusage) &&
                   offsetof(uv_rusage_t, ru_nivcsw) == offsetof(struct rusage, ru_nivcsw),
               "uv_rusage_t differs from struct rusage");

static int get_usage(int who, uv_rusage_t *rusage) {
  struct rusage usage;
  if (getrusage(who, &usage) != 0)
    return -errno;
  memcpy(rusage, &usage, sizeof *rusage);
  return 0;
}

int uv_getrusage(uv_rusage_t *rusage) {
  return get_usage(RUSAGE_SELF, rusage);
}

int uv_getrusage_thread(uv_rusage_t *rusage) {
  return get_usage(RUSAGE_THREAD, rusage);
}

int uv_os_gethostname(char *buffer, size_t *size) {
  if (!is_buffer(buffer, size))
    return UV_EINVAL;
  char name[UV_MAXHOSTNAMESIZE];
  return gethostname(name, sizeof name) ? -errno : text_return(name, buffer, size);
}

int uv_os_uname(uv_utsname_t *buffer) {
  if (!buffer)
    return UV_EINVAL;
  struct utsname system = {0};
  int error = (int)or_error(uname(&system));
  snprintf(buffer->sysname, sizeof buffer->sysname, "%s", system.sysname);
  snprintf(buffer->release, sizeof buffer->release, "%s", system.release);
  snprintf(buffer->version, sizeof buffer->version, "%s", system.version);
  snprintf(buffer->machine, sizeof buffer->machine, "%s", system.machine);
  return error;
}
