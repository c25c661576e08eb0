/* Turns --connections, --size, --depth, --rate and --curve into the points of a workload's sweep.
 */
#include "catalog.h"

#include "cli.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { POINTS_MAX = 256, SEND_BYTES_MAX = 1 << 20, IN_FLIGHT_BYTES_MAX = 256 << 20 };
/* A datagram takes up to twice its size and 1 KiB of a socket's default receive buffer, of which
 * this much can be relied on. A datagram that was dropped would never be answered. */
enum { DATAGRAM_OVERHEAD = 1024, RECEIVE_BUFFER_BYTES = 150000 };

/* Those of the workload programs. A rate of 0 is a closed loop. */
static const struct point defaults = {{[CONNECTIONS] = 64, [SIZE] = 64, [DEPTH] = 1}};

/* ---- Reading the options ---- */

static double read_multiplier(const char **text, enum dimension dimension) {
  static const char *const suffixes[] = {"kib", "mib", "kb", "mb", "k", "m"};
  *text += strspn(*text, " \t");
  for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
    size_t length = strlen(suffixes[i]);
    if ((dimension == SIZE || length == 1) && strncasecmp(*text, suffixes[i], length) == 0) {
      *text += length + strspn(*text + length, " \t");
      return pow(dimension == SIZE ? 1024 : 1000, suffixes[i][0] == 'k' ? 1 : 2);
    }
  }
  return 1;
}

/* Keeps the values ascending and distinct. False if there is no room. */
static bool add_value_to(struct values *values, uint64_t value) {
  size_t at = 0;
  while (at < values->count && values->each[at] < value)
    at++;
  if (at < values->count && values->each[at] == value)
    return true;
  if (values->count == VALUES_MAX)
    return false;
  memmove(&values->each[at + 1], &values->each[at], (values->count++ - at) * sizeof value);
  values->each[at] = value;
  return true;
}

int parse_values(struct sweep *sweep, enum dimension dimension, const char *list) {
  const char *name = dimension_names[dimension];
  const char *rest = list + strspn(list, ", \t");
  do {
    char *end = NULL;
    bool is_thousands = rest[0] == '0' && rest[1] != '.'; /* as in 1,000 */
    double value = strtod(rest, &end);
    rest = end;
    value *= read_multiplier(&rest, dimension);
    if (is_thousands || (*rest && *rest != ',') || !(value >= 1 && value <= 1e15) ||
        fabs(value - round(value)) > 1e-6)
      return complain(EXIT_USAGE,
                      "--%s is \"%s\", but must be whole numbers from 1, with commas only between "
                      "them, such as 64,1000,4k",
                      name, list);
    if (!add_value_to(&sweep->values[dimension], (uint64_t)round(value)))
      return complain(EXIT_USAGE, "--%s has more than %d values", name, VALUES_MAX);
    rest += strspn(rest, ", \t");
  } while (*rest);
  return 0;
}

/* ---- Points ---- */

bool has_dimension(const struct workload *workload, enum dimension dimension) {
  return workload->family && workload->family->max[dimension] > 0;
}

static enum dimension dimension_of_option(const char *word) {
  enum dimension each = 0;
  while (each < DIMENSIONS &&
         (strncmp(word, "--", 2) != 0 || strcmp(word + 2, dimension_names[each]) != 0))
    each++;
  return each;
}

/* Returns the point that the workload's arguments give, and writes the other arguments. */
static struct point split_arguments(const struct workload *workload, FILE *others) {
  struct point point = defaults;
  char *copy = format_text("%s", workload->arguments);
  for (char *rest = copy; rest;) {
    const char *word = strsep(&rest, " ");
    enum dimension dimension = dimension_of_option(word);
    if (rest && dimension < DIMENSIONS && has_dimension(workload, dimension))
      point.at[dimension] = strtoull(strsep(&rest, " "), NULL, 10);
    else if (others)
      fprintf(others, "%s%s", word == copy ? "" : " ", word);
  }
  free(copy);
  return point;
}

static json_t *parameters_of(const struct workload *workload, const struct point *point) {
  json_t *parameters = json_object();
  for (enum dimension each = 0; each < DIMENSIONS; each++)
    if (has_dimension(workload, each) && point->at[each])
      json_object_set_new(parameters, dimension_names[each],
                          json_integer((json_int_t)point->at[each]));
  return parameters;
}

static json_t *describe_plain(const struct workload *workload) {
  json_t *figures = json_array();
  for (size_t i = 0; i < TARGETS_MAX && workload->targets[i].metric; i++)
    add_target(figures, &workload->targets[i]);
  struct point point = split_arguments(workload, NULL);
  return json_pack("{ss ss ss so* ss* so s[]}", "name", workload->name, "description",
                   workload->description, "arguments", workload->arguments, "parameters",
                   workload->family ? parameters_of(workload, &point) : NULL, "beside",
                   workload->beside, "figures", figures, "series");
}

/* A point has no targets, as those were set for the workload's own parameters. */
static json_t *figures_of(const struct workload *workload, const struct point *point) {
  const char *first = point->at[RATE] ? "p99" : workload->targets[0].metric;
  return json_pack("[{ss s[]} {ss s[]}]", "metric", first, "targets", "metric",
                   strcmp(first, "cpu") == 0 ? "throughput" : "cpu", "targets");
}

static json_t *describe_point(const struct workload *workload, const struct point *point) {
  struct text name, arguments;
  fputs(workload->name, text_begin(&name));
  split_arguments(workload, text_begin(&arguments));
  for (enum dimension each = 0; each < DIMENSIONS; each++)
    if (has_dimension(workload, each) && point->at[each]) {
      unsigned long long value = point->at[each];
      fprintf(name.stream, " %s=%llu", dimension_names[each], value);
      fprintf(arguments.stream, " --%s %llu", dimension_names[each], value);
    }
  json_t *entry = json_pack("{ss ss ss ss so so s[]}", "name", text_end(&name), "point_of",
                            workload->name, "description", workload->family->title, "arguments",
                            text_end(&arguments), "parameters", parameters_of(workload, point),
                            "figures", figures_of(workload, point), "series");
  free(name.bytes);
  free(arguments.bytes);
  return entry;
}

static int check_point(const struct workload *workload, const struct point *point) {
  const uint64_t *at = point->at;
  for (enum dimension each = 0; each < DIMENSIONS; each++)
    if (has_dimension(workload, each) && at[each] > workload->family->max[each])
      return complain(EXIT_USAGE, "--%s is %llu, but can be at most %u for %s",
                      dimension_names[each], (unsigned long long)at[each],
                      workload->family->max[each], workload->name);
  if (at[SIZE] * at[DEPTH] > SEND_BYTES_MAX)
    return complain(EXIT_USAGE, "size times depth can be at most 1 MiB for %s", workload->name);
  if (at[CONNECTIONS] * at[SIZE] * at[DEPTH] > IN_FLIGHT_BYTES_MAX)
    return complain(EXIT_USAGE, "connections times size times depth can be at most 256 MiB for %s",
                    workload->name);
  uint64_t peers_max = RECEIVE_BUFFER_BYTES / (2 * at[SIZE] + DATAGRAM_OVERHEAD);
  if (workload->family->echoes_datagrams && at[CONNECTIONS] > peers_max)
    return complain(EXIT_USAGE,
                    "with datagrams of %llu bytes, --connections can be at most %llu for %s: more "
                    "would overflow the server's socket",
                    (unsigned long long)at[SIZE], (unsigned long long)peers_max, workload->name);
  return 0;
}

static size_t count_values(const struct sweep *sweep, const struct workload *workload,
                           enum dimension dimension) {
  return has_dimension(workload, dimension) ? sweep->values[dimension].count : 0;
}

/* The last dimension changes fastest. */
static struct point nth_point(const struct sweep *sweep, const struct workload *workload,
                              size_t index) {
  struct point point = split_arguments(workload, NULL);
  for (enum dimension each = DIMENSIONS; each-- > 0;) {
    size_t count = count_values(sweep, workload, each);
    if (count > 0) {
      point.at[each] = sweep->values[each].each[index % count];
      index /= count;
    }
  }
  return point;
}

int add_entries(const struct sweep *sweep, const struct workload *workload, json_t *entries) {
  bool swept = sweep->curve && has_dimension(workload, RATE);
  size_t points = 1;
  for (enum dimension each = 0; each < DIMENSIONS; each++) {
    size_t count = count_values(sweep, workload, each);
    swept |= count > 0;
    points *= count > 0 ? count : 1;
  }
  if (points > POINTS_MAX)
    return complain(EXIT_USAGE, "the sweep of %s has %zu points, and can have at most %d",
                    workload->name, points, POINTS_MAX);
  if (!swept)
    return json_array_append_new(entries, describe_plain(workload));
  for (size_t i = 0; i < points; i++) {
    struct point point = nth_point(sweep, workload, i);
    if (check_point(workload, &point) != 0)
      return EXIT_USAGE;
    json_array_append_new(entries, describe_point(workload, &point));
  }
  return 0;
}

/* ---- The latency curve ---- */

static void add_rate(struct values *rates, double rate, const struct workload *workload) {
  rate = fmin(fmax(rate, 1), workload->family->max[RATE]);
  double step = pow(10, fmax(floor(log10(rate)) - 2, 0)); /* three digits are kept */
  add_value_to(rates, (uint64_t)(round(rate / step) * step));
}

/* Five rates that every subject can serve, and four from where the slowest saturates to beyond the
 * fastest. A subject's throughput in a closed loop is taken as its saturation. */
static struct values choose_rates(const struct workload *workload, const json_t *closed_loop) {
  static const double of_slowest[] = {0.1, 0.3, 0.5, 0.7, 0.85};
  enum { STEPS = 3 };
  double slowest = NAN;
  double fastest = NAN;
  const json_t *all = json_object_get(closed_loop, "series");
  for (size_t i = 0; i < json_array_size(all); i++) {
    double throughput = median_value(json_array_get(all, i), find_metric("throughput"));
    slowest = fmin(slowest, throughput);
    fastest = fmax(fastest, throughput);
  }
  struct values rates = {0};
  if (isnan(slowest) || json_object_get(closed_loop, "skipped"))
    return rates;
  for (size_t i = 0; i < COUNT_OF(of_slowest); i++)
    add_rate(&rates, of_slowest[i] * slowest, workload);
  for (int step = 0; step <= STEPS; step++)
    add_rate(&rates, 0.95 * slowest + (1.15 * fastest - 0.95 * slowest) * step / STEPS, workload);
  return rates;
}

void add_curve_entries(const struct workload *workload, const json_t *closed_loop,
                       json_t *entries) {
  struct point point = defaults;
  for (enum dimension each = 0; each < RATE; each++)
    point.at[each] = (uint64_t)parameter_of(closed_loop, each);
  struct values rates = choose_rates(workload, closed_loop);
  for (size_t i = 0; i < rates.count; i++) {
    point.at[RATE] = rates.each[i];
    json_array_append_new(entries, describe_point(workload, &point));
  }
}
