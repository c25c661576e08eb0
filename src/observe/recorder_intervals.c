/* The flight recorder's operations and jobs. Each is written once, with both its ends, if it
 * overlaps a turn that is kept. */
#include "recorder.h"

enum { WAYS = 8, TRACKS_REMEMBERED = 128 };

typedef void (*interval_writer)(const struct interval *interval, struct track *track);

/* Returns whether it has written the interval. */
static bool add_ended(struct ended_intervals *ended, const struct interval *interval,
                      interval_writer write, struct track *track) {
  bool is_kept = interval->start_ns != 0 && interval->start_ns <= ended->kept_until_ns;
  if (is_kept)
    write(interval, track);
  else
    ended->ring[ended->count++ % INTERVALS_HELD] = *interval;
  return is_kept;
}

/* What is not written stays: another loop's slow turn may have begun earlier. */
static void keep_ended(struct ended_intervals *ended, uint64_t from_ns, uint64_t until_ns,
                       interval_writer write, struct track *track) {
  size_t oldest = ended->count > INTERVALS_HELD ? ended->count - INTERVALS_HELD : 0;
  for (size_t i = oldest; i < ended->count; i++) {
    struct interval *interval = &ended->ring[i % INTERVALS_HELD];
    if (interval->end_ns >= from_ns && interval->start_ns <= until_ns) {
      write(interval, track);
      interval->end_ns = 0;
    }
  }
  if (until_ns > ended->kept_until_ns)
    ended->kept_until_ns = until_ns;
}

/* ---- Jobs. The pool is the process's, so a loop keeps those of other loops too. ---- */

static pthread_mutex_t jobs_lock = PTHREAD_MUTEX_INITIALIZER;
static struct ended_intervals jobs;

static void forget_jobs(void) {
  if (jobs.count > 0 || jobs.kept_until_ns > 0) /* most children need not touch the page */
    jobs.kept_until_ns = jobs.count = 0;
}

EARLY_CONSTRUCTOR static void handle_forks(void) {
  hold_across_forks(RECORDER_LOCK, &jobs_lock, forget_jobs);
}

static void lock_jobs(void) {
  finish_fork_early();
  pthread_mutex_lock(&jobs_lock);
}

static void write_job(const struct interval *job, struct track *tracks) {
  if (!trace_file_has_room())
    return;
  struct track *track = &tracks[job->track % TRACKS_REMEMBERED];
  if (track->id != job->track) {
    *track = (struct track){.id = job->track};
    copy_text(track->name, sizeof track->name, job->text);
  }
  struct event event;
  event_start(&event, track, 'B', "work", job->name, job->start_ns);
  event_add_ms(&event, "queued_ms", job->queued_ns);
  event_write(&event);
  event_start(&event, track, 'E', "work", job->name, job->end_ns);
  event_write(&event);
}

/* Copies, as a worker's own track ends with its thread. */
static struct track worker_tracks[TRACKS_REMEMBERED];

void record_job_run(gyre_job *job, const struct track *worker, uint64_t queued_ns) {
  gyre_description description;
  describe_job(job, &description);
  struct interval record = {.queued_ns = queued_ns, .track = worker->id};
  copy_text(record.name, sizeof record.name, description.name);
  memcpy(record.text, worker->name, sizeof worker->name);
  record.start_ns = real_clock_ns();
  job->run(job);
  record.end_ns = real_clock_ns();
  lock_jobs();
  if (add_ended(&jobs, &record, write_job, worker_tracks))
    trace_file_flush();
  pthread_mutex_unlock(&jobs_lock);
}

/* ---- Operations ---- */

/* One that has no end ends now. */
static void write_operation(const struct interval *operation, struct track *track) {
  if (!trace_file_has_room())
    return;
  uint64_t end_ns = operation->end_ns ? operation->end_ns : real_clock_ns();
  struct event event;
  event_start(&event, track, 'b', "operation", operation->name,
              operation->start_ns ? operation->start_ns : end_ns);
  event_identify(&event, operation->id);
  if (operation->fd >= 0)
    event_add_number(&event, "fd", operation->fd);
  if (operation->has_path)
    event_add_text(&event, "path", operation->text);
  if (!operation->start_ns)
    event_add_number(&event, "began_earlier", 1);
  event_write(&event);
  event_start(&event, track, 'e', "operation", operation->name, end_ns);
  event_identify(&event, operation->id);
  if (operation->end_ns)
    event_add_number(&event, "result", operation->result);
  else
    event_add_number(&event, "unfinished", 1);
  event_write(&event);
}

void operations_reset(struct operations *operations) {
  memset(operations->keys, 0, sizeof operations->keys);
  operations->ended.kept_until_ns = operations->ended.count = 0;
}

/* It is 0 for no id that a program would use, and NULL is one that it might. */
static uintptr_t key_of(const void *id) {
  return ~(uintptr_t)id;
}

static size_t first_slot(const void *id) {
  return (size_t)((uintptr_t)id * 0x9e3779b97f4a7c15U >> 32) % (INTERVALS_HELD / WAYS) * WAYS;
}

/* A free slot, or else the oldest operation's. */
static size_t choose_slot(const struct operations *operations, const void *id) {
  size_t first = first_slot(id), oldest = first;
  for (size_t slot = first; slot < first + WAYS; slot++) {
    if (operations->keys[slot] == 0)
      return slot;
    if (operations->under_way[slot].start_ns < operations->under_way[oldest].start_ns)
      oldest = slot;
  }
  return oldest;
}

void operations_begin(struct operations *operations, const void *id,
                      const gyre_description *description) {
  size_t slot = choose_slot(operations, id);
  struct interval *operation = &operations->under_way[slot];
  operations->keys[slot] = key_of(id);
  operation->id = id;
  operation->start_ns = real_clock_ns();
  operation->end_ns = 0;
  operation->fd = description->fd;
  operation->has_path = description->path != NULL;
  copy_text(operation->name, sizeof operation->name, description->name);
  if (description->path)
    copy_text(operation->text, sizeof operation->text, description->path);
}

static struct interval *take_under_way(struct operations *operations, const void *id) {
  for (size_t first = first_slot(id), slot = first; slot < first + WAYS; slot++)
    if (operations->keys[slot] != 0 && operations->keys[slot] == key_of(id)) {
      operations->keys[slot] = 0;
      return &operations->under_way[slot];
    }
  return NULL;
}

bool operations_end(struct operations *operations, struct track *track, const void *id,
                    const char *name, int64_t result) {
  struct interval forgotten, *operation = take_under_way(operations, id);
  if (!operation) {
    forgotten = (struct interval){.id = id, .fd = -1};
    copy_text(forgotten.name, sizeof forgotten.name, name);
    operation = &forgotten;
  }
  operation->end_ns = real_clock_ns();
  operation->result = result;
  return add_ended(&operations->ended, operation, write_operation, track);
}

void keep_intervals(struct operations *operations, struct track *track, uint64_t from_ns,
                    uint64_t until_ns) {
  keep_ended(&operations->ended, from_ns, until_ns, write_operation, track);
  lock_jobs();
  keep_ended(&jobs, from_ns, until_ns, write_job, worker_tracks);
  pthread_mutex_unlock(&jobs_lock);
}

void write_unfinished_operations(struct operations *operations, struct track *track) {
  for (size_t slot = 0; slot < INTERVALS_HELD; slot++)
    if (operations->keys[slot] != 0 &&
        operations->under_way[slot].start_ns <= operations->ended.kept_until_ns)
      write_operation(&operations->under_way[slot], track);
}
