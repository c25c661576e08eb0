/*
 * <uv.h> as of libuv 1.52, and 1.53's one new function, whichever version from 1.44 is installed.
 *
 * Functions are declared again regardless, which a newer header checks for us. Types and constants
 * are declared only for the versions that lack them.
 */
#ifndef GYRE_UV_NEWER_H
#define GYRE_UV_NEWER_H

#include <math.h>
#include <uv.h>

#define UV_NEWER __attribute__((visibility("default")))

#if UV_VERSION_MINOR < 45
#define UV_ENODATA (-ENODATA)
#define UV_EUNATCH (-EUNATCH)
typedef enum { UV_CLOCK_MONOTONIC, UV_CLOCK_REALTIME } uv_clock_id;
typedef struct {
  int64_t tv_sec;
  int32_t tv_nsec;
} uv_timespec64_t;
typedef struct uv_group_s {
  char *groupname;
  unsigned long gid;
  char **members;
} uv_group_t;
typedef struct uv_metrics_s {
  uint64_t loop_count;
  uint64_t events;
  uint64_t events_waiting;
  uint64_t *reserved[13];
} uv_metrics_t;
#endif

#if UV_VERSION_MINOR < 52
/* Macros, so that they can stand beside the enumerators of a version in between. */
#define UV_PIPE_NO_TRUNCATE 1
#define UV_TCP_REUSEPORT 2
#define UV_UDP_REUSEPORT 64
#define UV_TTY_MODE_RAW_VT 3
#define UV_PROCESS_WINDOWS_FILE_PATH_EXACT_NAME (1 << 7)
#define UV_THREAD_PRIORITY_HIGHEST 2
#define UV_THREAD_PRIORITY_ABOVE_NORMAL 1
#define UV_THREAD_PRIORITY_NORMAL 0
#define UV_THREAD_PRIORITY_BELOW_NORMAL (-1)
#define UV_THREAD_PRIORITY_LOWEST (-2)
#define UV_ENOEXEC (-ENOEXEC)
#endif

#ifndef UV_LOOP_USE_IO_URING_SQPOLL
#define UV_LOOP_USE_IO_URING_SQPOLL 2
#endif
#ifndef UV_FS_UTIME_NOW
#define UV_FS_UTIME_NOW (INFINITY)
#define UV_FS_UTIME_OMIT (NAN)
#endif

/* NOLINTBEGIN(readability-redundant-declaration) */
UV_NEWER int uv_clock_gettime(uv_clock_id clock_id, uv_timespec64_t *ts);
UV_NEWER int uv_cpumask_size(void);
UV_NEWER uint64_t uv_get_available_memory(void);
UV_NEWER int uv_getrusage_thread(uv_rusage_t *rusage);
UV_NEWER int uv_metrics_info(uv_loop_t *loop, uv_metrics_t *metrics);
UV_NEWER void uv_os_free_group(uv_group_t *grp);
UV_NEWER int uv_os_get_group(uv_group_t *grp, uv_uid_t gid);
UV_NEWER int uv_os_get_passwd2(uv_passwd_t *pwd, uv_uid_t uid);
UV_NEWER int uv_pipe_bind2(uv_pipe_t *handle, const char *name, size_t namelen, unsigned flags);
UV_NEWER int uv_pipe_connect2(uv_connect_t *req, uv_pipe_t *handle, const char *name,
                              size_t namelen, unsigned flags, uv_connect_cb cb);
UV_NEWER int uv_tcp_keepalive_ex(uv_tcp_t *handle, int on, unsigned idle, unsigned intvl,
                                 unsigned cnt);
UV_NEWER int uv_thread_detach(uv_thread_t *tid);
UV_NEWER int uv_thread_getaffinity(uv_thread_t *tid, char *cpumask, size_t mask_size);
UV_NEWER int uv_thread_getcpu(void);
UV_NEWER int uv_thread_getname(uv_thread_t *tid, char *name, size_t size);
UV_NEWER int uv_thread_getpriority(uv_thread_t tid, int *priority);
UV_NEWER int uv_thread_setaffinity(uv_thread_t *tid, char *cpumask, char *oldmask,
                                   size_t mask_size);
UV_NEWER int uv_thread_setname(const char *name);
UV_NEWER int uv_thread_setpriority(uv_thread_t tid, int priority);
UV_NEWER int uv_udp_open_ex(uv_udp_t *handle, uv_os_sock_t sock, unsigned flags);
UV_NEWER int uv_udp_try_send2(uv_udp_t *handle, unsigned count, uv_buf_t *bufs[], unsigned nbufs[],
                              struct sockaddr *addrs[], unsigned flags);
UV_NEWER size_t uv_utf16_length_as_wtf8(const uint16_t *utf16, ssize_t utf16_len);
UV_NEWER int uv_utf16_to_wtf8(const uint16_t *utf16, ssize_t utf16_len, char **wtf8_ptr,
                              size_t *wtf8_len_ptr);
UV_NEWER size_t uv_write_nwritten(const uv_write_t *req);
UV_NEWER ssize_t uv_wtf8_length_as_utf16(const char *wtf8);
UV_NEWER void uv_wtf8_to_utf16(const char *wtf8, uint16_t *utf16, size_t utf16_len);
/* NOLINTEND(readability-redundant-declaration) */

#endif
