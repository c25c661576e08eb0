/*
 * The functions that Gyre's libuv.so.1 exports beside libuv's API. A program that must also run on
 * libuv itself can look them up with dlsym.
 *
 * libuv (https://libuv.org) is the work of the libuv project's contributors, under the MIT licence.
 * Gyre is an independent implementation of its API and behaviour, built against its headers.
 */
#ifndef GYRE_UV_H
#define GYRE_UV_H

#ifdef __cplusplus
extern "C" {
#endif

struct uv_loop_s;

/* The name of the backend that the loop runs on. */
__attribute__((visibility("default"))) const char *gyre_uv_backend(const struct uv_loop_s *loop);
/* Why this thread's last uv_loop_init or uv_default_loop failed, as a sentence. */
__attribute__((visibility("default"))) const char *gyre_uv_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
