/* What the drop-in's scenarios share. Their handles are static, and are closed for them. */
#ifndef GYRE_TESTS_FAULTS_DROP_IN_H
#define GYRE_TESTS_FAULTS_DROP_IN_H

#include "newer.h"
#include "trial.h"

#define STREAM(handle) ((uv_stream_t *)&(handle))

extern uv_loop_t *loop;

/* What the streams that are being read have delivered. */
extern char received[sizeof payload + 1];
extern size_t received_size;
extern int ends_seen;

void start_reading(uv_stream_t *stream);
/* Writes the payload in more pieces than a request holds in itself, and then shuts down. */
void send_payload(uv_stream_t *stream, uv_stream_t *send_handle);
/* Waits for it, and for the end of the stream. */
void expect_payload(void);

/* Runs after the loop's last callback. */
extern void (*after_closing)(void);

#endif
