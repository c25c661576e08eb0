/* What a simulated loop knows about its fds, and how their readiness and transfers are repeated. */
#ifndef GYRE_FD_SIMULATED_H
#define GYRE_FD_SIMULATED_H

#include "base/base.h"

/* An IPv4 address is held in its mapped form. */
struct endpoint {
  struct in6_addr address;
  in_port_t port;
};

struct simulated_fd {
  uint64_t serial; /* the order in which the loop met its files. Fd numbers vary between runs */
  dev_t device;
  ino_t inode;
  mode_t type;
  int socket_type; /* 0 for any other file */
  int reported;    /* events that the backend has reported and the loop has yet to deliver */

  bool is_ip, is_connected, has_sought_peer;
  bool is_inside; /* nothing beyond this process is expected to make it ready */
  bool is_full;   /* its peer has a window's worth of bytes to read */
  bool may_lag;   /* it has been read, or sent to, since the last poll */
  struct endpoint local, remote;
  int peer_fd; /* the other end of a TCP connection, or -1 */
  ino_t peer_inode;
  uint64_t sent_bytes;
  int64_t owed_bytes; /* that the peer has sent through the loop, less those read */
};

struct simulated_fds {
  struct simulated_fd *files; /* by fd */
  size_t count;
  uint64_t serials;
  bool has_full_sender;
};

static inline bool is_tcp(const struct simulated_fd *file) {
  return file->is_ip && file->socket_type == SOCK_STREAM;
}

/* The seed leaves these alone, so that it repeats whether they are files, terminals or sockets. */
static inline bool is_standard_output(int fd) {
  return fd == STDOUT_FILENO || fd == STDERR_FILENO;
}

/* simulated_files.c */
/* Brings the fd's entry up to date. NULL if the fd is closed, or without memory. */
struct simulated_fd *simulated_fd_open(gyre_loop *loop, int fd);
/* The other end of a TCP connection, if it is known and still open; else -1. */
int simulated_peer_fd(const struct simulated_fd *file);
bool simulated_fd_is_inside(const gyre_loop *loop, struct simulated_fd *file);
bool watches_outside_fd(gyre_loop *loop);

/* simulated_ready.c */
/* The part of `events` to watch for. */
uint32_t simulated_interest(gyre_loop *loop, int fd, uint32_t events);
/* Keeps a backend's report for simulated_deliver. False if it cannot. */
bool simulated_report(gyre_loop *loop, int fd, int events);
/* Delivers the reports in an order that no backend has a say in. False if there were none. */
bool simulated_deliver(gyre_loop *loop);
/* Watches afresh whatever the simulation has held back. */
void fds_leave_simulation(gyre_loop *loop);

/* simulated_sockets.c */
/* How much of `length` one transfer on a stream socket may move. */
size_t simulated_limit(gyre_loop *loop, int fd, size_t length, int direction);
/* 0 if a send may go ahead, else -EAGAIN or an injected error. */
int simulated_send_error(gyre_loop *loop, int fd, bool may_block);
void simulated_count_sent(gyre_loop *loop, int fd, ssize_t result);
/* `flags` are GYRE_ANY_FD, MSG_DONTWAIT or 0. */
ssize_t simulated_recv(gyre_loop *loop, int fd, void *buffer, size_t length, int flags);
/* Before each poll: lets bytes flow that wait for an ACK. */
void simulated_sockets_settle(gyre_loop *loop);
/* Lets the full senders go on that have room again. False if there were none. */
bool simulated_senders_resume(gyre_loop *loop);

#endif
