/* The choice of a backend, and what is said when it cannot be had. */
#include "tools.h"

#include <gyre/backend.h>

#include <dlfcn.h>
#include <stdlib.h>

static void assert_choice(const char *asked, const char *name, const char *reason) {
  gyre_loop *made;
  assert_ok(gyre_loop_create(&(gyre_options){sizeof(gyre_options), asked}, &made));
  assert_string_equal(gyre_loop_backend(made), name);
  assert_mentions(gyre_loop_backend_reason(made), reason);
  assert_ok(gyre_loop_destroy(made));
}

static void assert_no_backend(const char *asked, int error, const char *words) {
  assert_no_loop(&(gyre_options){sizeof(gyre_options), asked}, error, words);
}

TEST(names_are_read_as_people_type_them) {
  const char *const rings[] = {"io_uring", "IO-URING", " io uring\n", "iouring", "uring"};
  for (size_t i = 0; i < COUNT_OF(rings); i++)
    assert_choice(rings[i], "io_uring", "asked for by name: a ring of ");
  assert_choice(" Epoll ", "epoll", "asked for by name");
  assert_choice("AUTO", "io_uring", "auto chose io_uring");
  assert_choice("", "io_uring", "auto chose io_uring");
}

static void choose_by_environment(void) {
  setenv("GYRE_BACKEND", "kqueue", 1);
  assert_no_backend(NULL, -EINVAL, "unknown backend \"kqueue\" (known: auto, io_uring, epoll");
  assert_choice("epoll", "epoll", "");
  unsetenv("GYRE_BACKEND");
  assert_choice(NULL, "io_uring", "auto");
}

TEST(the_option_outranks_the_environment_which_defaults_to_auto) {
  run_in_child(choose_by_environment);
}

static void read_settings_of_the_environment(void) {
  int64_t value = -1;
  setenv("GYRE_OPTIONS", " Ring-Size = 8 ,mine.depth=3", 1);
  assert_ok(gyre_environment_setting("sqpoll", &value));
  assert_int_equal(value, -1);
  assert_ok(gyre_environment_setting("ring_size", &value));
  assert_int_equal(value, 8);
  assert_ok(gyre_environment_setting("mine.depth", &value));
  assert_int_equal(value, 3);
  setenv("GYRE_OPTIONS", "ring_size=16,colour", 1);
  assert_int_equal(gyre_environment_setting("ring_size", &value), -EINVAL);
  assert_int_equal(value, 3);
  assert_mentions(gyre_last_error(), "unknown setting \"colour\" (known: ");
  assert_string_equal(strchr(gyre_last_error(), '\0') - 1, ")"); /* the list is whole */
}

TEST(settings_of_the_environment_can_be_read_without_a_loop) {
  run_in_child(read_settings_of_the_environment);
}

TEST(a_path_that_holds_no_backend_is_named) {
  assert_no_backend("./missing.so", -ENOENT, "missing.so");
  write_file("text.so", "text", 4);
  assert_no_backend(" ./text.so ", -ENOENT, "text.so: ");
  Dl_info library;
  assert_true(dladdr(gyre_version(), &library));
  assert_no_backend(library.dli_fname, -EINVAL, "does not define gyre_backend_plugin");
  static char long_path[5000];
  memset(long_path, '/', sizeof long_path - 1);
  assert_no_backend(long_path, -ENAMETOOLONG, "longer than");
}

static int refuse_to_open(gyre_host *host, gyre_backend **out UNUSED) {
  host->explain(host, "it is out of order");
  return -ENODEV;
}

static void register_backends(void) {
  /* Only `open` is ever called. */
  static gyre_backend_type type;
  memset(&type, 1, sizeof type);
  type.name = "Broken";
  type.open = refuse_to_open;
  assert_int_equal(gyre_backend_register(&type), -EPROTO);
  assert_mentions(gyre_last_error(), "interface version");
  type.version = GYRE_BACKEND_VERSION;
  type.cancel = NULL;
  assert_int_equal(gyre_backend_register(&type), -EINVAL);
  assert_mentions(gyre_last_error(), "needs cancel");
  type.submit = NULL;
  gyre_backend_type other = type;
  other.wait = NULL;
  assert_int_equal(gyre_backend_register(&other), -EINVAL);
  assert_ok(gyre_backend_register(&type));
  assert_int_equal(gyre_backend_register(&type), -EEXIST);
  assert_no_backend("broken", -ENODEV, "the Broken backend is unavailable: it is out of order");
}

TEST(a_registered_backend_is_checked_and_explains_itself) {
  run_in_child(register_backends);
}

static void take_a_turn(void) {
  turns(1);
}

static void hop_between_threads(void) {
  use_loop_with((gyre_options){.backend = "auto"});
  int fds[2];
  struct call call = {0};
  char byte;
  make_socket_pair(fds);
  start_recv(&call, fds[0], &byte, 1);
  for (int hop = 0; hop < 8; hop++)
    on_another_thread(take_a_turn);
  assert_string_equal(gyre_loop_backend(loop), "epoll");
  assert_mentions(gyre_loop_backend_reason(loop), "moving between threads");
  assert_in_range(counters().backend_rebuilds, 1, 7);
  feed(fds, "x");
  assert_int_equal(result_of(&call), 1);
}

TEST(auto_leaves_the_ring_when_the_loop_keeps_changing_thread) {
  run_in_child(hop_between_threads);
}

TEST(every_mode_of_the_ring_works_and_is_described) {
  static const char *const modes[][2] = {
      {"task_run=defer,ring_size=5", "a ring of 8 entries with deferred task work"},
      {"task_run=coop", "cooperative"},
      {"task_run=interrupt", "interrupting"},
      {"sqpoll", "SQPOLL"}};
  for (size_t i = 0; i < COUNT_OF(modes); i++) {
    use_loop_with((gyre_options){.backend = "io_uring", .settings = modes[i][0]});
    assert_mentions(gyre_loop_backend_reason(loop), modes[i][1]);
    assert_loop_works();
  }
  use_loop_with((gyre_options){0});
}
