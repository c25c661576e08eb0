/* Decides what is compared, and checks that each run was on what it was meant to be. */
#include "trial.h"

#include "cli.h"

#include <gyre.h>

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct subject known[] = {
    {BASELINE, "bench-uv", ON_UV},
    {"epoll", "bench-uv", ON_UV, "epoll"},
    {"io_uring", "bench-uv", ON_UV, "io_uring", "epoll"},
    {"epoll-fast", "bench-uv", ON_FAST, "epoll", .settings = "fast=1"},
    {"io_uring-fast", "bench-uv", ON_FAST, "io_uring", "epoll-fast", .settings = "fast=1"},
    {"native-epoll", "bench-native", ON_NATIVE, "epoll"},
    {"native-io_uring", "bench-native", ON_NATIVE, "io_uring", "native-epoll"},
#ifdef HAVE_LIBEV
    {"libev", "bench-libev", ON_EVENTS},
#endif
#ifdef HAVE_LIBEVENT
    {"libevent", "bench-libevent", ON_EVENTS},
#endif
    {"bare", "bench-bare", ON_BARE},
    {"liburing", "bench-liburing", ON_LIBURING},
};

/* Takes `text`, and keeps it as long as the trial. A path need not be UTF-8. */
static const char *keep(struct trial *trial, char *text) {
  json_array_append_new(trial->texts, json_string_nocheck(text));
  free(text);
  return json_string_value(json_array_get(trial->texts, json_array_size(trial->texts) - 1));
}

char *find_unmatched(const char *list, const json_t *named) {
  for (char *item; (item = next_item(&list)); free(item)) {
    bool found = false;
    for (size_t i = 0; i < json_array_size(named); i++)
      found |= list_matches(item, text_at(json_array_get(named, i), "name"));
    if (!found)
      return item;
  }
  return NULL;
}

static int check_wanted(const char *wanted, unsigned kinds) {
  json_t *named = json_array();
  char names[256] = "";
  for (size_t i = 0, used = 0; i < COUNT_OF(known); i++)
    if (known[i].kind & kinds) {
      json_array_append_new(named, json_pack("{ss}", "name", known[i].name));
      used += (size_t)snprintf(names + used, sizeof names - used, " %s", known[i].name);
    }
  char *unknown = find_unmatched(wanted, named);
  int status =
      unknown ? complain(EXIT_USAGE, "unknown subject \"%s\" (known:%s)", unknown, names) : 0;
  free(unknown);
  json_decref(named);
  return status;
}

static bool can_open(const char *backend, const char *settings) {
  gyre_loop *loop = NULL;
  gyre_options options = {.size = sizeof options, .backend = backend, .settings = settings};
  if (gyre_loop_create(&options, &loop) != 0)
    return false;
  gyre_loop_destroy(loop);
  return true;
}

static int describe_reference(struct trial *trial, void *library, const char **path) {
  const char *(*version)(void) = dlsym(library, "uv_version_string");
  struct link_map *map = NULL;
  if (!version || dlinfo(library, RTLD_DI_LINKMAP, &map) != 0)
    return complain(EXIT_USAGE, "%s is not libuv", trial->libuv);
  if (dlsym(library, "gyre_uv_backend"))
    return complain(EXIT_USAGE, "%s is Gyre's drop-in: name the real libuv with --libuv",
                    map->l_name);
  json_object_set_new(json_object_get(trial->results, "versions"), BASELINE, json_text(version()));
  char *absolute = realpath(map->l_name, NULL);
  *path = keep(trial, absolute ? absolute : format_text("%s", map->l_name));
  return 0;
}

static int find_reference(struct trial *trial, const char **path) {
  char *here = realpath(trial->libuv, NULL);
  bool is_bare_name = strcmp(trial->libuv, "libuv.so.1") == 0;
  void *library = dlopen(here && !is_bare_name ? here : trial->libuv, RTLD_LAZY | RTLD_LOCAL);
  free(here);
  if (!library)
    return complain(EXIT_USAGE, "cannot load libuv: %s", dlerror());
  int status = describe_reference(trial, library, path);
  dlclose(library);
  return status;
}

static int add_subject(struct trial *trial, struct subject subject) {
  if (trial->subject_count == SUBJECTS_MAX)
    return complain(EXIT_USAGE, "the sweeps make more than %d subjects", SUBJECTS_MAX);
  for (size_t i = 0; i < trial->subject_count; i++)
    if (strcmp(trial->subjects[i].name, subject.name) == 0)
      return 0;
  trial->subjects[trial->subject_count++] = subject;
  return 0;
}

static int add_variants(struct trial *trial, const struct subject *parent, const char *sweep) {
  size_t name_length = strcspn(sweep, "=");
  const char *values = sweep + name_length + (sweep[name_length] == '=');
  if (!values[strspn(values, ", \t")])
    return complain(EXIT_USAGE, "--sweep is \"%s\", but must be NAME=VALUE,VALUE,...", sweep);
  const char *name = keep(trial, clean_word(sweep, name_length));
  int status = 0;
  for (char *value; !status && (value = next_item(&values)); free(value)) {
    struct subject variant = *parent;
    variant.name = keep(trial, format_text("%s %s=%s", parent->name, name, value));
    variant.settings =
        keep(trial, parent->settings ? format_text("%s,%s=%s", parent->settings, name, value)
                                     : format_text("%s=%s", name, value));
    variant.versus = parent->name;
    status = can_open(variant.backend, variant.settings)
                 ? add_subject(trial, variant)
                 : complain(EXIT_USAGE, "%s", gyre_last_error());
  }
  return status;
}

static int leave_out(struct trial *trial, const char *name, const char *reason) {
  if (trial->wanted)
    return complain(EXIT_USAGE, "%s", reason);
  add_note(trial->results, format_text("%s is left out: %s", name, reason));
  return 0;
}

static int add_gyre(struct trial *trial, struct subject subject) {
  /* A fault in the settings stops epoll too, and that comes first. */
  if (!can_open(subject.backend, NULL))
    return subject.versus ? leave_out(trial, subject.name, gyre_last_error())
                          : complain(EXIT_USAGE, "%s", gyre_last_error());
  if (subject.kind != ON_NATIVE) {
    char *drop_in = find_drop_in();
    if (!drop_in)
      return EXIT_FAILURE;
    subject.library = keep(trial, drop_in);
  }
  int status = add_subject(trial, subject);
  for (size_t i = 0; !status && i < trial->sweep_count; i++)
    status = add_variants(trial, &subject, trial->sweeps[i]);
  return status;
}

int choose_subjects(struct trial *trial, unsigned kinds) {
  int status = trial->wanted ? check_wanted(trial->wanted, kinds) : 0;
  for (size_t i = 0; !status && i < COUNT_OF(known); i++) {
    struct subject subject = known[i];
    if (!(subject.kind & kinds) || (trial->wanted && !list_matches(trial->wanted, subject.name)))
      continue;
    if (strcmp(subject.name, BASELINE) == 0 && trial->libuv)
      status = find_reference(trial, &subject.library);
    if (subject.kind == ON_LIBURING && trial->without_ring)
      status = leave_out(trial, subject.name, trial->without_ring);
    else if (!status)
      status = subject.backend ? add_gyre(trial, subject) : add_subject(trial, subject);
  }
  if (status)
    return status;
  if (trial->subject_count == 0)
    return complain(EXIT_USAGE, "--subjects names none");
  for (size_t i = 0; i < trial->subject_count; i++)
    if (trial->subjects[i].backend)
      return 0;
  return trial->sweep_count ? complain(EXIT_USAGE, "--sweep needs a subject that is Gyre") : 0;
}

json_t *add_series(json_t *workload, const struct subject *subject) {
  json_t *all = json_object_get(workload, "series");
  json_array_append_new(all, json_pack("{so ss* s[]}", "name", json_text(subject->name), "versus",
                                       subject->versus, "samples"));
  return json_array_get(all, json_array_size(all) - 1);
}

char *check_report(const struct child *child) {
  const char *expected = child->subject->backend;
  FILE *report = fopen(child->report, "re");
  char *fault = NULL;
  bool reported = false;
  for (char name[64]; !fault && report && fscanf(report, "%*d %63s", name) == 1; reported = true)
    if (!expected || strcmp(name, expected) != 0)
      fault = format_text("ran a loop on Gyre's %s backend instead", name);
  if (report)
    fclose(report);
  unlink(child->report);
  if (expected && !reported)
    return format_text("never made a loop with Gyre's libuv.so.1: it does not use libuv, has one "
                       "built in that was not replaced, or clears its environment");
  return fault;
}
