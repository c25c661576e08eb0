/* Usage: uv-programs FIRST COUNT. Runs the programs with those seeds, and prints their traces. */
#include "uv_program.h"

#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <sys/wait.h>

enum { TIME_LIMIT_S = 30, TURNS_PER_RUN = 5, POISON = 0xa5 };

uv_loop_t loop;
struct actor actors[ACTORS_MAX];
struct actor *caller;
bool in_callback, in_child;

static const struct kind *const kinds[] = {
    &timer_kind, &idle_kind, &prepare_kind, &check_kind, &async_kind, &poll_kind,
    &tcp_kind,   &tcp_kind,  &pipe_kind,    &pipe_kind,  &udp_kind,   &signal_kind,
};
static const struct kind *const odd_kinds[] = {
    &odd_tcp_kind, &odd_tcp_kind, &odd_pipe_kind, &odd_pipe_kind,
    &odd_udp_kind, &odd_udp_kind, &tty_kind,      &process_kind,
};

/* Each program uses only some features, so that those meet one another often. */
static struct {
  uint64_t random;
  const struct kind *kinds[4];
  unsigned kind_count, actor_count;
  unsigned calls_left, turns_left, forks_left;
  long requests, callbacks;
  long described[3];
  bool uses_pool, uses_files, misuses, has_limits, is_embedded;
  bool host_would_sleep; /* until the first callback of a run */
} program;

static uv_check_t turn_counter;

/* SplitMix64. */
unsigned below(size_t bound) {
  uint64_t bits = program.random += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bound ? (unsigned)((bits ^ bits >> 31) % bound) : 0;
}

void *new_request(void) {
  union uv_any_req *request = malloc(sizeof *request);
  NEED(request ? 0 : -1);
  memset(request, POISON, sizeof *request);
  request->req.data = (void *)++program.requests; /* NOLINT(performance-no-int-to-ptr) */
  trace("    request %ld", program.requests);
  return request;
}

long free_request(void *request) {
  long serial = (long)((uv_req_t *)request)->data;
  explicit_bzero(request, sizeof(union uv_any_req));
  free(request);
  return serial;
}

bool started(void *request, long error) {
  if (error)
    free_request(request);
  return !error;
}

bool is_socket_type(const uv_handle_t *handle) {
  return handle->type == UV_TCP || handle->type == UV_NAMED_PIPE || handle->type == UV_UDP;
}

int fd_of(const struct actor *actor) {
  int fd = -1;
  uv_fileno(&actor->as.handle, &fd);
  return fd;
}

struct actor *claim_actor(const struct kind *kind) {
  for (struct actor *actor = actors; actor < actors + ACTORS_MAX; actor++)
    if (!actor->kind) {
      *actor = (struct actor){.kind = kind, .peer = -1, .polled_fd = -1};
      memset(&actor->as, POISON, sizeof actor->as);
      trace("  new %s %td", kind->name, actor - actors);
      return actor;
    }
  return NULL;
}

void on_closed(uv_handle_t *handle) {
  struct actor *actor = (struct actor *)handle;
  peer_reads(actor);
  set_peer(actor, -1);
  memset(&actor->as, POISON, sizeof actor->as);
  actor->kind = NULL;
  react(NULL, "closed %td", actor - actors);
}

void close_actor(struct actor *actor) {
  trace("    uv_close");
  uv_close(&actor->as.handle, on_closed);
  if (actor->polled_fd >= 0)
    close(actor->polled_fd);
}

static void toggle_ref(struct actor *actor) {
  trace("    uv_ref or uv_unref");
  (uv_has_ref(&actor->as.handle) ? uv_unref : uv_ref)(&actor->as.handle);
}

static bool has_changed(long *last, const long *now, size_t size) {
  bool differs = memcmp(last, now, size) != 0;
  memcpy(last, now, size);
  return differs;
}

/* Only what has changed since it was last traced. */
static void describe(struct actor *actor) {
  const uv_handle_t *handle = &actor->as.handle;
  int fd;
  long own[COUNT_OF(actor->described)] = {uv_is_active(handle), uv_is_closing(handle),
                                          uv_has_ref(handle), uv_fileno(handle, &fd)};
  if (handle->type == UV_UDP) {
    own[4] = (long)actor->as.udp.send_queue_size;
    own[5] = (long)actor->as.udp.send_queue_count;
  } else if (is_socket_type(handle)) {
    own[4] = (long)actor->as.stream.write_queue_size;
    own[6] = uv_is_readable(&actor->as.stream) * 10 + uv_is_writable(&actor->as.stream);
  }
  if (has_changed(actor->described, own, sizeof own))
    trace("    active %ld, closing %ld, ref %ld, fileno %ld, queued %ld in %ld, read/write %02ld",
          own[0], own[1], own[2], own[3], own[4], own[5], own[6]);
  const long all[] = {loop.active_handles, loop.active_reqs.count, uv_loop_alive(&loop)};
  if (has_changed(program.described, all, sizeof all))
    trace("    loop: handles %ld, requests %ld, alive %ld", all[0], all[1], all[2]);
}

static const struct action *pick_action(const struct kind *kind) {
  static const struct action common[] = {{close_actor}, {close_actor}, {toggle_ref, 0, true}};
  static const struct action misuse = {misuse_handle, 0, true};
  if (program.misuses && below(10) == 0)
    return &misuse;
  if (below(10) == 0)
    return &common[below(COUNT_OF(common))];
  unsigned total = 0;
  for (size_t i = 0; i < kind->action_count; i++)
    total += kind->actions[i].weight;
  const struct action *action = kind->actions;
  for (unsigned left = below(total); left >= action->weight; action++)
    left -= action->weight;
  return action;
}

static void act_on(struct actor *actor) {
  if (actor->kind) {
    const struct action *action = pick_action(actor->kind);
    if (uv_is_closing(&actor->as.handle) && !action->even_if_closing)
      return;
    trace("  %s %td", actor->kind->name, actor - actors);
    action->perform(actor);
  } else {
    actor = claim_actor(program.kinds[below(program.kind_count)]);
    actor->kind->create(actor);
  }
  if (actor->kind) /* unless its creation failed */
    describe(actor);
}

static void await_child(pid_t child) {
  int status;
  NEED(waitpid(child, &status, 0));
  trace("the child ended with %d", status);
}

static void fork_and_exit(void) {
  program.forks_left--;
  pid_t child = NEED(fork());
  if (child == 0)
    _exit(0);
  await_child(child);
}

static void act_on_loop(void) {
  unsigned choice = below(8);
  if (choice < 4) {
    spend_ns((uint64_t)traced("spend", ONE_OF(300000, 1000000, 2500000, 10000000, 70000000)));
  } else if (choice < 6) {
    uv_update_time(&loop);
    CALL(uv_now(&loop));
  } else if (choice == 6) {
    trace("  uv_stop");
    uv_stop(&loop);
  } else if (program.forks_left > 0) {
    fork_and_exit();
  }
}

static void make_call(struct actor *favourite) {
  static void (*const pool_calls[])(void) = {queue_work, queue_work, cancel_work, finish_work};
  if (program.calls_left == 0)
    return;
  program.calls_left--;
  if (below(12) == 0)
    act_on_loop();
  else if (program.has_limits && below(10) == 0)
    change_limits();
  else if (program.misuses && below(12) == 0)
    misuse_system();
  else if (program.uses_files && !in_child && below(3) == 0)
    call_on_file(program.uses_pool);
  else if (program.uses_pool && !in_child && below(5) == 0)
    pool_calls[below(COUNT_OF(pool_calls))]();
  else
    act_on(favourite && below(2) ? favourite : &actors[below(program.actor_count)]);
}

void react(void *handle, const char *format, ...) {
  char text[128];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  struct actor *actor = handle;
  trace("callback at %" PRIu64 " for %td: %s", uv_now(&loop), actor ? actor - actors : -1, text);
  if (actor)
    describe(actor);
  bool runs_every_turn = actor && (actor->kind == &prepare_kind || actor->kind == &check_kind);
  if (program.host_would_sleep && !runs_every_turn)
    die("the host would have slept through this callback: FATAL\n");
  program.host_would_sleep = false;
  program.callbacks++;
  caller = actor;
  in_callback = true;
  for (long calls = ONE_OF(0, 0, 0, 1, 1, 2, 4); calls > 0; calls--)
    make_call(actor);
  in_callback = false;
}

static void count_turn(uv_check_t *check) {
  trace("check phase at %" PRIu64, uv_now(check->loop));
  if (program.turns_left == 0 || --program.turns_left == 0)
    uv_stop(check->loop);
}

static void run(uv_run_mode mode) {
  program.turns_left = TURNS_PER_RUN;
  trace("uv_run in mode %d", mode);
  int alive = uv_run(&loop, mode);
  trace("uv_run returned %d at %" PRIu64, alive, uv_now(&loop));
}

/* Gyre makes the fd when it is first asked for, which must be before fds run out. */
static void meet_host(void) {
  if (program.is_embedded)
    NEED(uv_backend_fd(&loop));
}

static bool backend_is_readable(void) {
  return poll(&(struct pollfd){.fd = uv_backend_fd(&loop), .events = POLLIN}, 1, 0) > 0;
}

/* A library may wake its host needlessly after a call, by the fd or by a timeout of zero. But it
 * must wake it for every callback, and let it sleep once two runs have found nothing to do. */
static void run_as_host(void) {
  uv_update_time(&loop);
  program.host_would_sleep = !backend_is_readable() && uv_backend_timeout(&loop) != 0;
  long callbacks = program.callbacks;
  bool runs = uv_loop_alive(&loop) && !loop.stop_flag;
  run(UV_RUN_NOWAIT);
  program.host_would_sleep = false;
  if (!runs || callbacks != program.callbacks)
    return;
  run(UV_RUN_NOWAIT);
  if (callbacks == program.callbacks) {
    CALL(uv_backend_timeout(&loop));
    CALL(backend_is_readable());
  }
}

static void take_step(void) {
  for (unsigned calls = below(8); calls > 0; calls--)
    make_call(NULL);
  if (!in_child)
    run_other_loops();
  if (program.is_embedded && below(4))
    run_as_host();
  else
    run((uv_run_mode)ONE_OF(UV_RUN_DEFAULT, UV_RUN_ONCE, UV_RUN_NOWAIT));
}

static void finish(void) {
  program.calls_left = 0;
  finish_work();
  limits_end();
  if (!in_child)
    run_other_loops();
  for (struct actor *actor = actors; actor < actors + ACTORS_MAX; actor++)
    if (actor->kind && !uv_is_closing(&actor->as.handle))
      close_actor(actor);
  uv_close((uv_handle_t *)&turn_counter, NULL);
  world_end();
  while (uv_loop_alive(&loop))
    run(UV_RUN_DEFAULT);
  NEED(uv_loop_close(&loop));
  peers_end();
  if (!in_child)
    files_end();
}

/* The child goes on with the program for a while, and then the parent does. */
static void fork_and_go_on(void) {
  program.forks_left--;
  end_fd_shortage(); /* each library makes a different number of fds in the child */
  trace("fork");
  pid_t child = NEED(fork());
  if (child > 0) {
    await_child(child);
    return;
  }
  alarm(TIME_LIMIT_S);
  in_child = true;
  program.random = ~program.random;
  world_fork();
  meet_host();
  for (unsigned steps = below(3); steps > 0; steps--)
    take_step();
  finish();
  _exit(0);
}

static void run_program(uint64_t seed) {
  memset(&program, 0, sizeof program);
  program.random = seed * 0xd1342543de82ef95;
  program.kind_count = 1 + below(COUNT_OF(program.kinds));
  program.misuses = below(5) == 0;
  for (unsigned i = 0; i < program.kind_count; i++)
    program.kinds[i] = program.misuses && below(3) ? odd_kinds[below(COUNT_OF(odd_kinds))]
                                                   : kinds[below(COUNT_OF(kinds))];
  program.actor_count = 1 + below(ACTORS_MAX - 2);
  program.calls_left = 20 + below(130);
  program.forks_left = below(20) == 0 ? 2 : 0;
  program.uses_files = below(16) == 0;
  program.uses_pool = below(program.uses_files ? 3 : 12) == 0;
  program.has_limits = below(program.uses_files ? 3 : 12) == 0;
  program.is_embedded = below(8) == 0;
  world_begin();
  meet_host();
  peers_begin();
  if (below(1000) == 0)
    share_file_between_threads();
  uv_check_init(&loop, &turn_counter);
  uv_check_start(&turn_counter, count_turn);
  uv_unref((uv_handle_t *)&turn_counter);
  while (program.calls_left > 0) {
    take_step();
    if (program.forks_left > 0 && below(6) == 0 && !has_work())
      fork_and_go_on();
  }
  run(UV_RUN_DEFAULT);
  finish();
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fputs("usage: uv-programs FIRST COUNT\n", stderr);
    return 2;
  }
  if (uv_version() < 0x013400) {
    fprintf(stderr, "libuv %s is too old to compare with: 1.52 is needed\n", uv_version_string());
    return 77;
  }
  uint64_t first = strtoull(argv[1], NULL, 10);
  uint64_t count = strtoull(argv[2], NULL, 10);
  char folder[] = "uv-programs-XXXXXX";
  trace_open();
  NEED(mkdtemp(folder) ? chdir(folder) : -1);
  NEED(setenv("UV_THREADPOOL_SIZE", "1", 1));
  unplug_pool(); /* now, so that no program pays the fds of its loop */
  for (uint64_t seed = first; seed - first < count; seed++) {
    alarm(TIME_LIMIT_S);
    run_program(seed);
    alarm(0);
    trace_end_program();
  }
  trace_flush();
  stop_pool();
  NEED(chdir(".."));
  NEED(rmdir(folder));
  return 0;
}
