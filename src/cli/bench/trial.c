#include "trial.h"

#include "cli.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <linux/fs.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

const char trial_help[] =
    "  --rounds N            interleaved rounds; an interval needs 6\n"
    "  --libuv PATH          the real libuv.so.1 to compare with\n"
    "  --subjects A,B        only these, such as libuv,io_uring; also shuffle, or the path\n"
    "                        of a backend, such as ./mine.so\n"
    "  --set NAME=VALUE      a setting of every Gyre subject, as in GYRE_OPTIONS\n"
    "  --sweep NAME=A,B,...  adds a copy of each Gyre subject for each value of a setting\n"
    "  --cross               with several sweeps, a copy for each combination of their values\n"
    "  --json FILE           store the results\n"
    "  --svg FILE            draw them with gnuplot\n"
    "  --csv FILE            export them, with a row for each sample\n"
    "  --csv-histograms FILE the same, with a row for each latency bucket\n"
    "  --csv-syscalls FILE   the same, with a row for each syscall that gyre bench counted\n"
    "  --markdown            print the tables as Markdown\n"
    "  --quiet               show no progress\n";

static char scratch[PATH_MAX];

/* A run is long, so a file that cannot be written is refused before it. */
static int set_output(struct trial *trial, int letter) {
  const struct output {
    int letter;
    const char *option, **path, *mark, *kind;
  } outputs[] = {
      {'J', "--json", &trial->json, RESULTS_FORMAT, "Gyre's results"},
      {'V', "--svg", &trial->svg, "<svg", "a chart"},
      {'C', "--csv", &trial->csv[CSV_SAMPLES], CSV_MARK, "Gyre's CSV"},
      {'H', "--csv-histograms", &trial->csv[CSV_HISTOGRAMS], CSV_MARK, "Gyre's CSV"},
      {'Y', "--csv-syscalls", &trial->csv[CSV_SYSCALLS], CSV_MARK, "Gyre's CSV"},
  };
  const struct output *output = outputs;
  while (output->letter != letter)
    output++;
  for (const struct output *other = outputs; other < outputs + COUNT_OF(outputs); other++)
    if (other != output && is_same_file(*other->path, optarg))
      return complain(EXIT_USAGE, "%s and %s name the same file", other->option, output->option);
  *output->path = optarg;
  return check_text_output(optarg, output->mark, output->kind);
}

int trial_option(struct trial *trial, int letter) {
  switch (letter) {
  case 'R':
    return parse_count("--rounds", 1000, &trial->rounds);
  case 'J':
  case 'V':
  case 'C':
  case 'H':
  case 'Y':
    return set_output(trial, letter);
  case 'L':
    trial->libuv = optarg;
    return 0;
  case 'U':
    trial->wanted = optarg;
    return 0;
  case 'O':
    add_setting(optarg);
    return 0;
  case 'W':
    if (trial->sweep_count == SWEEPS_MAX)
      return complain(EXIT_USAGE, "more than %d sweeps", SWEEPS_MAX);
    trial->sweeps[trial->sweep_count++] = optarg;
    return 0;
  case 'X':
    trial->cross = true;
    return 0;
  case 'M':
    trial->markdown = true;
    return 0;
  case 'Q':
    trial->quiet = true;
    return 0;
  default:
    return complain(EXIT_USAGE, "--help lists the options");
  }
}

int check_gnuplot(void) {
  struct child gnuplot = {.argv = (const char *[]){"gnuplot", "--version", NULL}};
  child_run(&gnuplot, 60);
  int status = 0;
  if (gnuplot.failure)
    status = complain(EXIT_USAGE, "--svg needs gnuplot (on Debian, gnuplot-nox), which %s",
                      gnuplot.failure);
  child_free(&gnuplot);
  return status;
}

static void add_cpu_ticks(const char *line, void *context) {
  enum { USER = 1, IDLE = 4, IOWAIT = 5, STEAL = 8 };
  struct cpu_ticks *ticks = context;
  if (strncmp(line, "cpu ", strlen("cpu ")) != 0)
    return;
  for (unsigned word = USER; word <= STEAL; word++)
    if (word != IDLE && word != IOWAIT)
      ticks->wanted += strtod(word_at(line, word), NULL);
  ticks->stolen = strtod(word_at(line, STEAL), NULL);
}

static struct cpu_ticks read_cpu_ticks(void) {
  struct cpu_ticks ticks = {0};
  for_each_line("/proc/stat", add_cpu_ticks, &ticks);
  return ticks;
}

/* Pairing does not cancel a busy host, which slows a subject more the more often it sleeps. */
static void record_stolen_time(const struct trial *trial) {
  struct cpu_ticks now = read_cpu_ticks();
  double wanted = now.wanted - trial->at_start.wanted;
  if (trial->at_start.wanted <= 0 || wanted <= 0)
    return;
  double percent = round(100 * (now.stolen - trial->at_start.stolen) / wanted);
  json_object_set_new(json_object_get(trial->results, "method"), "stolen_cpu_percent",
                      json_integer((json_int_t)percent));
}

int trial_begin(struct trial *trial, const char *kind, unsigned subject_kinds) {
  stop_observing();
  trial->results = results_create(kind);
  trial->texts = json_array();
  trial->at_start = read_cpu_ticks();
  json_t *method = json_object_get(trial->results, "method");
  json_object_set_new(method, "rounds", json_integer(trial->rounds));
  const char *settings = getenv("GYRE_OPTIONS");
  if (settings && settings[0])
    json_object_set_new(method, "settings", json_text(settings));
  int status = choose_subjects(trial, subject_kinds);
  return status == 0 && trial->svg ? check_gnuplot() : status;
}

static bool progress_is_redrawn(const struct trial *trial) {
  return !trial->quiet && isatty(STDERR_FILENO);
}

void announce(const struct trial *trial, char *text) {
  if (progress_is_redrawn(trial))
    fputs("\r\033[K", stderr);
  if (!trial->quiet)
    complain(0, "%s", text);
  add_note(trial->results, text);
}

void trial_free(struct trial *trial) {
  json_decref(trial->results);
  json_decref(trial->texts);
  free(trial->without_ring);
}

int trial_end(struct trial *trial, int status) {
  if (progress_is_redrawn(trial))
    fputs("\r\033[K", stderr);
  if (status == 0) {
    record_stolen_time(trial);
    /* The file comes first, as a reader of the table may close its pipe early. */
    bool stored = !trial->json || results_save(trial->results, trial->json);
    for (enum csv_rows rows = 0; rows < CSV_KINDS; rows++)
      stored &= !trial->csv[rows] || write_csv(trial->results, rows, trial->csv[rows]);
    bool drawn = !trial->svg || draw_chart(trial->results, trial->svg);
    print_report(trial->results, trial->markdown);
    status = stored && drawn ? 0 : EXIT_FAILURE;
  }
  trial_free(trial);
  return status;
}

static int remove_entry(const char *path, const struct stat *about, int type, struct FTW *walk) {
  (void)about, (void)type, (void)walk;
  remove(path);
  return 0;
}

static void remove_scratch(void) {
  nftw(scratch, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

/* ext4 can be slow to allocate an inode near many that were just deleted. With this flag, which is
 * that of `chattr +T`, it puts each sample's folder in another part of the disk. */
static void spread_subfolders(const char *folder) {
  int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd < 0)
    return;
  int flags = 0;
  if (ioctl(fd, FS_IOC_GETFLAGS, &flags) == 0)
    ioctl(fd, FS_IOC_SETFLAGS, &(int){flags | FS_TOPDIR_FL});
  close(fd);
}

const char *make_scratch(const char *parent) {
  char *real = realpath(parent, NULL);
  bool made = false;
  if (real) {
    snprintf(scratch, sizeof scratch, "%s/gyre-XXXXXX", real);
    made = mkdtemp(scratch);
  }
  if (made) {
    atexit(remove_scratch);
    spread_subfolders(scratch);
  } else {
    complain(0, "cannot make a folder in %s: %s", parent, strerror(errno));
  }
  free(real);
  return made ? scratch : NULL;
}

/* Every other round runs backwards, so that a steady drift favours nobody, and each pair of rounds
 * starts one further on, so that nobody always follows the same subject. */
size_t turn_order(unsigned round, size_t turn, size_t count) {
  return ((round % 2 ? count - 1 - turn : turn) + round / 2) % count;
}

void show_progress(const struct trial *trial, const char *what, unsigned round) {
  if (progress_is_redrawn(trial))
    fprintf(stderr, "\r\033[K%s: round %u of %u ", what, round + 1, trial->rounds);
  else if (!trial->quiet && round == 0)
    fprintf(stderr, "%s\n", what);
}
