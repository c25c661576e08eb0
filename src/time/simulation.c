/* The virtual clock, the thread that owns it, and the generators. */
#include "state.h"

#include <stdlib.h>
#include <string.h>

/* The same in every run. It is not 0, which many programs take for "never". */
#define ORIGIN_NS (60ULL * NS_PER_S)
enum { STALL_DEFAULT_US = 20000, STALL_ONE_IN = 4, STALL_SCALES = 4, DURATION_BITS = 18 };

/*
 * Reading the clock does not move it, because a runtime's garbage collector reads it a different
 * number of times in each run. But a callback may wait for it to move. So it does move for a caller
 * that is plainly doing that, by spinning or by taking naps.
 */
enum { SPIN_READINGS = 50000, SPIN_STEP_NS = NS_PER_MS };
enum { NAP_NS = 500 * NS_PER_US, NAPS = 20, NAPPING_NS = NS_PER_S, NAPPING_CPU_SHARE = 20 };

struct simulation simulation;

static _Atomic enum clock_mode { CLOCK_UNDECIDED, CLOCK_REAL, CLOCK_SIMULATED } clock_mode;

/* The other threads' clock runs at the real speed, but from the same origin: they may subtract a
 * starting time that the simulated thread has read. */
static _Atomic uint64_t others_offset_ns;

static _Thread_local char this_thread;
static _Atomic(const char *) owner; /* the simulated thread's `this_thread` */
/* Its loops. One more if the environment asked for it, as it then outlives them. */
static atomic_uint users;

static struct readings { /* the simulated thread's, since the clock last moved */
  unsigned count, naps;
  uint64_t last_ns, first_nap_ns, first_nap_cpu_ns;
} readings;

bool is_simulated_thread(void) {
  return atomic_load_explicit(&owner, memory_order_relaxed) == &this_thread;
}

static const char *const injection_settings[INJECTED_ERRORS] = {
    [INJECT_ECONNRESET] = "inject_econnreset",
    [INJECT_ECONNREFUSED] = "inject_econnrefused",
    [INJECT_ENOSPC] = "inject_enospc",
    [INJECT_EMFILE] = "inject_emfile",
};

static int64_t percent_to_inject(const struct settings *settings, size_t error) {
  return settings_get(settings, injection_settings[error], settings_get(settings, "inject", 0));
}

/* False if another thread has it. */
static bool claim(const struct settings *settings) {
  if (is_simulated_thread())
    return true;
  if (atomic_exchange(&clock_mode, CLOCK_SIMULATED) == CLOCK_SIMULATED)
    return false;
  uint64_t seed = (uint64_t)settings_get(settings, "seed", 0);
  uint64_t *const generators[] = {&simulation.jobs, &simulation.turns, &simulation.order,
                                  &simulation.lengths, &simulation.errors};
  for (size_t i = 0; i < COUNT_OF(generators); i++)
    *generators[i] = draw(&seed, UINT64_MAX);
  simulation.job_stalls = simulation.turn_stalls = 0;
  simulation.stall_max_ns =
      (uint64_t)settings_get(settings, "shuffle_stall_us", STALL_DEFAULT_US) * NS_PER_US;
  for (size_t i = 0; i < INJECTED_ERRORS; i++)
    simulation.inject_percent[i] = (uint8_t)percent_to_inject(settings, i);
  simulation.now_ns = ORIGIN_NS;
  readings = (struct readings){0};
  owner = &this_thread;
  return true;
}

/* A program may read the clock before it makes a loop, and the clock must not then go back. */
__attribute__((noinline)) static void follow_environment(void) {
  struct settings settings = {0};
  enum clock_mode expected = CLOCK_UNDECIDED;
  bool is_virtual = settings_parse(&settings, secure_getenv("GYRE_OPTIONS")) == 0 &&
                    settings_get(&settings, "virtual_time", 0);
  if (!is_virtual) {
    atomic_compare_exchange_strong(&clock_mode, &expected, CLOCK_REAL);
    return;
  }
  atomic_compare_exchange_strong(&others_offset_ns, &(uint64_t){0}, ORIGIN_NS - real_clock_ns());
  if (claim(&settings))
    users++;
}

static int refuse_injection(const struct settings *settings) {
  for (size_t i = 0; i < INJECTED_ERRORS; i++)
    if (percent_to_inject(settings, i) > 0)
      return fail_with(-EINVAL, "errors are injected only with the setting virtual_time");
  return 0;
}

int simulation_join(gyre_loop *loop, const char *own_settings) {
  if (clock_mode == CLOCK_UNDECIDED)
    follow_environment();
  loop->time.offset_ns = others_offset_ns;
  if (!settings_get(&loop->settings, "virtual_time", 0))
    return refuse_injection(&loop->settings);
  struct settings own = {0};
  settings_parse(&own, own_settings);
  bool asks_itself = settings_get(&own, "virtual_time", 0);
  if (!claim(&loop->settings))
    return asks_itself ? fail_with(-EBUSY, "another thread of this process has virtual_time") : 0;
  users += asks_itself || users > 0 ? 1 : 2;
  loop->time.is_virtual = true;
  return 0;
}

void simulation_leave(gyre_loop *loop) {
  if (!loop->time.is_virtual)
    return;
  loop->time.is_virtual = false;
  if (--users == 0) {
    owner = NULL;
    clock_mode = CLOCK_REAL;
  }
}

/* Each of these lets the state of a cache or the speed of the machine change what happens. */
int64_t simulated_setting(const char *name, int64_t value) {
  static const char *const switched_off[] = {"fast",     "coalesce_writes", "multishot_recv",
                                             "hand_off", "cached_files",    "busy_poll_us",
                                             "sqpoll"};
  for (size_t i = 0; i < COUNT_OF(switched_off); i++)
    if (strcmp(name, switched_off[i]) == 0)
      return 0;
  return strcmp(name, "accepts_per_turn") == 0 ? 1 : value;
}

/* ---- The clock ---- */

void simulation_advance_to(uint64_t time_ns) {
  if (time_ns <= simulation.now_ns)
    return;
  simulation.now_ns = time_ns;
  readings = (struct readings){0};
}

static void count_nap(uint64_t real_ns) {
  uint64_t cpu_ns = clock_reading_ns(CLOCK_THREAD_CPUTIME_ID);
  if (readings.naps++ == 0) {
    readings.first_nap_ns = real_ns;
    readings.first_nap_cpu_ns = cpu_ns;
  }
  uint64_t elapsed_ns = real_ns - readings.first_nap_ns;
  if (readings.naps < NAPS || elapsed_ns < NAPPING_NS)
    return;
  readings.naps = 0;
  if (cpu_ns - readings.first_nap_cpu_ns < elapsed_ns / NAPPING_CPU_SHARE)
    simulation_advance_to(simulation.now_ns + elapsed_ns);
}

uint64_t read_virtual_clock(uint64_t real_ns) {
  if (readings.count > 0 && real_ns - readings.last_ns >= NAP_NS)
    count_nap(real_ns);
  readings.last_ns = real_ns;
  if (++readings.count == SPIN_READINGS)
    simulation_advance_to(simulation.now_ns + SPIN_STEP_NS);
  return simulation.now_ns;
}

uint64_t gyre_clock_ns(void) {
  if (UNLIKELY(atomic_load_explicit(&clock_mode, memory_order_relaxed) != CLOCK_REAL)) {
    if (clock_mode == CLOCK_UNDECIDED)
      follow_environment();
    if (is_simulated_thread())
      return read_virtual_clock(real_clock_ns());
    return real_clock_ns() + others_offset_ns;
  }
  return real_clock_ns();
}

/* The real sleep is kept, as the caller may be waiting for another thread or process. */
void gyre_sleep_ns(uint64_t duration_ns) {
  uint64_t end_ns = add_saturating(gyre_clock_ns(), duration_ns);
  struct timespec left = timespec_of(duration_ns < INT64_MAX ? (int64_t)duration_ns : INT64_MAX);
  TEMP_FAILURE_RETRY(nanosleep(&left, &left));
  if (is_simulated_thread())
    simulation_advance_to(end_ns);
}

void gyre_hold_clock(gyre_loop *loop) {
  loop->time.clock_holds++;
}

void gyre_unhold_clock(gyre_loop *loop) {
  loop->time.clock_holds--;
}

/* ---- Choices ---- */

uint64_t draw_duration_ns(uint64_t *generator, uint64_t *stalls, uint64_t stall_max_ns) {
  uint64_t step_ns = NS_PER_US + draw_any_scale(generator, DURATION_BITS);
  if (draw(generator, STALL_ONE_IN + *stalls) != 0 || stall_max_ns == 0)
    return step_ns;
  ++*stalls;
  uint64_t longest_ns = stall_max_ns >> draw(generator, STALL_SCALES);
  return step_ns + draw(generator, longest_ns + 1);
}

bool simulation_injects(enum injected_error error) {
  unsigned percent = simulation.inject_percent[error];
  return percent > 0 && draw(&simulation.errors, 100) < percent;
}
