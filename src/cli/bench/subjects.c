/* Decides what is compared, and checks that each run was on what it was meant to be. */
#include "trial.h"

#include "base/base.h"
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

bool is_standard_subject(const char *name) {
  for (size_t i = 0; i < COUNT_OF(known); i++)
    if (strcmp(known[i].name, name) == 0)
      return true;
  return false;
}

/* A path need not be UTF-8. */
const char *keep(struct trial *trial, char *text) {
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
  int status = unknown
                   ? complain(EXIT_USAGE,
                              "unknown subject \"%s\" (known:%s shuffle, or the path of a backend)",
                              unknown, names)
                   : 0;
  free(unknown);
  json_decref(named);
  return status;
}

bool can_open(const char *backend, const char *settings) {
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

struct subject *find_subject(struct trial *trial, const char *name) {
  for (size_t i = 0; name && i < trial->subject_count; i++)
    if (strcmp(trial->subjects[i].name, name) == 0)
      return &trial->subjects[i];
  return NULL;
}

const struct subject *find_simulated(const struct trial *trial) {
  for (size_t i = 0; i < trial->subject_count; i++) {
    const struct subject *subject = &trial->subjects[i];
    struct settings settings = {0};
    if (subject->backend && settings_parse(&settings, getenv("GYRE_OPTIONS")) == 0 &&
        settings_parse(&settings, subject->settings) == 0 &&
        settings_get(&settings, "virtual_time", 0))
      return subject;
  }
  return NULL;
}

int add_subject(struct trial *trial, struct subject subject) {
  if (find_subject(trial, subject.name))
    return 0;
  if (trial->subject_count == SUBJECTS_MAX)
    return complain(EXIT_USAGE, "the sweeps make more than %d subjects", SUBJECTS_MAX);
  trial->subjects[trial->subject_count++] = subject;
  return 0;
}

static int leave_out(struct trial *trial, const char *name, const char *reason) {
  if (trial->wanted)
    return complain(EXIT_USAGE, "%s", reason);
  add_note(trial->results, format_text("%s is left out: %s", name, reason));
  return 0;
}

static int add_gyre(struct trial *trial, struct subject subject) {
  /* A fault in the settings stops epoll too, and that comes first. */
  if (!can_open(backend_argument(&subject), NULL))
    return subject.versus ? leave_out(trial, subject.name, gyre_last_error())
                          : complain(EXIT_USAGE, "%s", gyre_last_error());
  if (subject.kind != ON_NATIVE) {
    char *drop_in = find_drop_in();
    if (!drop_in)
      return EXIT_FAILURE;
    subject.library = keep(trial, drop_in);
  }
  int status = add_subject(trial, subject);
  return status ? status : add_variants(trial, &subject);
}

static int add_standard(struct trial *trial, struct subject subject) {
  int status = 0;
  if (strcmp(subject.name, BASELINE) == 0 && trial->libuv)
    status = find_reference(trial, &subject.library);
  if (status)
    return status;
  if (subject.kind == ON_LIBURING && trial->without_ring)
    return leave_out(trial, subject.name, trial->without_ring);
  return subject.backend ? add_gyre(trial, subject) : add_subject(trial, subject);
}

/* It runs whatever io_uring runs, under the drop-in and through the native API. */
static int add_named(struct trial *trial, struct subject subject, unsigned kinds) {
  subject.program = "bench-uv";
  subject.kind = ON_UV;
  subject.versus = "epoll";
  int status = add_gyre(trial, subject);
  if (status || !(kinds & ON_NATIVE))
    return status;
  subject.name = keep(trial, format_text("native-%s", subject.name));
  subject.program = "bench-native";
  subject.kind = ON_NATIVE;
  subject.versus = find_subject(trial, "native-epoll") ? "native-epoll" : "epoll";
  return add_gyre(trial, subject);
}

/* Without libuv, a Gyre subject that would have no ratio is set against the first one that runs
 * the same program. */
static void pair_without_baseline(struct trial *trial) {
  for (size_t i = 0; i < trial->subject_count; i++) {
    struct subject *subject = &trial->subjects[i];
    for (size_t j = 0; j < i && subject->backend && !find_subject(trial, subject->versus); j++)
      if (strcmp(trial->subjects[j].program, subject->program) == 0)
        subject->versus = trial->subjects[j].name;
  }
}

void drop_baseline(struct trial *trial) {
  memmove(trial->subjects, trial->subjects + 1, --trial->subject_count * sizeof *trial->subjects);
  json_object_del(json_object_get(trial->results, "versions"), BASELINE);
  pair_without_baseline(trial);
}

static int check_sweeps_apply(const struct trial *trial) {
  if (trial->cross && trial->sweep_count == 0)
    return complain(EXIT_USAGE, "--cross needs --sweep");
  for (size_t i = 0; i < trial->subject_count; i++)
    if (trial->subjects[i].backend)
      return 0;
  return trial->sweep_count ? complain(EXIT_USAGE, "--sweep needs a subject that is Gyre") : 0;
}

int choose_subjects(struct trial *trial, unsigned kinds) {
  struct named_backends named = {0};
  int status = find_named_backends(trial, &named);
  if (!status && named.patterns)
    status = check_wanted(named.patterns, kinds);
  for (size_t i = 0; !status && i < COUNT_OF(known); i++)
    if (known[i].kind & kinds && (!named.patterns || list_matches(named.patterns, known[i].name)))
      status = add_standard(trial, known[i]);
  for (size_t i = 0; !status && i < named.count; i++)
    status = add_named(trial, named.each[i], kinds);
  if (status)
    return status;
  if (trial->subject_count == 0)
    return complain(EXIT_USAGE, "--subjects names none");
  if (!find_subject(trial, BASELINE))
    pair_without_baseline(trial);
  return check_sweeps_apply(trial);
}

static json_t *optional_text(const char *text) {
  return text ? json_text(text) : NULL;
}

/* "a=1,b=2" as an object, or NULL. */
static json_t *describe_settings(const char *settings) {
  if (!settings)
    return NULL;
  json_t *object = json_object();
  char *copy = format_text("%s", settings);
  for (char *rest = copy, *value; (value = strsep(&rest, ","));) {
    const char *name = strsep(&value, "=");
    json_object_set_new(object, name, optional_text(value));
  }
  free(copy);
  return object;
}

json_t *add_series(json_t *workload, const struct subject *subject) {
  json_t *all = json_object_get(workload, "series");
  json_array_append_new(all, json_pack("{so so* so* so* so* s[]}", "name", json_text(subject->name),
                                       "versus", optional_text(subject->versus), "backend",
                                       optional_text(subject->backend), "backend_file",
                                       optional_text(subject->file), "settings",
                                       describe_settings(subject->settings), "samples"));
  return json_array_get(all, json_array_size(all) - 1);
}

char *check_report(const struct child *child) {
  const char *expected = child->subject->backend;
  FILE *report = fopen(child->report, "re");
  char *fault = NULL;
  bool reported = false;
  for (char name[256]; !fault && report && fscanf(report, "%*d %255[^\n]", name) == 1;
       reported = true)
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
