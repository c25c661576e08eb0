/* Files whose every block can be told from the others, and control over what the kernel caches. */
#ifndef GYRE_TESTS_FILES_H
#define GYRE_TESTS_FILES_H

#include "check.h"

#include <fcntl.h>
#include <sys/stat.h>

#define BLOCK_BYTES 4096L

/* Each byte of block i is i + 1. */
void write_blocks(const char *path, int count);
/* The index of such a block. Fails if it is not one. */
int block_index(const void *block);
/* Reads the file until the next read will not update its atime. */
void settle_atime(const char *path);
/* Asks the kernel to forget the file's pages from `offset` on. */
void evict(int fd, off_t offset);
/* Close-on-exec, and it must succeed. */
int open_file(const char *path, int flags);
/* With O_DIRECT, where the file system has that. */
int open_direct(const char *path, int flags);
/* fds[0] is the terminal, in raw mode, and fds[1] its master. Both block. */
void make_terminal(int fds[2]);
void set_nonblocking(int fd);
void close_both(const int fds[2]);
struct stat stat_of(const char *path);
void assert_contents(const char *path, const char *expected);

#endif
