/* What a process can ask about itself: environment, paths, user, title, clocks and libraries. */
#include "libuv.h"

#include <grp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/utsname.h>

enum { NOBODY_HAS_THIS_ID = 1999999999 };

/* The whole convention for returning a string, with the tightest buffers. */
static void assert_returns(int (*call)(char *, size_t *), const char *expected) {
  char buffer[PATH_MAX];
  size_t length = strlen(expected);
  size_t size = length;
  assert_int_equal(call(buffer, &size), UV_ENOBUFS);
  assert_int_equal(size, length + 1);
  assert_ok(call(buffer, &size));
  assert_int_equal(size, length);
  assert_string_equal(buffer, expected);
  assert_int_equal(call(NULL, &size), UV_EINVAL);
  assert_int_equal(call(buffer, NULL), UV_EINVAL);
}

static int get_variable(char *buffer, size_t *size) {
  return uv_os_getenv("GYRE_TEST_VARIABLE", buffer, size);
}

TEST(variables_are_set_read_and_unset) {
  assert_ok(uv_os_setenv("GYRE_TEST_VARIABLE", "old"));
  assert_ok(uv_os_setenv("GYRE_TEST_VARIABLE", "a=b"));
  assert_returns(get_variable, "a=b");
  assert_ok(uv_os_unsetenv("GYRE_TEST_VARIABLE"));
  assert_int_equal(get_variable((char[8]){0}, &(size_t){8}), UV_ENOENT);
  assert_int_equal(uv_os_setenv("a=b", "c"), UV_EINVAL);
  assert_int_equal(uv_os_setenv("a", NULL), UV_EINVAL);
  assert_int_equal(uv_os_unsetenv(NULL), UV_EINVAL);
}

TEST(the_environment_is_listed_without_malformed_entries) {
  char **saved = environ;
  environ = (char *[]){(char[]){"A=b=c"}, (char[]){"stray"}, (char[]){"EMPTY="}, NULL};
  uv_env_item_t *items;
  int count;
  int error = uv_os_environ(&items, &count);
  environ = saved;
  assert_ok(error);
  for (int i = 0; i < count; i++)
    note("%s[%s]", items[i].name, items[i].value);
  uv_os_free_environ(items, count);
  assert_notes("A[b=c] EMPTY[]");
}

TEST(home_and_temporary_directories_follow_the_environment) {
  const char *by_rising_rank[] = {"TEMPDIR", "TEMP", "TMP", "TMPDIR"};
  const char *scratch_base = getenv("TMPDIR");
  for (size_t i = 0; i < COUNT_OF(by_rising_rank); i++)
    unsetenv(by_rising_rank[i]);
  unsetenv("HOME");
  assert_returns(uv_os_tmpdir, "/tmp");
  assert_returns(uv_os_homedir, getpwuid(geteuid())->pw_dir);
  for (size_t i = 0; i < COUNT_OF(by_rising_rank); i++) {
    setenv(by_rising_rank[i], by_rising_rank[i], 1);
    assert_returns(uv_os_tmpdir, by_rising_rank[i]);
  }
  setenv("TMPDIR", "/", 1);
  assert_returns(uv_os_tmpdir, "/");
  setenv("TMPDIR", "/a/", 1);
  char path[8];
  size_t size = sizeof path;
  assert_ok(uv_os_tmpdir(path, &size));
  assert_string_equal(path, "/a");
  assert_int_equal(size, 2);
  setenv("HOME", "/some/where", 1);
  assert_returns(uv_os_homedir, "/some/where");
  setenv("TMPDIR", scratch_base ? scratch_base : "/tmp", 1);
}

TEST(the_working_directory_changes) {
  char path[PATH_MAX];
  assert_ok(mkdir("inner", 0700));
  assert_non_null(realpath("inner", path));
  assert_int_equal(uv_chdir("missing"), UV_ENOENT);
  assert_ok(uv_chdir("inner"));
  assert_returns(uv_cwd, path);
  assert_ok(rmdir(path));
  assert_int_equal(uv_cwd(path, &(size_t){sizeof path}), UV_ENOENT);
  assert_ok(uv_chdir("/"));
  assert_returns(uv_cwd, "/");
}

TEST(the_path_of_the_program_is_cut_to_fit) {
  char expected[PATH_MAX];
  char path[PATH_MAX];
  assert_non_null(realpath("/proc/self/exe", expected));
  size_t size = sizeof path;
  assert_ok(uv_exepath(path, &size));
  assert_string_equal(path, expected);
  assert_int_equal(size, strlen(expected));
  for (size_t room = 2; room > 0; room--) {
    size = room;
    assert_ok(uv_exepath(path, &size));
    assert_string_equal(path, room == 2 ? "/" : "");
    assert_int_equal(size, room - 1);
  }
  assert_int_equal(uv_exepath(path, &size), UV_EINVAL);
}

TEST(the_user_is_looked_up) {
  uv_passwd_t user;
  assert_ok(uv_os_get_passwd(&user));
  const struct passwd *expected = getpwuid(geteuid());
  assert_string_equal(user.username, expected->pw_name);
  assert_string_equal(user.homedir, expected->pw_dir);
  assert_string_equal(user.shell, expected->pw_shell);
  assert_int_equal(user.uid, expected->pw_uid);
  assert_int_equal(user.gid, expected->pw_gid);
  uv_os_free_passwd(&user);
  assert_null(user.shell);
  uv_os_free_passwd(&user);
  uv_os_free_passwd(NULL);
  assert_int_equal(uv_os_get_passwd(NULL), UV_EINVAL);
}

/* Stands in for libc's, as a group with members and a long entry cannot be counted on. */
int getgrgid_r(gid_t id, struct group *group, char *scratch, size_t size, struct group **found) {
  static char name[] = "staff";
  static char *members[3];
  *found = NULL;
  if (id == NOBODY_HAS_THIS_ID)
    return 0;
  if (size < 20000)
    return ERANGE;
  members[0] = memcpy(scratch, "one", 4);
  members[1] = memcpy(scratch + 4, "two", 4);
  *group = (struct group){.gr_name = name, .gr_gid = id, .gr_mem = members};
  *found = group;
  return 0;
}

TEST(other_users_and_groups_are_looked_up) {
  since_libuv(45);
  uv_passwd_t user;
  assert_ok(uv_os_get_passwd2(&user, 0));
  assert_string_equal(user.username, "root");
  uv_os_free_passwd(&user);
  assert_int_equal(uv_os_get_passwd2(&user, NOBODY_HAS_THIS_ID), UV_ENOENT);

  uv_group_t group;
  assert_int_equal(uv_os_get_group(&group, NOBODY_HAS_THIS_ID), UV_ENOENT);
  assert_int_equal(uv_os_get_group(NULL, 50), UV_EINVAL);
  assert_ok(uv_os_get_group(&group, 50));
  note("%s %lu %s %s", group.groupname, group.gid, group.members[0], group.members[1]);
  assert_notes("staff 50 one two");
  assert_null(group.members[2]);
  uv_os_free_group(&group);
  assert_null(group.groupname);
  uv_os_free_group(NULL);
}

TEST(the_title_takes_the_place_of_the_arguments) {
  static char memory[] = "program\0argument\0environment";
  char *argv[] = {memory, memory + 8, NULL};
  char title[32];
  assert_int_equal(uv_set_process_title("early"), UV_ENOBUFS);
  assert_int_equal(uv_get_process_title(title, sizeof title), UV_ENOBUFS);
  assert_ptr_equal(uv_setup_args(0, argv), argv);
  char **copy = uv_setup_args(2, argv);
  assert_ok(uv_get_process_title(title, 8));
  assert_string_equal(title, "program");
  assert_int_equal(uv_get_process_title(title, 7), UV_ENOBUFS);
  assert_int_equal(uv_get_process_title(title, 0), UV_EINVAL);

  assert_ok(uv_set_process_title("a title that is far too long"));
  assert_ok(uv_get_process_title(title, sizeof title));
  assert_string_equal(title, "a title that is ");
  assert_ok(uv_set_process_title("%s"));
  assert_memory_equal(memory, "%s\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0environment", sizeof memory);
  assert_ok(prctl(PR_GET_NAME, title));
  assert_string_equal(title, "%s");
  assert_string_equal(copy[0], "program");
  assert_string_equal(copy[1], "argument");
  assert_null(copy[2]);
}

TEST(the_process_and_its_host_are_named) {
  assert_int_equal(uv_os_getpid(), getpid());
  assert_int_equal(uv_os_getppid(), getppid());
  assert_int_equal(uv_open_osfhandle(uv_get_osfhandle(7)), 7);
  struct utsname expected;
  uv_utsname_t system;
  assert_ok(uname(&expected));
  assert_ok(uv_os_uname(&system));
  assert_string_equal(system.sysname, expected.sysname);
  assert_string_equal(system.release, expected.release);
  assert_string_equal(system.version, expected.version);
  assert_string_equal(system.machine, expected.machine);
  assert_int_equal(uv_os_uname(NULL), UV_EINVAL);
  assert_returns(uv_os_gethostname, expected.nodename);
}

static void assert_usage(int who) {
  struct rusage before;
  struct rusage after;
  uv_rusage_t usage;
  assert_ok(getrusage(who, &before));
  assert_ok(who == RUSAGE_SELF ? uv_getrusage(&usage) : uv_getrusage_thread(&usage));
  assert_ok(getrusage(who, &after));
  assert_in_range(usage.ru_minflt, before.ru_minflt, after.ru_minflt);
  assert_in_range(usage.ru_nvcsw, before.ru_nvcsw, after.ru_nvcsw);
  assert_true(usage.ru_maxrss > 0);
}

static void nap(void *unused) {
  (void)unused;
  sleep_ms(1);
}

TEST(usage_is_counted_for_the_process_and_the_thread) {
  since_libuv(50);
  uv_thread_t other;
  assert_ok(uv_thread_create(&other, nap, NULL));
  assert_ok(uv_thread_join(&other));
  assert_usage(RUSAGE_SELF);
  assert_usage(RUSAGE_THREAD);
}

TEST(clocks_agree_with_the_system) {
  since_libuv(45);
  uv_timespec64_t now;
  uint64_t before_ns = clock_ns();
  uint64_t fine_ns = uv_hrtime();
  assert_ok(uv_clock_gettime(UV_CLOCK_MONOTONIC, &now));
  assert_true(fine_ns >= before_ns);
  assert_in_range(now.tv_sec * 1000 * MS + now.tv_nsec, fine_ns, clock_ns());

  uv_timeval64_t day;
  time_t before_s = time(NULL);
  assert_ok(uv_clock_gettime(UV_CLOCK_REALTIME, &now));
  assert_ok(uv_gettimeofday(&day));
  assert_in_range(now.tv_sec, before_s, day.tv_sec);
  assert_in_range(day.tv_sec, before_s, time(NULL) + 1);
  assert_in_range(day.tv_usec, 0, 999999);
  assert_int_equal(uv_clock_gettime((uv_clock_id)2, &now), UV_EINVAL);
  assert_int_equal(uv_clock_gettime(UV_CLOCK_REALTIME, NULL), UV_EFAULT);
  assert_int_equal(uv_gettimeofday(NULL), UV_EINVAL);
}

static void ignore(int number) {
  (void)number;
}

static void sleep_through_a_signal(void) {
  signal(SIGALRM, ignore);
  assert_ok(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 5000}, NULL));
  uint64_t start_ns = clock_ns();
  uv_sleep(50);
  assert_true(clock_ns() - start_ns >= 50 * MS);
}

TEST(a_signal_does_not_shorten_a_sleep) {
  run_in_child(sleep_through_a_signal);
}

TEST(libraries_load_or_say_why_not) {
  uv_lib_t library;
  assert_int_equal(uv_dlopen("./missing.so", &library), -1);
  assert_non_null(strstr(uv_dlerror(&library), "./missing.so"));
  uv_dlclose(&library);

  double (*root)(double) = NULL;
  assert_ok(uv_dlopen("libm.so.6", &library));
  assert_string_equal(uv_dlerror(&library), "no error");
  assert_int_equal(uv_dlsym(&library, "no_such_symbol", (void **)&root), -1);
  assert_non_null(strstr(uv_dlerror(&library), "no_such_symbol"));
  assert_ok(uv_dlsym(&library, "sqrt", (void **)&root));
  assert_true(root(49) == 7);
  uv_dlclose(&library);
  assert_string_equal(uv_dlerror(&library), "no error");
}
