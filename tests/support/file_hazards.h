/* The hazards of file operations are the same under both APIs. Each supplies these for its own. */
#ifndef GYRE_TESTS_FILE_HAZARDS_H
#define GYRE_TESTS_FILE_HAZARDS_H

#include "files.h"

/* A request is known by a number below this. */
enum { REQUESTS = 256 };

void begin_open(int request, const char *path, int flags);
void begin_close(int request, int fd);
void begin_read(int request, int fd, void *buffer, size_t length, int64_t offset);
void begin_write(int request, int fd, const void *buffer, size_t length, int64_t offset);
void begin_fsync(int request, int fd);
void begin_stat(int request, const char *path);
/* Runs the loop until the request has called back. */
ssize_t outcome(int request);
bool is_under_way(int request);
/* Cancels it if possible, and returns as soon as the API allows `fd` to be closed. */
void abandon(int request, int fd);
/* Runs the loop until a timer has fired. */
void await_timer(unsigned ms);
void adopt_loop_after_fork(void);

#endif
