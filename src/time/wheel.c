/*
 * A hierarchical timer wheel with ticks of one millisecond.
 *
 * A timer's bucket follows from the highest base-64 digit in which its tick differs from the
 * cursor. So timers with one deadline always share a bucket, in the order they were started, and
 * the lowest occupied bucket holds the earliest. Nanoseconds are sorted out when a tick expires.
 */
#include "time/time.h"

#include <string.h>

/* What keeps a stop at constant time. */
enum { SEARCH_STEPS = 64 };

static gyre_timer *timer_of(gyre_link *link) {
  return GYRE_CONTAINER_OF(link, gyre_timer, source.link);
}

void wheel_init(struct wheel *wheel) {
  memset(wheel, 0, offsetof(struct wheel, buckets));
  gyre_list_init(&wheel->due);
}

static void place(struct wheel *wheel, gyre_timer *timer) {
  uint64_t tick = timer->deadline_ns / NS_PER_MS;
  if (tick < wheel->cursor)
    tick = wheel->cursor;
  unsigned level = (unsigned)(63 - __builtin_clzll((tick ^ wheel->cursor) | 1)) / WHEEL_BITS;
  unsigned digit = (tick >> (level * WHEEL_BITS)) % WHEEL_WIDTH;
  struct bucket *bucket = &wheel->buckets[level * WHEEL_WIDTH + digit];
  if (!(wheel->occupied[level] & (1ULL << digit))) {
    wheel->occupied[level] |= 1ULL << digit;
    wheel->levels |= 1U << level;
    gyre_list_init(&bucket->timers);
    bucket->earliest_ns = UINT64_MAX;
    bucket->last_ns = 0;
  }
  bucket->last_ns = timer->deadline_ns >= bucket->last_ns ? timer->deadline_ns : UINT64_MAX;
  if (timer->deadline_ns < bucket->earliest_ns)
    bucket->earliest_ns = timer->deadline_ns;
  gyre_list_append(&bucket->timers, &timer->source.link);
}

static void vacate(struct wheel *wheel, const struct bucket *bucket) {
  size_t index = (size_t)(bucket - wheel->buckets);
  size_t level = index / WHEEL_WIDTH;
  wheel->occupied[level] &= ~(1ULL << (index % WHEEL_WIDTH));
  if (!wheel->occupied[level])
    wheel->levels &= ~(1U << level);
}

static struct bucket *first_bucket(struct wheel *wheel) {
  int level = __builtin_ctz(wheel->levels);
  return &wheel->buckets[level * WHEEL_WIDTH + __builtin_ctzll(wheel->occupied[level])];
}

static void set_next(struct wheel *wheel, uint64_t next_ns) {
  __atomic_store_n(&wheel->next_ns, next_ns, __ATOMIC_RELAXED);
}

/* Gives the bucket's bound if more than `steps` timers would have to be looked at. */
static uint64_t earliest_in(const struct bucket *bucket, size_t steps) {
  if (bucket->last_ns != UINT64_MAX)
    return timer_of(bucket->timers.next)->deadline_ns;
  uint64_t earliest_ns = UINT64_MAX;
  GYRE_LIST_EACH (link, &bucket->timers) {
    if (steps-- == 0 || timer_of(link)->deadline_ns == bucket->earliest_ns)
      return bucket->earliest_ns;
    if (timer_of(link)->deadline_ns < earliest_ns)
      earliest_ns = timer_of(link)->deadline_ns;
  }
  return earliest_ns;
}

static void find_next(struct wheel *wheel, size_t steps) {
  if (wheel_empty(wheel))
    return;
  struct bucket *bucket = first_bucket(wheel);
  bucket->earliest_ns = earliest_in(bucket, steps);
  set_next(wheel, bucket->earliest_ns);
}

void wheel_insert(struct wheel *wheel, gyre_timer *timer, uint64_t now_ns) {
  if (wheel_empty(wheel))
    wheel->cursor = now_ns / NS_PER_MS;
  if (wheel_empty(wheel) || timer->deadline_ns < wheel->next_ns)
    set_next(wheel, timer->deadline_ns);
  place(wheel, timer);
}

void wheel_remove(struct wheel *wheel, gyre_timer *timer) {
  gyre_link *link = &timer->source.link;
  bool was_next = timer->deadline_ns == wheel->next_ns;
  /* If both neighbours are the same link, it is the list's head. */
  if (link->next == link->prev && link->next != &wheel->due) {
    const struct bucket *bucket = GYRE_CONTAINER_OF(link->next, struct bucket, timers);
    was_next = bucket->earliest_ns == wheel->next_ns;
    vacate(wheel, bucket);
  }
  gyre_list_remove(link);
  if (was_next)
    find_next(wheel, SEARCH_STEPS);
}

/* Merges `later` into `sorted`. On equal deadlines the timers of `sorted` stay in front. */
static void merge(gyre_link *sorted, gyre_link *later) {
  gyre_link *position = sorted->next;
  for (gyre_link *link; (link = gyre_list_pop(later));) {
    while (position != sorted && timer_of(position)->deadline_ns <= timer_of(link)->deadline_ns)
      position = position->next;
    gyre_list_append(position, link);
  }
}

/* A stable merge sort. runs[i] holds 2^i timers or none, like the digits of a binary counter. */
static void sort_by_deadline(gyre_link *timers) {
  gyre_link runs[64];
  size_t used = 0;
  for (gyre_link *link; (link = gyre_list_pop(timers));) {
    gyre_link carry;
    gyre_list_init(&carry);
    gyre_list_append(&carry, link);
    size_t i = 0;
    for (; i < used && !gyre_list_empty(&runs[i]); i++) {
      merge(&runs[i], &carry);
      gyre_list_splice(&carry, &runs[i]);
    }
    gyre_list_take(&runs[i], &carry);
    used += i == used;
  }
  while (used > 0)
    merge(timers, &runs[--used]);
}

static void expire_tick(struct wheel *wheel, gyre_link *timers, uint64_t now_ns) {
  uint64_t previous_ns = 0;
  bool sorted = true;
  GYRE_LIST_EACH (link, timers) {
    gyre_timer *timer = timer_of(link);
    if (timer->deadline_ns > now_ns) {
      gyre_list_remove(link);
      place(wheel, timer);
      continue;
    }
    sorted &= previous_ns <= timer->deadline_ns;
    previous_ns = timer->deadline_ns;
  }
  if (!sorted)
    sort_by_deadline(timers);
  gyre_list_splice(&wheel->due, timers);
}

/* Each step through a list can miss the cache. A second walk from the far end, which only reads,
 * overlaps its misses with those of the first and leaves the second half cached. */
static void cascade(struct wheel *wheel, gyre_link *timers) {
  const gyre_link *scout = timers->prev;
  GYRE_LIST_EACH (link, timers) {
    if (scout == link || scout == link->next)
      scout = NULL;
    if (scout) {
      scout = scout->prev;
      __builtin_prefetch(scout);
    }
    place(wheel, timer_of(link));
  }
}

void wheel_expire(struct wheel *wheel, uint64_t now_ns) {
  while (!wheel_empty(wheel) && wheel->next_ns <= now_ns) {
    struct bucket *bucket = first_bucket(wheel);
    if (wheel->cursor < bucket->earliest_ns / NS_PER_MS)
      wheel->cursor = bucket->earliest_ns / NS_PER_MS;
    gyre_link timers;
    gyre_list_take(&timers, &bucket->timers);
    vacate(wheel, bucket);
    if (bucket < &wheel->buckets[WHEEL_WIDTH])
      expire_tick(wheel, &timers, now_ns);
    else
      cascade(wheel, &timers);
    find_next(wheel, SEARCH_STEPS);
  }
}

uint64_t wheel_earliest_ns(struct wheel *wheel) {
  find_next(wheel, SIZE_MAX);
  return wheel->next_ns;
}
