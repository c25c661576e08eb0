/*
 * Closed rings, whose teardown is put off.
 *
 * Some milliseconds after a ring's last reference has gone, the kernel interrupts each thread that
 * made it or submitted to it, and a blocking call there may fail with EINTR. A mapping is a
 * reference too. So a closed ring gives up its fd and stays mapped, until those threads have ended
 * or one of them can wait for the teardown of many rings at once.
 */
#include "ring.h"

#include <stdatomic.h>

/* It lies in the ring's own submission entries, which the kernel will never read again. */
struct closed_ring {
  gyre_link link;
  struct io_uring uring;
  struct thread *threads[2]; /* those of its maker and its owner that still run */
};

struct thread {
  gyre_link link;
  uint64_t id;
  uint64_t epoch;    /* of the process whose list it is in, or 0 */
  atomic_uint rings; /* closed ones that name it, by weight */
  bool has_ended;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gyre_link threads, closed_rings;
static uint64_t lists_epoch;
static pthread_key_t end_key;
static bool has_end_key;
static _Thread_local struct thread self;

/* A child has none of its parent's mappings or threads. */
static void lock_lists(void) {
  uint64_t epoch = fork_epoch();
  pthread_mutex_lock(&lock);
  if (lists_epoch != epoch) {
    gyre_list_init(&threads);
    gyre_list_init(&closed_rings);
    lists_epoch = epoch;
  }
}

/* A large ring counts as several. */
static unsigned weight_of(const struct io_uring *uring) {
  return (uring->sq.ring_entries + DEFAULT_ENTRIES - 1) / DEFAULT_ENTRIES;
}

static void forget_thread(struct closed_ring *closed, size_t index) {
  if (closed->threads[index])
    closed->threads[index]->rings -= weight_of(&closed->uring);
  closed->threads[index] = NULL;
}

static void unmap(struct closed_ring *closed) {
  forget_thread(closed, 0);
  forget_thread(closed, 1);
  gyre_list_remove(&closed->link);
  struct io_uring uring = closed->uring;
  io_uring_queue_exit(&uring);
}

static void release_own(bool spares_others) {
  GYRE_LIST_EACH (link, &closed_rings) {
    struct closed_ring *closed = GYRE_CONTAINER_OF(link, struct closed_ring, link);
    size_t index = closed->threads[1] == &self;
    if (closed->threads[index] != &self)
      continue;
    if (spares_others && closed->threads[!index])
      forget_thread(closed, index);
    else
      unmap(closed);
  }
}

static void on_thread_end(void *unused) {
  (void)unused;
  lock_lists();
  if (self.epoch == lists_epoch && has_end_key) {
    release_own(true);
    gyre_list_remove(&self.link);
  }
  self.epoch = 0;
  self.has_ended = true;
  pthread_mutex_unlock(&lock);
}

EARLY_CONSTRUCTOR static void handle_forks(void) {
  hold_across_forks(CLOSED_RINGS_LOCK, &lock, NULL);
}

/* For dlclose. A signal handler may exit while its thread has the lock. */
__attribute__((destructor)) static void release_all(void) {
  if (pthread_mutex_trylock(&lock) != 0)
    return;
  if (has_end_key) {
    pthread_key_delete(end_key);
    while (lists_epoch == fork_epoch() && !gyre_list_empty(&closed_rings))
      unmap(GYRE_CONTAINER_OF(closed_rings.next, struct closed_ring, link));
  }
  has_end_key = false;
  gyre_list_init(&threads);
  pthread_mutex_unlock(&lock);
}

void closed_rings_enlist(uint64_t thread_id) {
  if (self.epoch == fork_epoch() || self.has_ended)
    return;
  lock_lists();
  has_end_key = has_end_key || pthread_key_create(&end_key, on_thread_end) == 0;
  if (has_end_key && pthread_setspecific(end_key, &self) == 0) {
    self = (struct thread){.id = thread_id, .epoch = lists_epoch};
    gyre_list_append(&threads, &self.link);
  }
  pthread_mutex_unlock(&lock);
}

static struct thread *find_thread(uint64_t id) {
  GYRE_LIST_EACH (link, &threads)
    if (GYRE_CONTAINER_OF(link, struct thread, link)->id == id)
      return GYRE_CONTAINER_OF(link, struct thread, link);
  return NULL;
}

void closed_rings_add(struct ring *ring) {
  close(ring->uring.ring_fd);
  struct closed_ring *closed = (void *)ring->uring.sq.sqes; /* a page at least */
  lock_lists();
  *closed = (struct closed_ring){
      .uring = ring->uring,
      .threads = {find_thread(ring->maker),
                  ring->owner != ring->maker ? find_thread(ring->owner) : NULL}};
  closed->uring.ring_fd = -1;
  gyre_list_append(&closed_rings, &closed->link);
  for (size_t i = 0; i < COUNT_OF(closed->threads); i++)
    if (closed->threads[i])
      closed->threads[i]->rings += weight_of(&closed->uring);
  if (!closed->threads[0] && !closed->threads[1])
    unmap(closed);
  pthread_mutex_unlock(&lock);
}

unsigned closed_rings_count(void) {
  return self.epoch == fork_epoch() ? self.rings : 0;
}

void closed_rings_release(void) {
  lock_lists();
  release_own(false);
  pthread_mutex_unlock(&lock);
}
