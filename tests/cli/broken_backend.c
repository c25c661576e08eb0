/* The example backend with one flaw for gyre check to find, chosen by a setting: `broken.stale=1`.
 */
#define gyre_backend_plugin poll_backend
#include "../../examples/poll_backend/poll.c" /* NOLINT(bugprone-suspicious-include) */
#undef gyre_backend_plugin

static bool has_flaw(const struct state *state, const char *setting) {
  return state->host->setting(state->host, setting, 0);
}

static int broken_wait(gyre_backend *backend, int64_t timeout_ns, const sigset_t *mask) {
  struct state *state = (struct state *)backend;
  if (has_flaw(state, "broken.error"))
    return -EIO;
  if (has_flaw(state, "broken.crash"))
    raise(SIGSEGV);
  if (has_flaw(state, "broken.stale")) /* as if each fd had once been readable, hint or no hint */
    for (size_t i = 0; i < state->count; i++)
      state->host->ready(state->host, state->watches[i].fd, GYRE_IN);
  return poll_wait(backend, has_flaw(state, "broken.hang") ? -1 : timeout_ns, mask);
}

GYRE_API extern const gyre_backend_type gyre_backend_plugin;
const gyre_backend_type gyre_backend_plugin = {
    GYRE_BACKEND_VERSION, "broken", poll_open, poll_close, poll_watch, broken_wait,
};
