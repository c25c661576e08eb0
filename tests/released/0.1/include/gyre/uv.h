/* What Gyre's libuv.so.1 exports beside libuv's API. Find them with dlsym to run on both. */
#ifndef GYRE_UV_H
#define GYRE_UV_H

#ifdef __cplusplus
extern "C" {
#endif

struct uv_loop_s;

/* The backend that the loop runs on. */
__attribute__((visibility("default"))) const char *gyre_uv_backend(const struct uv_loop_s *loop);
/* Why this thread's last uv_loop_init or uv_default_loop failed, as a sentence. */
__attribute__((visibility("default"))) const char *gyre_uv_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
