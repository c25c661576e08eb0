/* Wake-ups from other threads and from signal handlers. */
#include "tools.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>

enum { ROUNDS = 2000, THREADS = 4 };

static gyre_async first, second;

static void note_async(gyre_loop *unused UNUSED, gyre_async *async) {
  note("%s", async == &first ? "first" : "second");
}

static void note_and_stop_both(gyre_loop *unused UNUSED, gyre_async *async UNUSED) {
  note("woken");
  gyre_async_stop(loop, &first);
  gyre_async_stop(loop, &second);
}

TEST(sends_merge_and_only_the_sent_are_called) {
  gyre_async_start(loop, &first, note_async);
  gyre_async_start(loop, &second, note_async);
  gyre_async_send(&second);
  gyre_async_send(&second);
  assert_int_equal(gyre_run(loop, GYRE_RUN_ONCE), 1);
  turns(2);
  assert_notes("second");
  assert_sleeps();

  gyre_async_start(loop, &first, note_and_stop_both);
  gyre_async_start(loop, &second, note_and_stop_both);
  gyre_async_send(&first);
  gyre_async_send(&second);
  run();
  assert_notes("woken");
}

TEST(a_stopped_wake_up_forgets_its_sends) {
  gyre_async_start(loop, &first, note_async);
  gyre_async_send(&first);
  gyre_async_stop(loop, &first);
  gyre_async_send(&first);
  gyre_async_start(loop, &first, note_async);
  turns(2);
  assert_notes("");
  gyre_async_stop(loop, &first);
}

static void send_again(gyre_loop *unused UNUSED, gyre_async *async) {
  note("a");
  gyre_async_send(async);
}

TEST(a_send_from_its_own_callback_waits_a_turn) {
  gyre_async_start(loop, &first, send_again);
  gyre_async_send(&first);
  for (int i = 0; i < 3; i++)
    assert_int_equal(gyre_run(loop, GYRE_RUN_ONCE), 1);
  assert_notes("a a a");
  gyre_async_stop(loop, &first);
}

static void send_first(int number UNUSED) {
  gyre_async_send(&first); /* NOLINT(bugprone-signal-handler) */
}

static void *signal_later(void *thread) {
  sleep_ms(10);
  pthread_kill(*(pthread_t *)thread, SIGUSR1);
  return NULL;
}

TEST(a_signal_handler_wakes_a_sleeping_loop) {
  signal(SIGUSR1, send_first);
  gyre_async_start(loop, &first, note_and_stop_both);
  pthread_t self = pthread_self();
  pthread_t thread;
  assert_ok(pthread_create(&thread, NULL, signal_later, &self));
  run();
  assert_notes("woken");
  assert_ok(pthread_join(thread, NULL));
}

/* `sent` is plain memory, so ThreadSanitizer sees whether a send publishes it. */
static struct player {
  gyre_async async;
  sem_t answered;
  int sent, seen;
  pthread_t thread;
} players[THREADS];

static void answer(gyre_loop *unused UNUSED, gyre_async *async) {
  struct player *player = GYRE_CONTAINER_OF(async, struct player, async);
  assert_int_equal(player->sent, ++player->seen);
  if (player->seen == ROUNDS)
    gyre_async_stop(loop, async);
  sem_post(&player->answered);
}

static void *play(void *argument) {
  struct player *player = argument;
  while (player->sent < ROUNDS) {
    player->sent++;
    gyre_async_send(&player->async);
    TEMP_FAILURE_RETRY(sem_wait(&player->answered));
  }
  return NULL;
}

TEST(no_wake_up_is_lost) {
  for (struct player *player = players; player < players + THREADS; player++) {
    sem_init(&player->answered, 0, 0);
    gyre_async_start(loop, &player->async, answer);
    assert_ok(pthread_create(&player->thread, NULL, play, player));
  }
  run();
  for (int i = 0; i < THREADS; i++) {
    assert_ok(pthread_join(players[i].thread, NULL));
    assert_int_equal(players[i].seen, ROUNDS);
  }
}

static void stop_and_free(gyre_loop *own, gyre_async *async) {
  gyre_async_stop(own, async);
  free(async);
}

static void *send_once(void *async) {
  gyre_async_send(async);
  return NULL;
}

TEST(the_wake_up_and_its_loop_may_go_before_the_sender_returns) {
  for (int round = 0; round < 100; round++) {
    gyre_async *async = calloc(1, sizeof *async);
    pthread_t thread;
    gyre_async_start(loop, async, stop_and_free);
    assert_ok(pthread_create(&thread, NULL, send_once, async));
    run();
    use_loop_with((gyre_options){0});
    assert_ok(pthread_join(thread, NULL));
  }
}
