/* Takes one sample of a program: to its end, or as a server under a load. A function that returns
 * `char *` gives NULL, or what went wrong. */
#include "comparison.h"

#include "cli.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>

enum { STARTING_LIMIT_S = 60, STOPPING_LIMIT_S = 2 };

static const double LOOK_INTERVAL_S = 0.02;

static void set_number(json_t *sample, const char *field, uint64_t value) {
  json_object_set_new(sample, field, json_integer((json_int_t)value));
}

static uint64_t growth(int64_t before, int64_t after) {
  return after > before ? (uint64_t)(after - before) : 0;
}

static void record_usage(json_t *sample, uint64_t wall_ns, struct usage before,
                         struct usage after) {
  set_number(sample, "wall_ns", wall_ns);
  set_number(sample, "cpu_ns", growth(before.cpu_ns, after.cpu_ns));
  set_number(sample, "context_switches", growth(before.context_switches, after.context_switches));
  set_number(sample, "peak_bytes", (uint64_t)after.peak_bytes);
}

static int64_t to_ns(struct timeval time) {
  return time.tv_sec * 1000000000LL + time.tv_usec * 1000LL;
}

static struct usage to_usage(const struct rusage *used) {
  return (struct usage){
      .cpu_ns = to_ns(used->ru_utime) + to_ns(used->ru_stime),
      .context_switches = used->ru_nvcsw + used->ru_nivcsw,
      .peak_bytes = used->ru_maxrss * 1024LL,
  };
}

static char *run_shell(const struct comparison *comparison, const char *title, const char *command,
                       uint64_t *wall_ns) {
  struct child shell = {.argv = (const char *[]){"/bin/sh", "-c", command, NULL},
                        .drop_output = true};
  child_run(&shell, comparison->limit_s);
  *wall_ns = shell.wall_ns;
  char *fault = shell.failure ? format_text("the %s command %s", title, shell.failure) : NULL;
  child_free(&shell);
  return fault;
}

static char *run_hook(const struct comparison *comparison, enum hook hook) {
  static const char *const options[HOOK_COUNT] = {"--prepare", "--before", "--after"};
  const char *command = comparison->hooks[hook];
  return command ? run_shell(comparison, options[hook], command, &(uint64_t){0}) : NULL;
}

static char *run_to_end(const struct comparison *comparison, struct child *program,
                        json_t *sample) {
  char *fault = run_hook(comparison, HOOK_BEFORE);
  if (fault)
    return fault;
  child_run(program, comparison->limit_s);
  record_usage(sample, program->wall_ns, (struct usage){0}, to_usage(&program->usage));
  return program->failure ? format_text("the program %s", program->failure) : NULL;
}

static char *await_listening(const struct comparison *comparison, struct child *server) {
  double limit_s = fmin(comparison->limit_s, STARTING_LIMIT_S);
  for (bool listens = false; !listens;) {
    struct listeners listeners = group_listeners(server->pid, comparison->port);
    listens = listeners.count > 0 || (listeners.has_other && !comparison->target.path);
    /* The wait after the last look lets it open its other sockets and settle. */
    if (child_wait(server, LOOK_INTERVAL_S))
      return format_text("the server ended before the load began");
    if (listens || (double)server->wall_ns <= limit_s * 1e9)
      continue;
    return comparison->port ? format_text("the server was not listening on port %u after %g s",
                                          comparison->port, limit_s)
                            : format_text("the server was not listening after %g s", limit_s);
  }
  return NULL;
}

static char *apply_command(const struct comparison *comparison, pid_t server, json_t *sample) {
  uint64_t wall_ns = 0;
  struct usage before = group_usage(server);
  char *fault = run_shell(comparison, "load", comparison->load, &wall_ns);
  record_usage(sample, wall_ns, before, group_usage(server));
  return fault;
}

static void record_latencies(json_t *sample, const struct histogram *latencies) {
  set_number(sample, "p50_ns", histogram_quantile(latencies, 500));
  set_number(sample, "p99_ns", histogram_quantile(latencies, 990));
  set_number(sample, "p999_ns", histogram_quantile(latencies, 999));
  set_number(sample, "max_ns", latencies->max_ns);
  json_t *buckets = json_array();
  for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
    if (latencies->counts[i])
      json_array_append_new(buckets, json_pack("[II]", (json_int_t)histogram_upper_ns(i),
                                               (json_int_t)latencies->counts[i]));
  json_object_set_new(sample, "histogram", buckets);
}

static int64_t own_cpu_ns(void) {
  struct rusage used;
  getrusage(RUSAGE_SELF, &used);
  return to_usage(&used).cpu_ns;
}

static char *measure_requests(const struct comparison *comparison, struct http_client *client,
                              pid_t server, json_t *sample) {
  static struct http_tally tally;
  char *fault = comparison->warm_up_s > 0 ? http_run(client, comparison->warm_up_s, &tally) : NULL;
  if (fault)
    return fault;
  struct usage before = group_usage(server);
  int64_t client_ns = own_cpu_ns();
  if ((fault = http_run(client, comparison->seconds, &tally)))
    return fault;
  uint64_t client_cpu_ns = growth(client_ns, own_cpu_ns());
  set_number(sample, "operations", tally.replies);
  record_usage(sample, tally.wall_ns, before, group_usage(server));
  set_number(sample, "client_cpu_ns", client_cpu_ns);
  set_number(sample, "retries", tally.retries);
  if (comparison->plan.rate > 0) {
    set_number(sample, "offered", tally.replies + tally.unsent);
    set_number(sample, "unsent", tally.unsent);
  }
  record_latencies(sample, &tally.latencies);
  return NULL;
}

/* The address is one of the server's own, so no other program gets the load. */
static char *apply_requests(const struct comparison *comparison, pid_t server, json_t *sample) {
  struct listeners listeners = group_listeners(server, comparison->port);
  if (listeners.count == 0)
    return format_text("the server stopped listening before the load began");
  struct endpoint endpoint;
  char *fault = http_choose_endpoint(&comparison->target, &listeners, &endpoint);
  if (fault)
    return fault;
  struct http_client *client =
      http_open(&endpoint, http_format_request(&comparison->target, &endpoint), comparison->plan);
  fault = measure_requests(comparison, client, server, sample);
  http_close(client);
  return fault;
}

static char *apply_load(const struct comparison *comparison, struct child *server, json_t *sample) {
  char *fault =
      (comparison->load ? apply_command : apply_requests)(comparison, server->pid, sample);
  /* A server that is just dying has closed its sockets, but cannot be waited for yet. */
  if (!child_wait(server, LOOK_INTERVAL_S))
    return fault;
  free(fault);
  return format_text("the server ended under the load");
}

static char *run_under_load(const struct comparison *comparison, struct child *server,
                            json_t *sample) {
  child_start(server);
  char *fault = await_listening(comparison, server);
  if (!fault)
    fault = run_hook(comparison, HOOK_BEFORE);
  if (!fault)
    fault = apply_load(comparison, server, sample);
  bool ended = child_wait(server, 0);
  kill(-server->pid, SIGTERM);
  kill(-server->pid, SIGCONT); /* a stopped process acts on no other signal but SIGKILL */
  child_wait(server, STOPPING_LIMIT_S);
  child_finish(server);
  if (!fault || (!ended && !server->errors[0]))
    return fault;
  char *fuller =
      ended ? format_text("%s: it %s", fault,
                          server->failure ? server->failure : "exited with status 0")
            : format_text("%s\nThe server's standard error ends with:\n%s", fault, server->errors);
  free(fault);
  return fuller;
}

char *run_program(const struct comparison *comparison, struct child *program, json_t *sample) {
  bool is_server = comparison->load || comparison->target.path;
  char *fault = run_hook(comparison, HOOK_PREPARE);
  if (!fault)
    fault = (is_server ? run_under_load : run_to_end)(comparison, program, sample);
  return fault ? fault : run_hook(comparison, HOOK_AFTER);
}
