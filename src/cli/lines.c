/* Reads text files such as those of /proc. */
#include "cli.h"

#include <stdio.h>
#include <string.h>

enum { LINE_SIZE = 1024 };

void for_each_line(const char *path, visit_fn *visit, void *context) {
  FILE *file = fopen(path, "re");
  if (!file)
    return;
  for (char line[LINE_SIZE]; fgets(line, sizeof line, file);)
    visit(line, context);
  fclose(file);
}

const char *word_at(const char *line, unsigned index) {
  for (line += strspn(line, " "); index > 0; index--) {
    line += strcspn(line, " ");
    line += strspn(line, " ");
  }
  return line;
}
