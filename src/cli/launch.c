/* Sets up the environment of a program that is to run on Gyre. */
#include "base/base.h"
#include "cli.h"

#include <errno.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static bool has_seed;

static void extend(const char *variable, const char *item, char separator, bool in_front) {
  const char *old = getenv(variable);
  char *value = !old || !old[0] ? format_text("%s", item)
                                : format_text("%s%c%s", in_front ? item : old, separator,
                                              in_front ? old : item);
  setenv(variable, value, 1);
  free(value);
}

/* The program may change its directory before it makes a loop. A name stays as it is. */
static char *absolute_backend(const char *backend, size_t length) {
  length = trim_spaces(&backend, length);
  char *text = format_text("%.*s", (int)length, backend);
  const char *ending = strrchr(text, '.');
  bool is_file = strchr(text, '/') || (ending && strcmp(ending, ".so") == 0);
  char *path = is_file ? realpath(text, NULL) : NULL;
  if (!path)
    return text;
  free(text);
  return path;
}

static void add_one_setting(const char *setting, size_t length) {
  size_t name_length = strcspn(setting, "=,");
  char *name = clean_word(setting, name_length);
  char *value = name_length < length && strcmp(name, "shuffle_over") == 0
                    ? absolute_backend(setting + name_length + 1, length - name_length - 1)
                    : NULL;
  char *item =
      value ? format_text("%s=%s", name, value) : format_text("%.*s", (int)length, setting);
  extend("GYRE_OPTIONS", item, ',', false);
  free(item);
  free(value);
  free(name);
}

void add_setting(const char *setting) {
  for (size_t length; *setting; setting += length + (setting[length] == ','))
    add_one_setting(setting, length = strcspn(setting, ","));
}

void stop_observing(void) {
  unsetenv("GYRE_TRACE");
  unsetenv("GYRE_STATS");
  unsetenv("GYRE_STATS_FILE");
}

bool take_loop_option(int letter, const char **backend) {
  if (letter == 'b') {
    *backend = optarg;
  } else if (letter == 'f' || letter == 'v') {
    add_setting(letter == 'f' ? "fast" : "virtual_time");
  } else if (letter == 'o') {
    add_setting(optarg);
  } else if (letter == 's') {
    char *setting = format_text("seed=%s", optarg);
    add_setting(setting);
    has_seed = true;
    free(setting);
  } else {
    return false;
  }
  return true;
}

static void export_backend(const char *backend) {
  char *text = absolute_backend(backend, strlen(backend));
  setenv("GYRE_BACKEND", text, 1);
  free(text);
}

static int try_backend(void) {
  gyre_loop *loop;
  unsetenv(REPORT_VARIABLE);
  stop_observing();
  if (gyre_loop_create(NULL, &loop) != 0)
    return complain(EXIT_USAGE, "%s", gyre_last_error());
  const char *name = gyre_loop_backend(loop);
  if (has_seed && list_matches("epoll,io_uring", name) &&
      !gyre_loop_setting(loop, "virtual_time", 0))
    return complain(EXIT_USAGE,
                    "--seed does nothing on %s; add --backend shuffle or --virtual-time", name);
  return 0;
}

/* In a child, so that the trial leaves nothing behind: the end of a ring interrupts its thread. */
int choose_backend(const char *backend) {
  if (backend || (backend = getenv("GYRE_BACKEND")))
    export_backend(backend);
  /* If it is ignored, there is no status to wait for. The program is to inherit that. */
  sighandler_t inherited = signal(SIGCHLD, SIG_DFL);
  pid_t child = fork();
  if (child == 0)
    _exit(try_backend());
  if (child < 0)
    return complain(EXIT_FAILURE, "cannot fork: %s", strerror(errno));
  int status = 0;
  waitpid(child, &status, 0);
  signal(SIGCHLD, inherited);
  if (WIFSIGNALED(status))
    return complain(EXIT_FAILURE, "the backend crashed while opening: %s",
                    strsignal(WTERMSIG(status)));
  return WEXITSTATUS(status);
}

/* LD_PRELOAD cannot hold a space, and LD_LIBRARY_PATH can. The drop-in is then named by an alias,
 * since a program's RPATH would find its own libuv.so.1 first. */
static int preload_by_alias(const char *library) {
  char *copy = format_text("%s", library);
  const char *folder = dirname(copy);
  char *alias = format_text("%s/" DROP_IN_ALIAS, folder);
  int status = 0;
  if (strpbrk(folder, ":;") || access(alias, R_OK) != 0) {
    status = complain(EXIT_FAILURE,
                      "cannot preload %s: the loader splits paths at colons and spaces", library);
  } else {
    extend("LD_LIBRARY_PATH", folder, ':', false);
    extend("LD_PRELOAD", DROP_IN_ALIAS, ':', true);
  }
  free(alias);
  free(copy);
  return status;
}

int preload(const char *library) {
  /* The drop-in gives this default too, but a program's own defaults would hide it. */
  extend("ASAN_OPTIONS", "verify_asan_link_order=0", ':', true);
  if (strpbrk(library, " :"))
    return preload_by_alias(library);
  extend("LD_PRELOAD", library, ':', true);
  return 0;
}

char *search_path(const char *program) {
  if (strchr(program, '/'))
    return format_text("%s", program);
  const char *folders = getenv("PATH");
  for (const char *rest = folders ? folders : "/bin:/usr/bin";; rest++) {
    size_t length = strcspn(rest, ":");
    char *path = format_text("%.*s/%s", length ? (int)length : 1, length ? rest : ".", program);
    struct stat about;
    if (access(path, X_OK) == 0 && stat(path, &about) == 0 && !S_ISDIR(about.st_mode))
      return path;
    free(path);
    rest += length;
    if (!*rest)
      return NULL;
  }
}

/* The kernel gives ENOENT for a missing interpreter too. */
static const char *why_not_found(const char *program) {
  char *path = search_path(program);
  bool exists = path && access(path, F_OK) == 0;
  char *script = exists ? examine_executable(path).script : NULL;
  bool has_return = script && script[strcspn(script, "\r\n")] == '\r';
  free(script);
  free(path);
  if (has_return)
    return "its #! line ends in a carriage return; save it with Unix line ends";
  return exists ? "its interpreter or loader is missing" : strerror(ENOENT);
}

int exec_program(char **argv) {
  execvp(argv[0], argv);
  if (errno == ENOENT)
    return complain(EXIT_NOT_FOUND, "cannot run %s: %s", argv[0], why_not_found(argv[0]));
  return complain(EXIT_CANNOT_RUN, "cannot run %s: %s", argv[0], strerror(errno));
}
