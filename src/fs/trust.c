/*
 * What the process has found out about files and mounts, each fact for a limited time.
 *
 * A fact only ever decides on which thread a call is made, and never what the call returns. Facts
 * share the places of one hash table, so a new one can push out another.
 */
#include "fs/fs.h"

#include <stdatomic.h>

enum { PLACE_BITS = 15 };

/* Each has 32 bits of its hash above the millisecond at which it ends. */
static _Atomic uint64_t places[1 << PLACE_BITS];

static uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 32;
}

uint64_t file_key(const struct statx *about) {
  return mix(mix(mix(mix(0, mount_key(about)), about->stx_ino), (uint64_t)about->stx_ctime.tv_sec),
             about->stx_ctime.tv_nsec);
}

uint64_t atime_key(const struct statx *about, bool is_due) {
  return mix(mix(mix(file_key(about), (uint64_t)about->stx_atime.tv_sec), about->stx_atime.tv_nsec),
             is_due);
}

uint64_t path_key(const char *path) {
  uint64_t hash = 0;
  for (; *path; path++)
    hash = mix(hash, (unsigned char)*path);
  return hash;
}

uint64_t call_key(uint64_t mount_or_file, enum inline_call call) {
  return mix(mix(0, mount_or_file), call);
}

static _Atomic uint64_t *place_of(uint64_t hash) {
  return &places[hash % COUNT_OF(places)];
}

void fact_note(uint64_t subject, enum fact fact, uint64_t until_ns) {
  uint64_t hash = mix(subject, fact);
  uint64_t entry = (hash >> 32 << 32) | (uint32_t)(until_ns / NS_PER_MS);
  /* Loops that read one file then share its cache line for all but one write a millisecond. */
  if (atomic_load_explicit(place_of(hash), memory_order_relaxed) != entry)
    atomic_store_explicit(place_of(hash), entry, memory_order_relaxed);
}

/* The milliseconds wrap after 49 days, so a fact that seems to last longer than any has ended. */
bool fact_holds(uint64_t subject, enum fact fact, uint64_t now_ns) {
  uint64_t hash = mix(subject, fact);
  uint64_t entry = atomic_load_explicit(place_of(hash), memory_order_relaxed);
  uint32_t left_ms = (uint32_t)entry - (uint32_t)(now_ns / NS_PER_MS);
  uint64_t longest_ns = fact < FACT_WAS_QUICK ? TRUST_NS : LONG_TRUST_NS;
  return entry >> 32 == hash >> 32 && left_ms > 0 && left_ms <= 2 * longest_ns / NS_PER_MS;
}
