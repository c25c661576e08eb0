/* The part of the shuffle backend that virtual time uses on every backend. */
#ifndef GYRE_SHUFFLE_H
#define GYRE_SHUFFLE_H

#include <gyre/backend.h>

/* A socket with an empty queue takes this much at once, and a local one delivers it whole. */
enum { WHOLE_BYTES = 2048 };

/* As a backend's `arrange`. */
size_t shuffle_events(uint64_t *generator, gyre_event *events, size_t count);

#endif
