/* What loading the drop-in brings, and what it must not do. This program is not linked to it.
 * exports.txt lists the functions that libuv 1.52.1 exports on Linux, and 1.53's addition. */
#include "check.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

enum { EXPORT_COUNT = 319 };

void fixture_prepare(void) {
}
void fixture_begin(void) {
}
void fixture_end(void) {
}

static void *load(void) {
  void *library = dlopen(DROP_IN, RTLD_NOW);
  if (!library)
    fail_msg("%s", dlerror());
  return library;
}

/* Each test loads it in a child, so that each sees a first load. */
static void check_exports(void) {
  void *library = load();
  FILE *list = fopen(EXPORTS, "r");
  assert_non_null(list);
  int found = 0;
  for (char name[64]; fscanf(list, "%63s", name) == 1;) {
    Dl_info owner;
    if (dladdr(dlsym(library, name), &owner) && strcmp(owner.dli_fname, DROP_IN) == 0)
      found++;
    else
      fprintf(stderr, "missing export: %s\n", name);
  }
  fclose(list);
  assert_int_equal(found, EXPORT_COUNT);
}

TEST(no_export_is_missing) {
  run_in_child(check_exports);
}

static int note_libuv(struct dl_phdr_info *object, size_t size, void *unused) {
  (void)size, (void)unused;
  if (strstr(basename(object->dlpi_name), "libuv"))
    note("%s", object->dlpi_name);
  return 0;
}

static void check_objects(void) {
  void *library = load();
  dl_iterate_phdr(note_libuv, NULL);
  assert_notes(DROP_IN);
  /* A program that asks for libuv by name is then given the drop-in. */
  assert_ptr_equal(dlopen("libuv.so.1", RTLD_NOW), library);
}

TEST(libuv_is_not_loaded) {
  run_in_child(check_objects);
}

struct footprint {
  long fds, threads;
  sighandler_t handlers[NSIG];
};

static struct footprint take_footprint(void) {
  struct stat tasks;
  assert_ok(stat("/proc/self/task", &tasks));
  struct footprint footprint = {count_open_fds(), (long)tasks.st_nlink - 2};
  for (int number = 1; number < NSIG; number++) {
    struct sigaction action;
    if (sigaction(number, NULL, &action) == 0)
      footprint.handlers[number] = action.sa_handler;
  }
  return footprint;
}

static void check_footprint(void) {
  struct footprint before = take_footprint();
  load();
  struct footprint after = take_footprint();
  assert_memory_equal(&before, &after, sizeof before);
}

TEST(loading_adds_no_fd_thread_or_signal_handler) {
  run_in_child(check_footprint);
}

static struct footprint unloaded;

static void check_child(void) {
  struct footprint child = take_footprint();
  assert_memory_equal(&unloaded, &child, sizeof child);
}

static void check_forks(void) {
  unloaded = take_footprint();
  void *library = load();
  run_in_child(check_child);
  assert_ok(dlclose(library));
  run_in_child(check_child);
}

/* Loading registers fork handlers, and does nothing else. */
TEST(a_program_that_only_loads_it_can_fork_also_after_dlclose) {
  run_in_child(check_forks);
}

static void *use_and_unload(void *library) {
  static _Alignas(max_align_t) char loop[4096];
  int (*init)(void *) = dlsym(library, "uv_loop_init");
  int (*end)(void *) = dlsym(library, "uv_loop_close");
  return init(loop) || end(loop) || dlclose(library) ? NULL : loop;
}

static void check_thread_end(void) {
  pthread_t thread;
  void *worked;
  assert_ok(pthread_create(&thread, NULL, use_and_unload, load()));
  assert_ok(pthread_join(thread, &worked));
  assert_non_null(worked);
  assert_null(dlopen(DROP_IN, RTLD_NOW | RTLD_NOLOAD));
}

TEST(a_thread_that_closed_a_loop_can_end_after_dlclose) {
  skip_on_musl("musl never unloads a library");
  run_in_child(check_thread_end);
}
