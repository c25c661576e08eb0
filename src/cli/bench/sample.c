/* Runs a workload's rounds. Each sample is a new process, started through `measure`. */
#include "catalog.h"

#include "cli.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

enum { WORDS_MAX = 32, EXIT_SKIPPED = 77, GRACE_S = 120 };

static const double COUNTING_S = 0.03;

struct command {
  char *words[WORDS_MAX + 1];
  size_t count;
};

static void add_word(struct command *command, const char *word) {
  command->words[command->count++] = format_text("%s", word);
}

static void add_helper(struct command *command, const char *name) {
  char *built = format_text("benchmarks/%s", name);
  char *path = find_helper(name, built);
  free(built);
  if (!path)
    exit(EXIT_FAILURE);
  command->words[command->count++] = path;
}

static struct command make_command(const struct bench *bench, const struct workload *workload,
                                   const json_t *entry, const struct subject *subject,
                                   double seconds) {
  struct command command = {0};
  add_helper(&command, "measure");
  if (workload->flags & NODE)
    add_word(&command, bench->node);
  add_helper(&command, workload->flags & NODE ? "node.js" : subject->program);
  char *arguments = format_text("%s --seconds %g --dir", text_at(entry, "arguments"), seconds);
  for (char *rest = arguments; rest;)
    add_word(&command, strsep(&rest, " "));
  free(arguments);
  add_word(&command, bench->dir);
  if (bench->trial.without_ring)
    add_word(&command, "--epoll-client");
  return command;
}

static void free_command(struct command *command) {
  for (size_t i = 0; i < command->count; i++)
    free(command->words[i]);
}

static double seconds_for(const struct bench *bench, const struct workload *workload) {
  return bench->seconds * (workload->flags & LONG ? 3 : 1);
}

void print_commands(const struct bench *bench, const struct workload *workload,
                    const json_t *entry) {
  for (size_t i = 0; i < bench->trial.subject_count; i++) {
    const struct subject *subject = &bench->trial.subjects[i];
    if (!(subject->kind & workload->subjects))
      continue;
    const char *shared = getenv("GYRE_OPTIONS");
    char *settings =
        format_text("%s%s%s", shared ? shared : "", shared && subject->settings ? "," : "",
                    subject->settings ? subject->settings : "");
    printf("# %s on %s\nenv", text_at(entry, "name"), subject->name);
    print_shell_word(" LD_PRELOAD=", subject->library);
    print_shell_word(" GYRE_BACKEND=", backend_argument(subject));
    print_shell_word(" GYRE_OPTIONS=", subject->backend && settings[0] ? settings : NULL);
    struct command command =
        make_command(bench, workload, entry, subject, seconds_for(bench, workload));
    for (size_t j = 0; j < command.count; j++)
      print_shell_word(" ", command.words[j]);
    putchar('\n');
    free_command(&command);
    free(settings);
  }
}

/* The loader lists a program's libraries, as it does for ldd. */
void examine_node(struct bench *bench) {
  struct child child = {
      .argv = (const char *[]){"env", "LD_TRACE_LOADED_OBJECTS=1", bench->node, "--version", NULL}};
  child_run(&child, GRACE_S);
  if (child.failure)
    bench->without_node = format_text("%s cannot be run", bench->node);
  else
    bench->node_has_own_libuv = !strstr(child.output, "libuv.so.1");
  child_free(&child);
}

/* A child tries it, as a sandbox may kill whoever does. */
void examine_ring(struct bench *bench) {
  struct command command = {0};
  add_helper(&command, "bench-liburing");
  add_word(&command, "probe");
  struct child child = {.argv = (const char *const *)command.words};
  child_run(&child, GRACE_S);
  if (child.failure)
    bench->trial.without_ring = format_text("no ring can be made: the probe %s", child.failure);
  child_free(&child);
  free_command(&command);
}

/* Versions go into the results, and the other values, which are JSON, into the sample. Returns the
 * backend that was named. */
static const char *parse_output(char *output, json_t *sample, json_t *versions) {
  static const char version[] = "version.";
  const char *backend = "nothing";
  for (char *value; (value = strsep(&output, "\n"));) {
    const char *name = strsep(&value, "=");
    if (value && strcmp(name, "backend") == 0)
      backend = value;
    else if (value && strncmp(name, version, strlen(version)) == 0)
      json_object_set_new(versions, name + strlen(version), json_text(value));
    else if (value)
      json_object_set_new(sample, name, json_loads(value, JSON_DECODE_ANY, NULL));
  }
  return backend;
}

static char *check_run(const struct child *child, const char *backend, const json_t *sample) {
  const struct subject *subject = child->subject;
  char *fault = child->report ? check_report(child) : NULL;
  if (child->failure) {
    free(fault);
    return format_text("%s", child->failure);
  }
  if (!child->report && strcmp(backend, subject->backend ? subject->backend : subject->name) != 0)
    return format_text("ran on %s instead", backend);
  if (!fault && json_integer_value(json_object_get(sample, "operations")) <= 0)
    return format_text("finished no operation");
  return fault;
}

/* Returns the sample, or an object with only "skipped" or "error". */
static json_t *take_sample(const struct bench *bench, const struct workload *workload,
                           const json_t *entry, const struct subject *subject,
                           bool count_syscalls) {
  double seconds = fmin(seconds_for(bench, workload), count_syscalls ? COUNTING_S : INFINITY);
  struct command command = make_command(bench, workload, entry, subject, seconds);
  if (count_syscalls) {
    add_word(&command, "--count-syscalls");
    /* These would take seconds, and change no count. */
    add_word(&command, "--timers=50000");
    add_word(&command, "--warm-up-count=0");
  }
  /* Only Node.js needs the report, which would add to the cost of making a loop. */
  char *report = workload->flags & NODE ? format_text("%s/report", bench->dir) : NULL;
  struct child child = {
      .argv = (const char *const *)command.words, .subject = subject, .report = report};
  child_run(&child, 2 * seconds + GRACE_S); /* an open loop can take twice its time */
  json_t *sample = json_object();
  const char *backend =
      parse_output(child.output, sample, json_object_get(bench->trial.results, "versions"));
  char *fault = check_run(&child, backend, sample);
  if (fault) {
    bool skipped = WIFEXITED(child.status) && WEXITSTATUS(child.status) == EXIT_SKIPPED;
    json_object_clear(sample);
    json_object_set_new(sample, skipped ? "skipped" : "error",
                        json_text(skipped ? child.errors : fault));
  }
  free(fault);
  child_free(&child);
  free(report);
  free_command(&command);
  return sample;
}

/* A subject's name may be a path that is not UTF-8. */
static json_t *find_series_of(const json_t *entry, const struct subject *subject) {
  json_t *name = json_text(subject->name);
  json_t *series = find_series(entry, json_string_value(name));
  json_decref(name);
  return series;
}

static void add_sample(struct bench *bench, const struct workload *workload, json_t *entry,
                       const struct subject *subject) {
  json_t *series = find_series_of(entry, subject);
  if (json_object_get(entry, "skipped") || json_object_get(series, "error"))
    return;
  json_t *sample = take_sample(bench, workload, entry, subject, false);
  if (json_object_get(sample, "skipped")) {
    json_object_update(entry, sample);
  } else if (json_object_get(sample, "error")) {
    json_object_update(series, sample);
    bench->failures++;
    complain(0, "%s on %s %s", text_at(entry, "name"), subject->name, text_at(sample, "error"));
  } else {
    json_array_append(json_object_get(series, "samples"), sample);
  }
  json_decref(sample);
}

static void store_syscalls(json_t *series, const json_t *sample) {
  double operations = json_number_value(json_object_get(sample, "operations"));
  json_t *by_kind = json_object();
  const char *name;
  json_t *count;
  json_object_foreach(json_object_get(sample, "syscalls_by_kind"), name, count) {
    json_object_set_new(by_kind, name, json_real(json_number_value(count) / operations));
  }
  double total = json_number_value(json_object_get(sample, "syscalls"));
  json_object_set_new(series, "syscalls_per_operation", json_real(total / operations));
  json_object_set_new(series, "syscalls", by_kind);
}

/* Tracing slows a program many times over, so this pass gives no other figure, and a server could
 * not keep up with a rate. */
static void add_syscalls(struct bench *bench, const struct workload *workload, const json_t *entry,
                         const struct subject *subject) {
  json_t *series = find_series_of(entry, subject);
  if (bench->no_syscalls || parameter_of(entry, RATE) > 0 || json_object_get(entry, "skipped") ||
      json_object_get(series, "error"))
    return;
  json_t *sample = take_sample(bench, workload, entry, subject, true);
  if (json_object_get(sample, "syscalls"))
    store_syscalls(series, sample);
  else
    add_note(bench->trial.results,
             format_text("The syscalls of %s on %s were not counted: %s%s", text_at(entry, "name"),
                         subject->name, text_at(sample, "skipped"), text_at(sample, "error")));
  bench->no_syscalls = json_object_get(sample, "skipped"); /* ptrace is not allowed here */
  json_decref(sample);
}

void run_entries(struct bench *bench, const struct workload *workload, const json_t *entries,
                 const char *progress) {
  const struct trial *trial = &bench->trial;
  const struct subject *subjects[SUBJECTS_MAX];
  size_t count = 0;
  for (size_t i = 0; i < trial->subject_count; i++)
    if (trial->subjects[i].kind & workload->subjects)
      subjects[count++] = &trial->subjects[i];
  size_t index;
  json_t *entry;
  json_array_foreach(entries, index, entry) {
    for (size_t i = 0; i < count; i++)
      add_series(entry, subjects[i]);
    if (count == 0)
      json_object_set_new(entry, "skipped", json_string("it fits none of the chosen subjects"));
  }
  for (unsigned round = 0; round < trial->rounds; round++) {
    show_progress(trial, progress, round);
    json_array_foreach(entries, index, entry) {
      for (size_t turn = 0; turn < count; turn++)
        add_sample(bench, workload, entry, subjects[turn_order(round, turn, count)]);
    }
  }
  json_array_foreach(entries, index, entry) {
    for (size_t i = 0; i < count; i++)
      add_syscalls(bench, workload, entry, subjects[i]);
  }
}
