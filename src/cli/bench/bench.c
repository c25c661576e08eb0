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
  json_t *planned; /* the "name" and "entries" of each chosen workload */
};

static int print_help(void) {
  printf("Usage: gyre bench [OPTIONS] [WORKLOAD...]\n"
         "Compares libuv with Gyre on epoll and on io_uring. A WORKLOAD is a name or a pattern.\n"
         "Without any, it runs a quick set, which takes about a minute.\n\n"
         "  --full                every workload, for longer: about fifteen minutes\n"
         "  --list                list the workloads\n"
         "  --seconds S           the length of one sample\n"
         "  --rate N,...          offer a server this many requests a second, and time each from\n"
         "                        when it was due\n"
         "  --curve               latency against throughput, at rates up to saturation\n"
         "  --connections N,...   run with each of these numbers of connections,\n"
         "  --size BYTES,...      message sizes, such as 64,4k,\n"
         "  --depth N,...         and operations in flight (for a server, on each connection)\n"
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
      {"connections", required_argument, NULL, '0' + CONNECTIONS},
      {"size", required_argument, NULL, '0' + SIZE},
      {"depth", required_argument, NULL, '0' + DEPTH},
      {"rate", required_argument, NULL, '0' + RATE},
      {"curve", no_argument, NULL, 'u'},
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
    bench->sweep.curve |= letter == 'u';
    if (letter >= '0' && letter < '0' + DIMENSIONS)
      status = parse_values(&bench->sweep, letter - '0', optarg);
    else if (letter == 's')
      status = parse_number("--seconds", 0.001, 600, &bench->seconds);
    else if (letter == 'd')
      bench->dir = optarg;
    else if (letter == 'n')
      bench->node = optarg;
    else if (letter == 'w')
      request->show = optarg;
    else if (!strchr("flchyu", letter))
      status = trial_option(&bench->trial, letter);
  }
  request->names = argv + optind;
  return status;
}

static int list_workloads(void) {
  for (const struct workload *each = catalog; each->name; each++) {
    printf("%-15s %s%s", each->name, each->description, each->flags & QUICK ? " (quick)" : "");
    const char *before = " [";
    for (enum dimension dimension = 0; dimension < DIMENSIONS; dimension++)
      if (has_dimension(each, dimension)) {
        printf("%s--%s", before, dimension_names[dimension]);
        before = " ";
      }
    puts(each->family ? "]" : "");
  }
  return EXIT_SUCCESS;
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

/* The first option that asks for a sweep and fits none of these workloads, or NULL. */
static const char *find_unused_option(const struct sweep *sweep, const json_t *chosen) {
  for (enum dimension dimension = 0; dimension < DIMENSIONS; dimension++) {
    bool fits = false;
    for (const struct workload *each = catalog; each->name; each++)
      fits |= find_named(chosen, each->name) && has_dimension(each, dimension);
    if (!fits && sweep->values[dimension].count > 0)
      return dimension_names[dimension];
    if (!fits && dimension == RATE && sweep->curve)
      return "curve";
  }
  return NULL;
}

/* A sweep's name chooses all its points. */
static int show_stored(struct bench *bench, const struct request *request) {
  struct trial *trial = &bench->trial;
  const char *unused = find_unused_option(&bench->sweep, NULL);
  if (unused)
    return complain(EXIT_USAGE, "--%s measures, so it cannot go with --show", unused);
  if (is_same_file(request->show, trial->json))
    return complain(EXIT_USAGE, "--show and --json name the same file");
  if (trial->wanted || trial->sweep_count > 0)
    complain(0, "--show has every stored subject, so --subjects and --sweep are not used");
  if (trial->svg && check_gnuplot() != 0)
    return EXIT_USAGE;
  trial->results = results_load(request->show);
  if (!trial->results)
    return EXIT_FAILURE;
  json_t *workloads = json_object_get(trial->results, "workloads");
  json_t *found = json_array();
  for (size_t i = json_array_size(workloads); i-- > 0;) {
    const json_t *workload = json_array_get(workloads, i);
    const char *name = text_at(workload, "name");
    const char *sweep = is_point(workload) ? text_at(workload, "point_of") : name;
    if (is_chosen(request, name, true) || is_chosen(request, sweep, true)) {
      json_array_append_new(found, json_pack("{ss}", "name", name));
      json_array_append_new(found, json_pack("{ss}", "name", sweep));
    } else {
      json_array_remove(workloads, i);
    }
  }
  int status = check_names(request, found);
  json_decref(found);
  return trial_end(trial, status);
}

static int check_sweep(const struct sweep *sweep, const struct request *request) {
  const char *unused = find_unused_option(sweep, request->planned);
  if (unused)
    return complain(EXIT_USAGE,
                    "--%s fits none of the chosen workloads; `gyre bench --list` shows what each "
                    "takes%s",
                    unused, strcmp(unused, "curve") == 0 ? ", and a curve needs --rate there" : "");
  if (sweep->curve && sweep->values[RATE].count > 0)
    return complain(EXIT_USAGE, "--curve finds its own rates: give it or --rate, not both");
  if (sweep->curve && request->commands)
    return complain(EXIT_USAGE, "--curve measures to find its rates: use --rate with --commands");
  return 0;
}

static int plan(const struct bench *bench, const struct request *request, bool *uses_node) {
  int status = 0;
  for (const struct workload *each = catalog; !status && each->name; each++)
    if (is_chosen(request, each->name, each->flags & QUICK)) {
      json_t *entries = json_array();
      status = add_entries(&bench->sweep, each, entries);
      json_array_append_new(request->planned,
                            json_pack("{ss so}", "name", each->name, "entries", entries));
      *uses_node |= (each->flags & NODE) != 0;
    }
  if (!status)
    status = check_names(request, request->planned);
  return status ? status : check_sweep(&bench->sweep, request);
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
  if (trial->csv[CSV_SYSCALLS] && bench->no_syscalls)
    return complain(EXIT_USAGE, "--csv-syscalls cannot go with --no-syscalls");
  bool quick = !request->full && !request->names[0];
  if (!trial->rounds)
    trial->rounds = quick ? QUICK_ROUNDS : FULL_ROUNDS;
  if (bench->seconds == 0)
    bench->seconds = quick ? QUICK_S : FULL_S;
  examine_ring(bench);
  /* A curve takes ten samples for one, and more lines than these would hide each other. */
  bool few_subjects = bench->sweep.curve && !trial->wanted;
  int status = trial_begin(trial, "bench", few_subjects ? ON_UV | ON_FAST : ~0U);
  if (status)
    return status;
  if (find_simulated(trial))
    return complain(EXIT_USAGE,
                    "%s has the setting virtual_time, which simulates the clock that workloads are "
                    "timed by; take it out of GYRE_OPTIONS, --set and --sweep",
                    find_simulated(trial)->name);
  json_t *method = json_object_get(trial->results, "method");
  json_object_set_new(method, "seconds", json_real(bench->seconds));
  json_object_set_new(method, "client", json_string(trial->without_ring ? "epoll" : "io_uring"));
  bool uses_node = false;
  status = plan(bench, request, &uses_node);
  if (!status)
    status = find_node(bench);
  if (uses_node && bench->node_has_own_libuv)
    add_note(trial->results,
             format_text("For Node.js, libuv is the one that %s has built in.", bench->node));
  if (!status && !request->commands && !(bench->dir = make_scratch(bench->dir)))
    status = EXIT_USAGE;
  return status;
}

static void skip_for_want_of_node(const struct bench *bench, const json_t *entries) {
  char *reason = format_text("%s; name a Node.js with --node", bench->without_node);
  for (size_t i = 0; i < json_array_size(entries); i++)
    json_object_set_new(json_array_get(entries, i), "skipped", json_text(reason));
  free(reason);
}

/* The run in progress. Its results have the workloads that are finished. */
static const struct trial *unfinished;
static size_t finished, planned;

/* An interrupted run stores nothing, so that it cannot replace the results of a whole one. */
static void print_finished_part(void) {
  if (!unfinished || finished == 0)
    return;
  add_note(unfinished->results,
           format_text("The run was cut short after %zu of %zu workloads.", finished, planned));
  print_report(unfinished->results, unfinished->markdown);
}

/* `entries` are the closed loops, which have been measured. The curves' points join them. */
static void run_curves(struct bench *bench, const struct workload *workload, json_t *entries,
                       const char *progress) {
  json_t *points = json_array();
  for (size_t i = 0; i < json_array_size(entries); i++)
    add_curve_entries(workload, json_array_get(entries, i), points);
  char *longer = format_text("%s at %zu rates", progress, json_array_size(points));
  if (json_array_size(points) > 0)
    run_entries(bench, workload, points, longer);
  json_array_extend(entries, points);
  json_decref(points);
  free(longer);
}

static void run_workload(struct bench *bench, const struct workload *workload, json_t *entries) {
  char *progress = format_text("[%zu/%zu] %s", finished + 1, planned, workload->name);
  if (workload->flags & NODE && bench->without_node)
    skip_for_want_of_node(bench, entries);
  else
    run_entries(bench, workload, entries, progress);
  if (bench->sweep.curve && has_dimension(workload, RATE))
    run_curves(bench, workload, entries, progress);
  json_array_extend(json_object_get(bench->trial.results, "workloads"), entries);
  finished++;
  free(progress);
}

static void run_planned(struct bench *bench, const struct request *request) {
  unfinished = &bench->trial;
  planned = json_array_size(request->planned);
  atexit(print_finished_part);
  for (const struct workload *each = catalog; each->name; each++) {
    json_t *entries = json_object_get(find_named(request->planned, each->name), "entries");
    if (entries && !request->commands)
      run_workload(bench, each, entries);
    for (size_t i = 0; request->commands && i < json_array_size(entries); i++)
      print_commands(bench, each, json_array_get(entries, i));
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
    return show_stored(&bench, &request);
  request.planned = json_array();
  status = prepare(&bench, &request);
  if (!status)
    run_planned(&bench, &request);
  json_decref(request.planned);
  free(bench.without_node);
  if (request.commands) {
    trial_free(&bench.trial);
    return status;
  }
  status = trial_end(&bench.trial, status);
  return status == 0 && bench.failures > 0 ? EXIT_FAILURE : status;
}
