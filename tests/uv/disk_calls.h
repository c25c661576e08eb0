/* Requests that go to the disk, each for one block of a file whose blocks tell their index. */
#ifndef GYRE_TESTS_UV_DISK_CALLS_H
#define GYRE_TESTS_UV_DISK_CALLS_H

#include "files.h"
#include "libuv.h"

enum { DEPTH = 64, WORKERS = 4 };

struct call {
  uv_fs_t request;
  ssize_t result;
  int callbacks;
};

/* One call for each block, and two more. */
extern struct call calls[DEPTH + 2], *const next_call, *const last_call;
extern _Alignas(BLOCK_BYTES) char blocks[DEPTH][BLOCK_BYTES];
extern int file, outstanding;

/* Each calls `body`, outside callbacks or in one, and runs the loop to its end. */
extern void (*const places[2])(void (*body)(void));
#define EACH_PLACE(place) for (size_t place = 0; (place) < COUNT_OF(places); (place)++)

void record(uv_fs_t *request);
uv_fs_t *begin(struct call *call);
void run(void);
ssize_t result_of(const struct call *call);
void start_read(int index);
void start_write_at(int index, int64_t offset);
void start_write(int index);
void start_reads(void);
void start_writes(void);
void assert_transfers(void);
/* How many of the file's blocks hold what start_write puts there. */
int count_written(void);
/* A process's first request is a special case, so one has been made when this returns. */
void create(int flags);
/* A file that has been read often may take another route. */
void warm_up(void);
void open_blocks(int flags);
void use_new_loop(void);
void block_workers(int count);
void release_workers(int count);
void write_and_await_the_file(void);

#endif
