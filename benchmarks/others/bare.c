/* The limit: the fewest plain syscalls that do the work, with no library and no callbacks. */
#include "bench.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum { EVENTS_MAX = 1024, FDS_MAX = 32768 };

static int poller;
static const char *path;
static char *block;
static int file;

static void watch(int fd) {
  struct epoll_event event = {EPOLLIN, {.fd = fd}};
  if (fd >= FDS_MAX)
    fail("too many connections");
  need_call(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
}

static int open_watched_server(int type) {
  int fd = open_server(type);
  poller = (int)need_call(epoll_create1(EPOLL_CLOEXEC), "epoll_create1");
  watch(fd);
  return fd;
}

static void serve_streams(void) {
  static unsigned char states[FDS_MAX];
  static struct epoll_event events[EVENTS_MAX];
  int listener = open_watched_server(SOCK_STREAM);
  for (;;)
    for (int i = 0, count = epoll_wait(poller, events, EVENTS_MAX, -1); i < count; i++) {
      int fd = events[i].data.fd;
      if (fd == listener) {
        while ((fd = accept_plain(listener)) >= 0)
          watch(fd);
      } else if (!serve_plain(fd, &states[fd])) {
        states[fd] = 0;
        close(fd);
      }
    }
}

static void serve_udp(void) {
  int fd = open_watched_server(SOCK_DGRAM);
  for (struct epoll_event event;;)
    if (epoll_wait(poller, &event, 1, -1) > 0)
      serve_datagrams(fd);
}

/* Returns how many times it ran. */
static uint64_t repeat(void (*operation)(uint64_t number)) {
  uint64_t count = 0;
  block = allocate_block();
  do {
    uint64_t began_ns = latency_begin();
    operation(count++ % CACHED_BLOCKS);
    latency_end(began_ns);
  } while (meter_count(1));
  return count;
}

static void read_block(uint64_t number) {
  check_block(block, number,
              need_call(pread(file, block, BLOCK_BYTES, (off_t)number * BLOCK_BYTES), "pread"));
}

static void open_file(void) {
  file = (int)need_call(open(path, O_RDONLY | O_CLOEXEC), path);
}

static void read_cached(void) {
  path = file_of_blocks(CACHED_BLOCKS);
  open_file();
  repeat(read_block);
}

static void read_whole_file(uint64_t number) {
  (void)number;
  open_file();
  read_block(0);
  close(file);
}

static void open_read_close(void) {
  path = file_of_blocks(1);
  repeat(read_whole_file);
}

static void stat_file(uint64_t number) {
  (void)number;
  struct stat about;
  if (stat(path, &about) != 0 || about.st_size != BLOCK_BYTES)
    fail("stat gave the wrong size");
}

static void stat_cached(void) {
  path = file_of_blocks(1);
  repeat(stat_file);
}

static void write_block(uint64_t number) {
  stamp_block(block, number);
  if (need_call(pwrite(file, block, BLOCK_BYTES, (off_t)number * BLOCK_BYTES), "pwrite") <
      BLOCK_BYTES)
    fail("a write was short");
}

static void write_buffered(void) {
  file = open_scratch_file();
  check_written(file, repeat(write_block));
}

int main(int argc, char **argv) {
  static const struct workload workloads[] = {
      {"tcp", serve_streams},    {"http", serve_streams},
      {"udp", serve_udp},        {"read", read_cached},
      {"open", open_read_close}, {"stat", stat_cached},
      {"write", write_buffered}, {NULL},
  };
  parse_options(argc, argv);
  puts("backend=bare");
  run_workload(workloads);
}
