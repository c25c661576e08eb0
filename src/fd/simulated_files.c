/*
 * Whether an fd leads outside the process.
 *
 * The virtual clock may jump only if nothing could happen in the meantime. So a loop that watches a
 * terminal, or a pipe or a connection whose other end is elsewhere, waits in real time. A listener
 * and an unconnected datagram socket do not count: they expect no one in particular.
 */
#include "state.h"

#include <dirent.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* 0 if the fd is not of that type. Each socket, and each pipe, has a number of its own. */
static ino_t inode_of(int fd, mode_t type) {
  struct stat about;
  return fstat(fd, &about) == 0 && (about.st_mode & S_IFMT) == type ? about.st_ino : 0;
}

/* The fd of this process that is the file's other end, or -1. */
static int find_other_end(const struct simulated_fd *file, int fd,
                          bool (*is_other_end)(const struct simulated_fd *, int fd, int other)) {
  DIR *fds = opendir("/proc/self/fd");
  if (!fds)
    return -1;
  int found = -1;
  for (const struct dirent *entry; found < 0 && (entry = readdir(fds));) {
    int other = (int)strtol(entry->d_name, NULL, 10);
    found = entry->d_name[0] != '.' && is_other_end(file, fd, other) ? other : -1;
  }
  closedir(fds);
  return found;
}

static bool is_other_end_of_pipe(const struct simulated_fd *file, int fd, int other) {
  return inode_of(other, S_IFIFO) == file->inode &&
         ((fcntl(other, F_GETFL) ^ fcntl(fd, F_GETFL)) & O_ACCMODE);
}

/* Like a listener, it expects no one in particular. */
static bool is_inotify(int fd) {
  static const char name[] = "anon_inode:inotify";
  char path[32], target[sizeof name];
  snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
  return readlink(path, target, sizeof target) == sizeof name - 1 &&
         memcmp(target, name, sizeof name - 1) == 0;
}

/* ---- Sockets ---- */

union socket_address {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
};

static struct endpoint endpoint_of(const union socket_address *address) {
  if (address->any.sa_family == AF_INET6)
    return (struct endpoint){address->v6.sin6_addr, address->v6.sin6_port};
  struct endpoint endpoint = {{.s6_addr = {[10] = 0xff, 0xff}}, address->v4.sin_port};
  memcpy(&endpoint.address.s6_addr[12], &address->v4.sin_addr, sizeof address->v4.sin_addr);
  return endpoint;
}

static bool is_same_endpoint(const struct endpoint *a, const struct endpoint *b) {
  return a->port == b->port && IN6_ARE_ADDR_EQUAL(&a->address, &b->address);
}

static bool are_joined(const struct simulated_fd *file, const struct simulated_fd *peer) {
  return peer->is_connected && is_same_endpoint(&peer->local, &file->remote) &&
         is_same_endpoint(&peer->remote, &file->local);
}

static bool leads_to_this_machine(const struct simulated_fd *file) {
  const struct in6_addr *remote = &file->remote.address;
  return IN6_ARE_ADDR_EQUAL(remote, &file->local.address) ||
         (IN6_IS_ADDR_V4MAPPED(remote) && remote->s6_addr[12] == IN_LOOPBACKNET);
}

static void join_to_peer(gyre_loop *loop, int fd, struct simulated_fd *file) {
  struct simulated_fds *all = &loop->fds.simulated;
  for (size_t other = 0; other < all->count; other++) {
    struct simulated_fd *peer = &all->files[other];
    if (is_tcp(peer) && are_joined(file, peer)) {
      file->peer_fd = (int)other;
      file->peer_inode = peer->inode;
      file->owed_bytes = (int64_t)peer->sent_bytes;
      peer->peer_fd = fd;
      peer->peer_inode = file->inode;
      file->is_inside = peer->is_inside = true;
    }
  }
}

static void read_endpoints(int fd, struct simulated_fd *file) {
  union socket_address local = {0}, remote = {0};
  getsockname(fd, &local.any, &(socklen_t){sizeof local});
  file->is_connected = getpeername(fd, &remote.any, &(socklen_t){sizeof remote}) == 0;
  file->local = endpoint_of(&local);
  file->remote = endpoint_of(&remote);
}

static bool is_other_end_of_socket(const struct simulated_fd *file, int fd, int other) {
  (void)fd;
  struct simulated_fd peer;
  read_endpoints(other, &peer);
  return socket_option(other, SO_TYPE) == file->socket_type && are_joined(file, &peer);
}

static void examine_ip_socket(gyre_loop *loop, int fd, struct simulated_fd *file) {
  read_endpoints(fd, file);
  bool listens = is_tcp(file) && socket_option(fd, SO_ACCEPTCONN);
  file->is_inside = listens || (!file->is_connected && !is_tcp(file));
  if (listens) /* a connection that overflows the backlog is tried again by the real clock */
    listen(fd, INT_MAX);
  /* BBR paces segments by the real clock, and for good once the connection has been made. */
  if (is_tcp(file) && !file->is_connected)
    setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof "reno");
  else if (is_tcp(file) && leads_to_this_machine(file))
    join_to_peer(loop, fd, file);
}

static void examine_socket(gyre_loop *loop, int fd, struct simulated_fd *file) {
  int domain = socket_option(fd, SO_DOMAIN);
  file->socket_type = socket_option(fd, SO_TYPE);
  file->is_ip = domain == AF_INET || domain == AF_INET6;
  struct ucred peer;
  if (file->is_ip)
    examine_ip_socket(loop, fd, file);
  else if (domain == AF_UNIX &&
           getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0)
    file->is_inside = peer.uid == (uid_t)-1 || peer.pid == getpid();
}

/* ---- The table ---- */

/* A program may close an fd without a word to the loop, so the inode says if it is still the same.
 */
struct simulated_fd *simulated_fd_open(gyre_loop *loop, int fd) {
  struct simulated_fds *all = &loop->fds.simulated;
  struct stat about;
  struct simulated_fd *files =
      fstat(fd, &about) == 0 ? grow_array(all->files, &all->count, (size_t)fd + 1, sizeof *files)
                             : NULL;
  if (!files)
    return NULL;
  all->files = files;
  struct simulated_fd *file = &files[fd];
  bool is_new = !file->serial || file->inode != about.st_ino || file->device != about.st_dev;
  if (is_new)
    *file = (struct simulated_fd){++all->serials, about.st_dev, about.st_ino,
                                  about.st_mode & S_IFMT, .peer_fd = -1};
  if (file->type == S_IFSOCK && !(is_tcp(file) && file->is_connected))
    examine_socket(loop, fd, file);
  else if (file->type == S_IFIFO && is_new)
    file->is_inside = find_other_end(file, fd, is_other_end_of_pipe) >= 0;
  else if (file->type != S_IFSOCK && file->type != S_IFIFO && file->type != S_IFCHR)
    file->is_inside = is_inotify(fd);
  return file;
}

int simulated_peer_fd(const struct simulated_fd *file) {
  return file->peer_fd >= 0 && inode_of(file->peer_fd, S_IFSOCK) == file->peer_inode ? file->peer_fd
                                                                                     : -1;
}

/* For a connection that has yet to be accepted or used, and for a connected datagram socket. */
static bool leads_to_own_port(const gyre_loop *loop, const struct simulated_fd *file) {
  const struct simulated_fds *all = &loop->fds.simulated;
  for (size_t fd = 0; fd < all->count; fd++) {
    const struct simulated_fd *other = &all->files[fd];
    if (other->is_ip && other->socket_type == file->socket_type &&
        other->local.port == file->remote.port && inode_of((int)fd, S_IFSOCK) == other->inode)
      return true;
  }
  return false;
}

bool simulated_fd_is_inside(const gyre_loop *loop, struct simulated_fd *file) {
  if (file->is_inside || !file->is_connected || !leads_to_this_machine(file))
    return file->is_inside;
  file->is_inside = leads_to_own_port(loop, file);
  if (!file->is_inside && !file->has_sought_peer) { /* the loop may never see the other end */
    file->has_sought_peer = true;
    file->peer_fd = find_other_end(file, -1, is_other_end_of_socket);
    file->peer_inode = inode_of(file->peer_fd, S_IFSOCK);
    file->is_inside = file->peer_fd >= 0;
  }
  return file->is_inside;
}

bool watches_outside_fd(gyre_loop *loop) {
  const struct simulated_fds *all = &loop->fds.simulated;
  for (size_t fd = 0; fd < loop->fds.count; fd++) {
    if (!loop->fds.entries[fd].armed || (int)fd == loop->thread.mailbox.fd)
      continue;
    if (fd >= all->count || !simulated_fd_is_inside(loop, &all->files[fd]))
      return true;
  }
  return false;
}
