/* gyre bench: runs the workloads on libuv, on both backends, and on other loops. */
#include "catalog.h"

#include "cli.h"

#include <stdlib.h>
#include <string.h>

enum { QUICK_ROUNDS = 6, FULL_ROUNDS = 9 };
static const double QUICK_S = 0.07, FULL_S = 0.15;

struct request {
  bool full, list, commands, help;
  const char *show;
  char **names;
};

static int print_help(void) {
  printf("Usage: gyre bench [OPTIONS] [WORKLOAD...]\n"
         "Compares libuv with Gyre on epoll and on io_uring. A WORKLOAD is a name or a pattern.\n"
         "Without any, it runs a quick set, which takes about a minute.\n\n"
         "  --full                every workload, for longer: about fifteen minutes\n"
         "  --list                list the workloads\n"
         "  --seconds S           the length of one sample\n"
         "  --dir FOLDER          where file workloads run (default: /var/tmp)\n"
         "  --node PATH           the Node.js to measure (default: node)\n"
         "  --no-syscalls         leave out the pass that counts syscalls\n"
         "  --commands            print the command of each sample instead of running it\n"
         "  --show FILE           print or draw stored results instead of measuring\n"
         "%s",
         trial_help);
  return EXIT_SUCCESS;
}

static int parse_options(int argc, char **argv, struct bench *bench, struct request *request) {
  static const struct option options[] = {
      {"full", no_argument, NULL, 'f'},
      {"list", no_argument, NULL, 'l'},
      {"seconds", required_argument, NULL, 's'},
      {"dir", required_argument, NULL, 'd'},
      {"node", required_argument, NULL, 'n'},
      {"no-syscalls", no_argument, NULL, 'y'},
      {"commands", no_argument, NULL, 'c'},
      {"show", required_argument, NULL, 'w'},
      TRIAL_OPTIONS,
      {NULL, 0, NULL, 0},
  };
  int status = 0;
  for (int letter; !status && (letter = next_option(argc, argv, options, false)) != -1;) {
    request->full |= letter == 'f';
    request->list |= letter == 'l';
    request->commands |= letter == 'c';
    request->help |= letter == 'h';
    bench->no_syscalls |= letter == 'y';
    if (letter == 's')
      status = parse_number("--seconds", 0.001, 600, &bench->seconds);
    else if (letter == 'd')
      bench->dir = optarg;
    else if (letter == 'n')
      bench->node = optarg;
    else if (letter == 'w')
      request->show = optarg;
    else if (!strchr("flchy", letter))
      status = trial_option(&bench->trial, letter);
  }
  request->names = argv + optind;
  return status;
}

static int list_workloads(void) {
  for (const struct workload *each = catalog; each->name; each++)
    printf("%-15s %s%s\n", each->name, each->description, each->flags & QUICK ? " (quick)" : "");
  return EXIT_SUCCESS;
}

static json_t *describe(const struct workload *workload) {
  json_t *figures = json_array();
  for (size_t i = 0; i < TARGETS_MAX && workload->targets[i].metric; i++)
    add_target(figures, &workload->targets[i]);
  return json_pack("{ss ss ss ss* so s[]}", "name", workload->name, "description",
                   workload->description, "arguments", workload->arguments, "beside",
                   workload->beside, "figures", figures, "series");
}

static bool is_chosen(const struct request *request, const char *name, bool quick) {
  for (char **list = request->names; *list; list++)
    if (list_matches(*list, name))
      return true;
  return !request->names[0] && (request->full || quick);
}

static int check_names(const struct request *request, const json_t *workloads) {
  for (char **list = request->names; *list; list++) {
    char *unknown = find_unmatched(*list, workloads);
    if (unknown) {
      complain(0, "no workload matches \"%s\"; `gyre bench --list` names them", unknown);
      free(unknown);
      return EXIT_USAGE;
    }
  }
  return json_array_size(workloads) ? 0 : complain(EXIT_USAGE, "no workload was chosen");
}

static int show_stored(struct trial *trial, const struct request *request) {
  if (is_same_file(request->show, trial->json))
    return complain(EXIT_USAGE, "--show and --json name the same file");
  trial->results = results_load(request->show);
  if (!trial->results)
    return EXIT_FAILURE;
  json_t *workloads = json_object_get(trial->results, "workloads");
  for (size_t i = json_array_size(workloads); i-- > 0;)
    if (!is_chosen(request, text_at(json_array_get(workloads, i), "name"), true))
      json_array_remove(workloads, i);
  return trial_end(trial, check_names(request, workloads));
}

/* A Node.js that was named must work. One that was merely looked for may be missing. */
static int find_node(struct bench *bench) {
  bool named = bench->node;
  if (!named)
    bench->node = "node";
  examine_node(bench);
  return named && bench->without_node ? complain(EXIT_USAGE, "%s", bench->without_node) : 0;
}

static int prepare(struct bench *bench, const struct request *request) {
  struct trial *trial = &bench->trial;
  bool quick = !request->full && !request->names[0];
  if (!trial->rounds)
    trial->rounds = quick ? QUICK_ROUNDS : FULL_ROUNDS;
  if (bench->seconds == 0)
    bench->seconds = quick ? QUICK_S : FULL_S;
  examine_ring(bench);
  int status = trial_begin(trial, "bench", ~0U);
  if (status)
    return status;
  json_t *method = json_object_get(trial->results, "method");
  json_object_set_new(method, "seconds", json_real(bench->seconds));
  json_object_set_new(method, "client", json_string(trial->without_ring ? "epoll" : "io_uring"));
  json_t *workloads = json_object_get(trial->results, "workloads");
  bool uses_node = false;
  for (const struct workload *each = catalog; each->name; each++)
    if (is_chosen(request, each->name, each->flags & QUICK)) {
      json_array_append_new(workloads, describe(each));
      uses_node |= (each->flags & NODE) != 0;
    }
  status = check_names(request, workloads);
  if (!status)
    status = find_node(bench);
  if (uses_node && bench->node_has_own_libuv)
    add_note(trial->results,
             format_text("For Node.js, libuv is the one that %s has built in.", bench->node));
  if (!status && !request->commands && !(bench->dir = make_scratch(bench->dir)))
    status = EXIT_USAGE;
  return status;
}

static void skip_for_want_of_node(const struct bench *bench, json_t *entry) {
  char *reason = format_text("%s; name a Node.js with --node", bench->without_node);
  json_object_set_new(entry, "skipped", json_text(reason));
  free(reason);
}

/* The run under way, and how many of its workloads have been started. */
static const struct trial *unfinished;
static size_t started;

/* An interrupted run stores nothing, so that it cannot replace the results of a whole one. */
static void print_finished_part(void) {
  if (!unfinished || started < 2)
    return;
  json_t *workloads = json_object_get(unfinished->results, "workloads");
  add_note(unfinished->results, format_text("The run was cut short after %zu of %zu workloads.",
                                            started - 1, json_array_size(workloads)));
  while (json_array_size(workloads) >= started)
    json_array_remove(workloads, started - 1);
  print_report(unfinished->results, unfinished->markdown);
}

static void run_chosen(struct bench *bench, bool only_print) {
  const json_t *workloads = json_object_get(bench->trial.results, "workloads");
  unfinished = only_print ? NULL : &bench->trial;
  atexit(print_finished_part);
  for (const struct workload *each = catalog; each->name; each++) {
    json_t *entry = find_named(workloads, each->name);
    if (!entry)
      continue;
    char *progress = format_text("[%zu/%zu] %s", ++started, json_array_size(workloads), each->name);
    if (only_print)
      print_commands(bench, each);
    else if (each->flags & NODE && bench->without_node)
      skip_for_want_of_node(bench, entry);
    else
      run_workload(bench, each, entry, progress);
    free(progress);
  }
  unfinished = NULL;
}

int command_bench(int argc, char **argv) {
  struct bench bench = {.dir = "/var/tmp", .trial.libuv = REFERENCE_LIBUV};
  struct request request = {0};
  int status = parse_options(argc, argv, &bench, &request);
  if (status)
    return status;
  if (request.help)
    return print_help();
  if (request.list)
    return list_workloads();
  if (request.show)
    return show_stored(&bench.trial, &request);
  status = prepare(&bench, &request);
  if (!status)
    run_chosen(&bench, request.commands);
  free(bench.without_node);
  if (request.commands) {
    trial_free(&bench.trial);
    return status;
  }
  status = trial_end(&bench.trial, status);
  return status == 0 && bench.failures > 0 ? EXIT_FAILURE : status;
}
