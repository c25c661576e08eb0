/* docs/reliability.md explains the hazards' numbers. */
#include "rules.h"

#include <stdlib.h>
#include <string.h>

static const char *const rules[] = {
    [1] = RULE_REMOVE "\t" RULE_RELEASE,
    [2] = RULE_UNPINNED,
    [3] = RULE_FORKED,
    [4] = RULE_LEVEL,
    [5] = RULE_NOT_STALE,
    [6] = RULE_BLOCK,
    [7] = RULE_EVENTS,
    [8] = RULE_THREADS,
    [9] = RULE_POLLABLE,
    [10] = RULE_REPORT_ALL,
    [11] = RULE_UNDISTURBED,
    [12] = RULE_NO_READ_AHEAD,
    [13] = RULE_NO_READ_AHEAD,
    [14] = RULE_REPORT_ALL,
    [15] = RULE_REPORT_ALL,
    [16] = RULE_SAME_RESULT,
    [17] = RULE_EINTR "\t" RULE_SAME_RESULT,
    [18] = RULE_SAME_RESULT,
    [19] = RULE_SAME_RESULT,
    [20] = RULE_SAME_RESULT,
    [21] = RULE_SAME_RESULT,
    [22] = RULE_SAME_RESULT,
    [23] = RULE_SUBMIT_AT_ONCE,
    [24] = RULE_RELEASE,
    [25] = RULE_REMOVE "\t" RULE_RELEASE,
    [26] = RULE_NO_IOWAIT,
    [27] = RULE_SAME_RESULT,
    [29] = RULE_UNPINNED,
};

const char *rules_of_hazard(const char *test_name) {
  static const char prefix[] = "hazard_";
  if (strncmp(test_name, prefix, strlen(prefix)) != 0)
    return NULL;
  unsigned long number = strtoul(test_name + strlen(prefix), NULL, 10);
  return number < sizeof rules / sizeof *rules ? rules[number] : NULL;
}
