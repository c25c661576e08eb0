/*
 * Where our state lives inside libuv's structs.
 *
 * The caller allocates those structs, so their sizes and public fields are fixed. Each overlay
 * below covers one of them, and names the private bytes in our own way. libuv's private field names
 * change between versions and are never used. An offset that is pinned here is one that real
 * programs read or write.
 */
#ifndef GYRE_UV_LAYOUT_H
#define GYRE_UV_LAYOUT_H

#include "newer.h"
#include "tree.h"

#include <gyre.h>

_Static_assert(sizeof(void *) == 8, "the overlays are laid out for 64-bit Linux");

/* Checks that `struct ours` fits in `theirs`, and defines ours_of() to convert a pointer. */
#define OVERLAY(ours, theirs)                                                                      \
  _Static_assert(sizeof(struct ours) <= sizeof(theirs), #ours " outgrows " #theirs);               \
  static inline struct ours *ours##_of(const theirs *outside) {                                    \
    return (struct ours *)outside;                                                                 \
  }                                                                                                \
  _Static_assert(true, "")
#define PINNED(ours, field, offset)                                                                \
  _Static_assert(offsetof(struct ours, field) == (offset), #ours "." #field " has moved")

/* ---- The loop ---- */

struct loop_signals {
  gyre_watcher watcher; /* of the pipe's read end */
  int write_fd;
  _Atomic uint16_t last_caught; /* the pipe's entries are numbered */
  pid_t pid;                    /* the process that made the pipe */
  uint64_t last_id;
  struct tree_node *started; /* by id */
  gyre_link children;
  uv_signal_t child_signal;
};

struct loop {
  void *data;
  unsigned active_handles;
  gyre_link handles;
  size_t active_requests;
  gyre_loop *core;
  unsigned stop_flag;
  int spare_fd;         /* given up to turn connections away when fds run out */
  uint8_t socket_modes; /* for gyre_buffer_socket */
  uint16_t accepts_per_turn;
  bool batches_datagrams;
  bool pins_connections; /* the ring_polls setting */
  bool held_by_handles;
  bool traced;
  bool running;
  uint64_t closed_now_ms;    /* its time, once it has no core */
  gyre_link file_changes;    /* unfinished requests that may change a file */
  struct fd_use *fd_uses;    /* unfinished requests by fd; made on first use */
  struct notifier *notifier; /* for fs events; made on first use */
  struct loop_signals signals;
};
OVERLAY(loop, uv_loop_t);
PINNED(loop, active_handles, offsetof(uv_loop_t, active_handles));
PINNED(loop, active_requests, offsetof(uv_loop_t, active_reqs));
PINNED(loop, stop_flag, offsetof(uv_loop_t, stop_flag));

/* ---- Handles ---- */

/* uvloop sets HANDLE_READABLE itself, and BIND copies the whole word between handles. */
enum {
  HANDLE_CLOSING = 0x1,
  HANDLE_CLOSED = 0x2,
  HANDLE_ACTIVE = 0x4,
  HANDLE_REF = 0x8,
  HANDLE_SHUT = 0x200,
  HANDLE_READING = 0x1000,
  HANDLE_BOUND = 0x2000,
  HANDLE_READABLE = 0x4000,
  HANDLE_WRITABLE = 0x8000,
  HANDLE_BLOCKING_WRITES = 0x100000,
  HANDLE_IPV6 = 0x400000,
  HANDLE_OWN_FLAG = 0x1000000, /* this bit and those above belong to each type of handle */
};

struct handle {
  void *data;
  uv_loop_t *loop;
  uv_handle_type type;
  uv_close_cb close_cb;
  gyre_link link;
  /* The handle's own source while it is open, and then the task that finishes closing it. */
  union {
    gyre_hook hook;
    gyre_timer timer;
    gyre_async async;
  };
  unsigned flags;
};
OVERLAY(handle, uv_handle_t);
PINNED(handle, close_cb, 24);
PINNED(handle, flags, 88);

struct timer {
  struct handle handle;
  uv_timer_cb callback;
  uint64_t unused[3];
  uint64_t due_ms; /* Node.js reads it for its diagnostics */
  uint64_t repeat_ms;
};
OVERLAY(timer, uv_timer_t);
PINNED(timer, due_ms, 128);
PINNED(timer, repeat_ms, 136);

/* Idle, prepare and check handles. */
struct phase_hook {
  struct handle handle;
  union {
    uv_idle_cb idle;
    uv_prepare_cb prepare;
    uv_check_cb check;
  };
};
OVERLAY(phase_hook, uv_idle_t);

struct async {
  struct handle handle;
  uv_async_cb callback;
};
OVERLAY(async, uv_async_t);

struct poller {
  struct handle handle;
  uv_poll_cb callback;
  uint64_t unused[2];
  gyre_watcher watcher;
};
OVERLAY(poller, uv_poll_t);
PINNED(poller, watcher.fd, 152);

/* ---- Streams ---- */

struct stream {
  struct handle handle; /* its hook is the task that runs finished requests' callbacks */
  size_t write_queue_size;
  uv_alloc_cb alloc_cb;
  uv_read_cb read_cb;
  uv_connect_t *connecting;
  uv_shutdown_t *shutting_down;
  uv_connection_cb connection_cb;
  struct passed_fds *passed_fds;
  gyre_watcher watcher; /* watcher.fd is the stream's fd, or -1 */
  gyre_link writes;
  gyre_link finished_writes;
  bool listens;
  bool awaits_room; /* for a connect, or for writes that were not tried or did not fit */
  bool is_buffered; /* the core may buffer its socket, or has done so */
  bool has_escaped; /* the program has its fd */
  /* When a listener last accepted, and how many. All but the count wrap around. */
  uint16_t accept_turn, accept_count;
  _Alignas(8) int delayed_error;
  int accepted_fd;
  uint32_t accept_clock_us, accept_waited_us;
};
OVERLAY(stream, uv_stream_t);
PINNED(stream, read_cb, offsetof(uv_stream_t, read_cb));
PINNED(stream, watcher.fd, 184);
PINNED(stream, accepted_fd, 236);

struct pipe {
  union {
    struct stream stream;
    char stream_bytes[sizeof(uv_stream_t)];
  };
  int ipc;
  char *bound_name;
};
OVERLAY(pipe, uv_pipe_t);
PINNED(pipe, ipc, offsetof(uv_pipe_t, ipc));
PINNED(pipe, bound_name, 256);

/* ---- Requests ---- */

struct request {
  void *data;
  uv_req_type type;
  bool cancelled;
  union {
    gyre_job job;         /* for those that can go to the pool */
    size_t bytes_written; /* for a write, which has no other room */
  };
};
OVERLAY(request, uv_req_t);

/* Callbacks find their buffers again through a request's own copy of the array. */
enum { INLINE_BUFFERS = 4 };

struct write {
  struct request request;
  uv_write_cb callback;
  uv_stream_t *send_handle;
  uv_stream_t *stream;
  gyre_link link;
  unsigned next;
  uv_buf_t *buffers; /* `inline_buffers`, or allocated */
  unsigned count;
  int status; /* positive while it is queued */
  uv_buf_t inline_buffers[INLINE_BUFFERS];
};
OVERLAY(write, uv_write_t);
PINNED(write, stream, offsetof(uv_write_t, handle));
PINNED(write, buffers, 112);
PINNED(write, count, 120);
PINNED(write, inline_buffers, 128);

/* ---- UDP ---- */

struct udp {
  struct handle handle; /* its hook is the task that runs finished sends' callbacks */
  size_t send_queue_size;
  size_t send_queue_count;
  uv_alloc_cb alloc_cb;
  uv_udp_recv_cb recv_cb; /* set while it receives */
  gyre_link sends;
  gyre_watcher watcher;
  struct udp_send *unsent;
  struct datagram_batch *batch; /* made once it is busy */
};
OVERLAY(udp, uv_udp_t);
PINNED(udp, send_queue_count, offsetof(uv_udp_t, send_queue_count));
PINNED(udp, watcher.fd, 176);

struct udp_send {
  struct request request;
  uv_udp_t *udp;
  uv_udp_send_cb callback;
  gyre_link link;
  struct sockaddr_storage address;
  unsigned count;
  uv_buf_t *buffers; /* `inline_buffers`, or allocated */
  int status;
  uint64_t unused;
  uv_buf_t inline_buffers[INLINE_BUFFERS];
};
OVERLAY(udp_send, uv_udp_send_t);
PINNED(udp_send, count, 224);
PINNED(udp_send, buffers, 232);
PINNED(udp_send, inline_buffers, 256);
PINNED(udp_send, callback, offsetof(uv_udp_send_t, cb));

/* ---- Terminals ---- */

struct tty {
  union {
    struct stream stream;
    char stream_bytes[sizeof(uv_stream_t)];
  };
  struct termios normal_settings;
  int mode;
};
OVERLAY(tty, uv_tty_t);

/* ---- Signals and processes ---- */

struct signal {
  struct handle handle;
  uv_signal_cb callback;
  int signum; /* 0 while stopped */
  bool once, has_caught;
  uint16_t last_caught;
  uint64_t id;
  struct tree_node table_node; /* among the process's listeners to this signal */
  struct tree_node loop_node;
};
OVERLAY(signal, uv_signal_t);
PINNED(signal, signum, offsetof(uv_signal_t, signum));

struct process {
  struct handle handle;
  uv_exit_cb exit_cb;
  int pid;
  gyre_link link;
  int status;
};
OVERLAY(process, uv_process_t);
PINNED(process, pid, offsetof(uv_process_t, pid));

/* ---- Files ---- */

struct fs {
  struct request request;
  uv_fs_type type;
  uv_loop_t *loop;
  uv_fs_cb callback;
  ssize_t result;
  void *ptr;
  const char *path;
  uv_stat_t statbuf;
  const char *new_path;
  int fd; /* -1 for a request that names none */
  union {
    int flags;
    int source_fd;
  };
  mode_t mode;
  unsigned count;    /* of buffers, or of the names that scandir has given out */
  uv_buf_t *buffers; /* `inline_buffers`, or allocated */
  int64_t offset;
  uv_uid_t uid;
  uv_gid_t gid;
  double atime_s, mtime_s;
  size_t length;
  union {
    const char **names;
    uint64_t changed_file; /* see fs/changes.c */
  };
  bool owns_path;
  bool uses_fd;              /* it counts in the loop's fd_uses */
  uint8_t effects;           /* unless 0, it is in the loop's file_changes */
  _Atomic bool is_performed; /* by a worker */
  gyre_link change_link;
  uv_buf_t inline_buffers[INLINE_BUFFERS];
};
OVERLAY(fs, uv_fs_t);
PINNED(fs, type, offsetof(uv_fs_t, fs_type));
PINNED(fs, statbuf, offsetof(uv_fs_t, statbuf));
PINNED(fs, new_path, 272);
PINNED(fs, buffers, 296);
PINNED(fs, inline_buffers, 376);

struct directory {
  uv_dirent_t *entries;
  size_t entry_count;
  void *unused[4];
  DIR *stream;
};
OVERLAY(directory, uv_dir_t);

struct fs_event {
  struct handle handle;
  char *path; /* NULL while it is stopped */
  uv_fs_event_cb callback;
  gyre_link link;
  int watch;
  bool is_directory;
  bool missed_events; /* and has yet to be told */
  bool is_replaced;   /* an overflow found that its path leads elsewhere */
};
OVERLAY(fs_event, uv_fs_event_t);

struct fs_poll {
  struct handle handle;
  struct survey *surveys; /* newest first */
};
OVERLAY(fs_poll, uv_fs_poll_t);

/* ---- Name look-ups and random bytes ---- */

struct address_lookup {
  struct request request;
  uv_loop_t *loop;
  uv_getaddrinfo_cb callback;
  struct query *query;
  int status;
  uint64_t unused[6];
  struct addrinfo *found;
};
OVERLAY(address_lookup, uv_getaddrinfo_t);
PINNED(address_lookup, loop, offsetof(uv_getaddrinfo_t, loop));
PINNED(address_lookup, found, offsetof(uv_getaddrinfo_t, addrinfo));

struct name_lookup {
  struct request request;
  uv_loop_t *loop;
  uv_getnameinfo_cb callback;
  struct sockaddr_in6 address; /* or an IPv4 one */
  int flags;
  int status;
};
OVERLAY(name_lookup, uv_getnameinfo_t);
PINNED(name_lookup, loop, offsetof(uv_getnameinfo_t, loop));
_Static_assert(sizeof(struct name_lookup) <= offsetof(uv_getnameinfo_t, host), "host is public");

struct random_fill {
  struct request request;
  uv_loop_t *loop;
  uv_random_cb callback;
  void *bytes;
  size_t size;
  int status;
};
OVERLAY(random_fill, uv_random_t);
PINNED(random_fill, loop, offsetof(uv_random_t, loop));

#endif
