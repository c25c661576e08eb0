/* The workloads that are written against libuv's API. */
#ifndef GYRE_BENCH_UV_H
#define GYRE_BENCH_UV_H

#include "bench.h"

#include <uv.h>

extern uv_loop_t *loop;

void run_loop(void);

void serve_streams(void);
void serve_udp(void);

void read_cached(void);
void read_cold(void);
void read_direct(void);
void open_read_close(void);
void stat_cached(void);
void write_buffered(void);
void write_synced(void);
void write_direct(void);

void cycle_timers(void);
void turn_empty(void);
void create_loops(void);
void queue_work(void);
void wake_across_threads(void);
void spawn_processes(void);
void spawn_from_large_parent(void);

#endif
