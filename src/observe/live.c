/* Counts turns, timers and calls in a loop's record. Only the loop's thread writes to that. */
#undef GYRE_WITHOUT_LIVE_STATS
#include "state.h"

#include <string.h>

static void add_to_word(uint64_t *word, uint64_t amount) {
  __atomic_store_n(word, __atomic_load_n(word, __ATOMIC_RELAXED) + amount, __ATOMIC_RELAXED);
}

void count_time(struct histogram *histogram, uint64_t time_ns, uint64_t count) {
  if (time_ns > histogram->max_ns)
    store_word(&histogram->max_ns, time_ns);
  add_to_word(&histogram->sum_ns, time_ns * count);
  add_to_word(&histogram->buckets[bucket_of(time_ns)], count);
}

void live_switch(struct live_state *live, enum watch_state state, uint64_t now_ns) {
  struct live_record *record = live_own(live);
  if (live->is_busy) {
    uint64_t start_ns = record->turn_start_ns;
    now_ns = now_ns > start_ns ? now_ns : start_ns;
    count_time(&record->turns, now_ns - start_ns, 1);
    memcpy(record->socket_calls, live->socket_calls, sizeof live->socket_calls);
  }
  bool was_busy = live->is_busy;
  live->is_busy = state == WATCH_RUNNING;
  store_word(&record->turn_start_ns, live->is_busy ? now_ns : 0);
  if (!was_busy || !live->is_busy)
    store_word(&record->busy, stopwatch_switch(record->busy, state, now_ns));
}

void live_end_run(struct live_state *live, bool was_nested) {
  if (was_nested) /* its caller is a callback */
    live_before_callbacks(live);
  else
    live_switch(live, WATCH_STOPPED, live->quiet_ns ? live->quiet_ns : real_clock_ns());
  live->quiet_ns = 0;
}

void live_count_timers(struct live_state *live, uint64_t deadline_ns, uint64_t now_ns,
                       unsigned count) {
  struct live_record *record = live_own(live);
  /* A deadline of 0 means "at once", and not "when the machine started". */
  uint64_t due_ns = deadline_ns == 0                ? now_ns
                    : deadline_ns > live->opened_ns ? deadline_ns
                                                    : live->opened_ns;
  count_time(&record->timers, now_ns > due_ns ? now_ns - due_ns : 0, count);
}

/* The cells are a hash table. Only a few kinds of call have more than one route, so it has room. */
void live_count_call(gyre_loop *loop, unsigned kind, enum route route, enum reason reason) {
  struct live_record *record = live_own(&loop->observe.live);
  uint64_t key = call_key_of(kind, route, reason);
  unsigned home = kind * 3 + route + reason * 37;
  for (unsigned i = 0; i < LIVE_CELLS; i++) {
    struct call_cell *cell = &record->cells[(home + i) % LIVE_CELLS];
    if (UNLIKELY(cell->key == 0))
      store_word(&cell->key, key);
    if (cell->key == key) {
      cell->count++;
      return;
    }
  }
}
