/* What the subcommands of `gyre` share. */
#ifndef GYRE_CLI_H
#define GYRE_CLI_H

#include <getopt.h>
#include <stdbool.h>
#include <stddef.h>

/* Exit statuses, as env(1) and shells have them. */
enum { EXIT_USAGE = 2, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

/* Each gets the arguments from its own name on, and returns the exit status. */
int command_run(int argc, char **argv);
int command_stat(int argc, char **argv);
int command_probe(int argc, char **argv);
int command_bench(int argc, char **argv);
int command_compare(int argc, char **argv);
int command_explore(int argc, char **argv);
int command_check(int argc, char **argv);

/* main.c: prints "gyre: ..." and a newline to standard error, and returns `status`. */
int complain(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* asprintf that exits if memory runs out. */
char *format_text(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* options.c. Letter case, and - for _, make no difference to any of these. */

/* getopt_long, with -h. An option that stands where a value should is an error. */
int next_option(int argc, char **argv, const struct option *options, bool ends_at_operand);
/* A copy in lower case, without spaces, and with _ for -. */
char *clean_word(const char *text, size_t length);
/* The next item of a list with commas, cleaned, or NULL at its end. */
char *next_item(const char **list);
/* Whether such a list has a pattern for `name`. */
bool list_matches(const char *list, const char *name);

/* These read `optarg`. They give 0, or complain and give an exit status. */
int parse_number(const char *option, double min, double max, double *out);
/* A whole number from 1 to `max`. */
int parse_count(const char *option, unsigned max, unsigned *out);

/* lines.c */

typedef void visit_fn(const char *text, void *context);
/* A file that cannot be read has no lines. */
void for_each_line(const char *path, visit_fn *visit, void *context);
/* Where a line's word with this index starts, or its end. */
const char *word_at(const char *line, unsigned index);

/* output.c. A `mark` is text near the start of every file of some kind. */

/* Whether it is a regular file that is neither empty nor of that kind. */
bool holds_something_else(const char *path, const char *mark);
/* The files need not exist. NULL is no file. */
bool is_same_file(const char *path, const char *other);
/* 0 if the file can be written and nothing else is in it. Or else complains, and gives a status. */
int check_output(const char *path, const char *mark, const char *kind);
/* The same for a file that is added to, which needs no right to its folder if it exists. */
int check_appended_output(const char *path, const char *mark, const char *kind);
/* If it fails, it complains, and the file is as it was. */
bool write_output(const char *path, const char *text);
/* Prints the prefix, and the word quoted for a shell. Nothing if the word is NULL. */
void print_shell_word(const char *prefix, const char *word);

/* paths.c. Each returns an allocated absolute path, or complains and returns NULL. They look beside
 * the running `gyre`, so they work in the build folder and under any prefix. */
char *find_drop_in(void);
/* `installed` is relative to <libexecdir>/gyre, and `built` to the build folder. */
char *find_helper(const char *installed, const char *built);

/* launch.c. These return 0, or complain and return an exit status. */

/* Checks that a loop can be made on `backend` (NULL: as the environment says), and exports it. */
int choose_backend(const char *backend);
/* Appends "name=value" to $GYRE_OPTIONS. */
void add_setting(const char *setting);
/* --backend, --set, --fast, --virtual-time and --seed, as rows for getopt_long. The function is
 * false for other letters. */
#define LOOP_OPTIONS                                                                               \
  {"backend", required_argument, NULL, 'b'}, {"set", required_argument, NULL, 'o'},                \
      {"fast", no_argument, NULL, 'f'}, {"virtual-time", no_argument, NULL, 'v'}, {                \
    "seed", required_argument, NULL, 's'                                                           \
  }
bool take_loop_option(int letter, const char **backend);
/* Keeps traces and statistics from the programs that are tested or measured. */
void stop_observing(void);
/* Puts a library in front of $LD_PRELOAD. */
int preload(const char *library);
/* Where execvp would look for a program, allocated, or NULL. */
char *search_path(const char *program);
/* Returns only if the program cannot be started. */
int exec_program(char **argv);

/* executable.c */

enum { SCRIPT_BYTES = 64 << 10 };
struct executable {
  bool has_libuv;       /* or Gyre itself */
  const char *obstacle; /* why a preload would not reach a libuv in it, after "it"; or NULL */
  char *script;         /* the start of its text, allocated, if it is one */
};
struct executable examine_executable(const char *path);

/* reach.c: warns if the command's libuv will not be Gyre, or it seems to have none. */
void warn_if_out_of_reach(const char *const *argv);

/* If this variable names a file, each loop appends a line to it when it gets a backend, and another
 * if it falls back: the process id, a space, and the backend's name. */
#define REPORT_VARIABLE "GYRE_REPORT"

#endif
