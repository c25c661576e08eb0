/* Reads options and names as people type them. */
#include "cli.h"

#include <ctype.h>
#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool is_long_option(const char *word) {
  return strncmp(word, "--", 2) == 0;
}

int next_option(int argc, char **argv, const struct option *options, bool ends_at_operand) {
  int next = optind;
  while (!ends_at_operand && next < argc && (argv[next][0] != '-' || !argv[next][1]))
    next++;
  if (next < argc && is_long_option(argv[next]))
    for (char *at = argv[next]; *at && *at != '='; at++)
      *at = (char)(*at == '_' ? '-' : tolower((unsigned char)*at));
  int index = -1;
  int letter = getopt_long(argc, argv, ends_at_operand ? "+h" : "h", options, &index);
  if (index >= 0 && optarg == argv[optind - 1] && is_long_option(optarg))
    return complain('?', "--%s needs a value before %s", options[index].name, optarg);
  return letter;
}

char *clean_word(const char *text, size_t length) {
  char *copy = format_text("%.*s", (int)length, text);
  char *end = copy;
  for (const char *at = copy; *at; at++)
    if (!isspace((unsigned char)*at))
      *end++ = (char)(*at == '-' ? '_' : tolower((unsigned char)*at));
  *end = '\0';
  return copy;
}

char *next_item(const char **list) {
  *list += strspn(*list, ", \t");
  size_t length = strcspn(*list, ",");
  *list += length;
  return length ? clean_word(*list - length, length) : NULL;
}

bool list_matches(const char *list, const char *name) {
  char *wanted = clean_word(name, strlen(name));
  bool found = false;
  for (char *item; !found && (item = next_item(&list)); free(item))
    found = fnmatch(item, wanted, 0) == 0;
  free(wanted);
  return found;
}

int parse_number(const char *option, double min, double max, double *out) {
  char *end = NULL;
  *out = strtod(optarg, &end);
  if (end != optarg && !end[strspn(end, " \t")] && *out >= min && *out <= max)
    return 0;
  return complain(EXIT_USAGE, "%s is \"%s\", but must be a number from %.10g to %.10g", option,
                  optarg, min, max);
}

int parse_count(const char *option, unsigned max, unsigned *out) {
  double count = 0;
  if (parse_number(option, 1, max, &count) != 0)
    return EXIT_USAGE;
  *out = (unsigned)count;
  return count == floor(count) ? 0 : complain(EXIT_USAGE, "%s must be a whole number", option);
}
