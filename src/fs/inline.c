/*
 * What every call on the loop's thread goes through: the turn's budget, the sandbox, and the
 * mount's record.
 *
 * An inline call gives what the blocking one would have, with no side effect that it would not have
 * had. In any doubt the answer is -EAGAIN, and a worker makes the real call.
 *
 * Some waits cannot be foreseen, as when a virus scanner holds an open. So each call is timed.
 * After a slow one, workers make that kind of call on that mount: for a while in any case, and then
 * until one of them has not slept in it.
 */
#include "state.h"

/* A turn may copy 4 MiB or make 256 calls. Either takes about a millisecond. */
enum { TURN_BUDGET = 4 << 20, CALL_COST = TURN_BUDGET / 256 };
enum { SLOW_NS = 10 * NS_PER_MS, BAN_PER_STALL = 20 };
#define LONGEST_BAN_NS (60ULL * NS_PER_S)

/* A loop that does little but these calls, more of them than a turn may make, keeps workers awake.
 * The trip to them is then cheaper than the evidence. After two such turns, they get all calls. */
enum { FLOOD_TURNS = 2, FLOOD_PAUSE_NS = 50 * NS_PER_MS };

static bool has_budget(gyre_loop *loop) {
  struct turn_budget *budget = &loop->fs.budget;
  if (budget->turn != loop->counters.turns) {
    bool was_flooded = budget->spent >= TURN_BUDGET &&
                       2 * budget->in_calls_ns > budget->last_ns - budget->first_ns;
    loop->fs.floods = was_flooded ? loop->fs.floods + 1 : 0;
    if (loop->fs.floods == FLOOD_TURNS)
      loop->fs.resume_ns = budget->last_ns + FLOOD_PAUSE_NS;
    *budget = (struct turn_budget){.turn = loop->counters.turns};
  }
  return budget->spent < TURN_BUDGET;
}

static void spend(gyre_loop *loop, size_t bytes) {
  loop->fs.budget.spent += bytes > CALL_COST ? bytes : CALL_COST;
}

bool fs_reserve_copy(gyre_loop *loop, size_t length) {
  if (length > COPY_MAX_BYTES)
    return true; /* the ring declines it */
  if (!has_budget(loop))
    return false;
  loop->fs.budget.spent += length;
  return true;
}

bool not_inline(gyre_loop *loop, enum reason reason) {
  loop->fs.refusal = reason;
  return false;
}

bool attempt_begin(struct attempt *attempt, gyre_loop *loop, enum inline_call call) {
  static const enum feature needs[] = {
      [CALL_STAT] = FEATURE_CACHED_PATHS, [CALL_ACCESS] = FEATURE_CACHED_PATHS,
      [CALL_OPEN] = FEATURE_CACHED_PATHS, [CALL_READ] = FEATURE_CACHED_READS,
      [CALL_CLOSE] = FEATURE_FILE_FACTS,
  };
  if (!loop->fs.tries_inline)
    return not_inline(loop, REASON_SETTING_OFF);
  if (!has_budget(loop) || real_time_of(loop, loop->time.now_ns) < loop->fs.resume_ns)
    return not_inline(loop, REASON_TURN_BUDGET);
  loop->fs.refusal = REASON_NOT_CACHED; /* unless a step says otherwise */
  *attempt = (struct attempt){loop, call, real_clock_ns()};
  return sandbox_allows(needs[call], attempt->start_ns) || not_inline(loop, REASON_SANDBOX);
}

bool attempt_admits(struct attempt *attempt, uint64_t mount) {
  uint64_t key = call_key(mount, attempt->call);
  if (!fact_holds(key, FACT_SUSPECT, attempt->start_ns)) {
    attempt->mount = mount;
    return true;
  }
  if (!fact_holds(key, FACT_BANNED, attempt->start_ns))
    attempt_asks_for_quick_call(attempt, mount, 0);
  return not_inline(attempt->loop, REASON_STALL_BACKOFF);
}

void attempt_asks_for_quick_call(const struct attempt *attempt, uint64_t mount, uint64_t file) {
  struct survey *survey = ask_survey(&attempt->loop->fs, SURVEY_SLEEP);
  survey->call = attempt->call;
  survey->mount = mount;
  survey->file = file;
  not_inline(attempt->loop, REASON_UNPROVEN);
}

ssize_t attempt_end(const struct attempt *attempt, ssize_t result) {
  spend(attempt->loop, attempt->call == CALL_READ && result > 0 ? (size_t)result : 0);
  uint64_t now_ns = attempt->mount ? real_clock_ns() : attempt->start_ns;
  struct turn_budget *budget = &attempt->loop->fs.budget;
  if (!budget->first_ns)
    budget->first_ns = attempt->start_ns;
  budget->last_ns = now_ns;
  budget->in_calls_ns += now_ns - attempt->start_ns;
  if (UNLIKELY(now_ns - attempt->start_ns > SLOW_NS)) {
    uint64_t key = call_key(attempt->mount, attempt->call);
    uint64_t ban_ns = (now_ns - attempt->start_ns) * BAN_PER_STALL;
    fact_note(key, FACT_BANNED, now_ns + (ban_ns < LONGEST_BAN_NS ? ban_ns : LONGEST_BAN_NS));
    fact_note(key, FACT_SUSPECT, now_ns + LONG_TRUST_NS);
    mount_forget(attempt->mount); /* a remount may have switched atime on */
  }
  return result;
}
