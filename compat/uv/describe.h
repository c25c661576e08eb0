/*
 * Makes traces and statistics name the program's handles and callbacks, and not ours.
 *
 * Beside each function that the core calls back, a line says whom it serves. The linker gathers
 * those lines into a table, which is read only while a loop is observed.
 */
#ifndef GYRE_UV_DESCRIBE_H
#define GYRE_UV_DESCRIBE_H

#include "layout.h"

struct relay {
  gyre_function function;
  void (*describe)(const void *owner, gyre_description *description);
  size_t source_offset; /* in its owner */
  const char *name;     /* for one without `describe` */
};

#define RELAY(function, ...)                                                                       \
  static const struct relay relay_##function                                                       \
      __attribute__((used, section("gyre_relays"), aligned(8))) = {(gyre_function)(function),      \
                                                                   __VA_ARGS__}

#define SERVES_HANDLE(function, type, source)                                                      \
  RELAY(function, describe_handle, offsetof(type, source), NULL)
#define SERVES_REQUEST(function)                                                                   \
  RELAY(function, describe_request, offsetof(struct request, job), NULL)
/* For a function that serves any number of handles of one type. */
#define SERVES_ALL(function, type) RELAY(function, NULL, 0, #type)

/* The kinds of job, as `gyre stat` counts them. Each uv_fs_type is one too. */
enum { KIND_WORK = UV_FS_LUTIME + 1, KIND_GETADDRINFO, KIND_GETNAMEINFO, KIND_RANDOM, JOB_KINDS };
extern const char *const job_kind_names[];

void describe_handle(const void *owner, gyre_description *description);
void describe_request(const void *owner, gyre_description *description);
void describe_for_libuv(const gyre_source *source, gyre_description *description);

/* The requests of a socket or a pipe are no operations of the core, so they are traced here. */
void trace_transfer_begin(uv_loop_t *loop, const void *request, int fd);
void trace_transfer_end(uv_loop_t *loop, const void *request, int status);

#endif
