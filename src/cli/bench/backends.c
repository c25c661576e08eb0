/* Finds the backends that are subjects only when they are named: shuffle, and those in files. */
#include "trial.h"

#include "base/base.h"
#include "cli.h"

#include <gyre.h>

#include <stdlib.h>
#include <string.h>

const char *keep_trimmed(struct trial *trial, const char *text, size_t length) {
  length = trim_spaces(&text, length);
  return keep(trial, format_text("%.*s", (int)length, text));
}

bool names_a_file(const char *item) {
  const char *ending = strrchr(item, '.');
  return strchr(item, '/') || (ending && strcmp(ending, ".so") == 0);
}

/* choose_backend tries it in a child, so a backend that crashes as it opens gets a message. */
static int identify(struct trial *trial, const char *item, struct subject *backend) {
  bool is_bare_file = names_a_file(item) && !strchr(item, '/');
  int status = choose_backend(is_bare_file ? keep(trial, format_text("./%s", item)) : item);
  const char *argument = getenv("GYRE_BACKEND");
  if (status || !argument)
    return complain(EXIT_USAGE, "%s cannot be a subject", item);
  gyre_loop *loop = NULL;
  if (gyre_loop_create(&(gyre_options){sizeof(gyre_options), argument}, &loop) != 0)
    return complain(EXIT_USAGE, "%s", gyre_last_error());
  backend->backend = keep(trial, format_text("%s", gyre_loop_backend(loop)));
  backend->file = names_a_file(item) ? keep(trial, format_text("%s", argument)) : NULL;
  backend->name = backend->file ? item : backend->backend;
  gyre_loop_destroy(loop);
  return 0;
}

static int add_backend(struct trial *trial, struct named_backends *found, const char *item) {
  struct subject backend = {.backend = ""};
  int status = identify(trial, item, &backend);
  if (status)
    return status;
  for (size_t i = 0; i < found->count; i++)
    if (strcmp(backend_argument(&found->each[i]), backend_argument(&backend)) == 0)
      return 0;
  if (found->count == SUBJECTS_MAX)
    return complain(EXIT_USAGE, "--subjects names more than %d backends", SUBJECTS_MAX);
  found->each[found->count++] = backend;
  return 0;
}

/* A file goes by its backend's name, unless that could also mean another subject. */
static void shorten_name(struct named_backends *found, struct subject *backend) {
  const char *name = backend->backend;
  bool is_taken = is_standard_subject(name) || strncmp(name, "native-", strlen("native-")) == 0;
  for (size_t i = 0; i < found->count; i++)
    is_taken |= &found->each[i] != backend && strcmp(found->each[i].backend, name) == 0;
  if (!is_taken)
    backend->name = name;
}

static int read_subjects(struct trial *trial, struct named_backends *found) {
  int status = 0;
  found->patterns = "";
  for (const char *rest = trial->wanted; !status && *rest; rest += *rest == ',') {
    size_t length = strcspn(rest, ",");
    const char *item = keep_trimmed(trial, rest, length);
    if (names_a_file(item) || list_matches("shuffle", item))
      status = add_backend(trial, found, item);
    else
      found->patterns = keep(trial, format_text("%s,%s", found->patterns, item));
    rest += length;
  }
  return status;
}

static int read_variable(struct trial *trial, struct named_backends *found, const char *value) {
  if (!trial->wanted && !list_matches("auto,epoll,io_uring,iouring,uring", value))
    return add_backend(trial, found, value) ? complain(EXIT_USAGE, "GYRE_BACKEND names it") : 0;
  announce(trial,
           format_text("GYRE_BACKEND=%s is not used: --subjects chooses the backends.", value));
  return 0;
}

int find_named_backends(struct trial *trial, struct named_backends *found) {
  const char *variable = getenv("GYRE_BACKEND");
  const char *value = variable ? keep_trimmed(trial, variable, strlen(variable)) : "";
  int status = trial->wanted ? read_subjects(trial, found) : 0;
  if (!status && value[0])
    status = read_variable(trial, found, value);
  unsetenv("GYRE_BACKEND");
  for (size_t i = 0; i < found->count; i++)
    shorten_name(found, &found->each[i]);
  return status;
}
