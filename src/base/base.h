/* Memory, errors, settings, fork detection and syscall helpers. Nothing here knows a loop. */
#ifndef GYRE_BASE_H
#define GYRE_BASE_H

#include <gyre.h>

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define UNLIKELY(condition) __builtin_expect((condition), 0)

#define NS_PER_US 1000
#define NS_PER_MS 1000000
#define NS_PER_S 1000000000

enum { ERROR_TEXT_SIZE = 640 };
/* Copying more than this on the loop's thread would hold it up for longer than a hand-off costs. */
enum { COPY_MAX_BYTES = 512 << 10 };

/* Sets the text of gyre_last_error, and returns `error`. */
int fail_with(int error, const char *format, ...) __attribute__((format(printf, 2, 3)));

void *allocate_zeroed(size_t size);
/* Makes room for `needed` items, zeroing the new ones. Returns the array, or NULL. */
void *grow_array(void *items, size_t *count, size_t needed, size_t item_size);
/* The same for a table by fd, of which a loop may use a few items far apart. */
void *grow_table(void *items, size_t *count, size_t needed, size_t item_size);
void free_table(void *items, size_t count, size_t item_size);

/* Moves `*text` past its leading spaces, and gives its length without those at either end. */
size_t trim_spaces(const char **text, size_t length);
/* Copies a name as people type it into its clean form: trimmed, lower case, '_' for '-'.
 * False if it had to be cut. */
bool clean_name(char *clean, size_t size, const char *text, size_t length);

/* The length of the UTF-8 sequence at `text`, or 0 if it is not one. */
size_t utf8_length(const unsigned char *text);

enum { SETTINGS_MAX = 32, SETTING_NAME_SIZE = 32 };

struct settings {
  size_t count;
  struct setting {
    char name[SETTING_NAME_SIZE];
    int64_t value;
  } items[SETTINGS_MAX];
};

/* Adds to `settings`; a later value wins. `text` may be NULL. Sets gyre_last_error. */
int settings_parse(struct settings *settings, const char *text);
int settings_parse_environment(struct settings *settings);
/* The word or the path that a value stands for, of a setting that has those. */
const char *setting_text(const char *name, int64_t value);
int64_t settings_get(const struct settings *settings, const char *name, int64_t fallback);

/* A number that differs from the parent's in a forked child. It is never 0. */
uint64_t fork_epoch(void);

/* The word that holds it, if the kernel wipes that in a child. Otherwise one that matches nothing.
 */
extern const uint64_t *wiped_epoch __attribute__((visibility("hidden")));

/* Makes no call, and so may be false although the epoch is this process's. It must not be 0. */
static inline bool is_surely_this_process(uint64_t epoch) {
  return __atomic_load_n(__atomic_load_n(&wiped_epoch, __ATOMIC_RELAXED), __ATOMIC_RELAXED) ==
         epoch;
}

static inline bool is_this_process(uint64_t epoch) {
  return !UNLIKELY(!is_surely_this_process(epoch)) || fork_epoch() == epoch;
}

/* For a process that knows itself to be new, although it may have run no fork handler. */
void fork_check_pid(void);
/* Makes fork_epoch change, in a kernel that does not. */
void fork_forget_epoch(void);
/* It changes in both processes, and with each spawn. */
unsigned fork_count(void);

struct fork_state {
  uint64_t epoch;       /* of the process that made the loop's kernel objects */
  uint64_t child_epoch; /* of the last child that dropped its parent's */
  void (*leave_parent)(gyre_loop *loop);
};

/* A zeroed one is unlocked. */
struct recursive_lock {
  pthread_mutex_t mutex;
  _Atomic uintptr_t holder;
  unsigned retakes;
};

void recursive_lock(struct recursive_lock *lock);
/* False once CLOCK_REALTIME has passed `limit`. */
bool recursive_lock_until(struct recursive_lock *lock, const struct timespec *limit);
void recursive_unlock(struct recursive_lock *lock);

enum process_event { BEFORE_FORK, IN_FORKED_CHILD, AT_EXIT };

/* Called on whichever thread forks or exits, with its lock held. A child inherits none. */
struct process_hook {
  gyre_link link;
  uint64_t epoch; /* of the process that it is registered in, or 0 */
  struct recursive_lock lock;
  bool is_locked_for_fork;
  void (*run)(struct process_hook *hook, enum process_event event);
};

/* Does nothing to one that is registered. False without memory, and once the process is exiting. */
bool process_hook_add(struct process_hook *hook,
                      void (*run)(struct process_hook *, enum process_event));
void process_hook_remove(struct process_hook *hook);

/* The process's own locks, in the order in which a thread may take them. */
enum process_lock {
  POOL_LOCK,
  STATS_LOCK,
  RECORDER_LOCK,
  SEGMENT_LOCK,
  TRACE_LOCK,
  CLOSED_RINGS_LOCK,
  SIGNALS_LOCK,
  PROCESS_LOCKS
};

/* Runs before the program's constructors, also in a static link. */
#define EARLY_CONSTRUCTOR __attribute__((constructor(101)))

/* For an EARLY_CONSTRUCTOR. `reset` may be NULL. It runs in the child, with the mutex held. */
void hold_across_forks(enum process_lock rank, pthread_mutex_t *mutex, void (*reset)(void));
/* Does the work of our fork handler, if this is a child in which it has yet to run. */
void finish_fork_early(void);

/* S_IFREG and the like, without asking a file server unless a sandbox refuses statx. 0 on error. */
static inline mode_t file_type(int fd) {
  struct statx about;
  struct stat plain;
  if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &about) == 0)
    return about.stx_mode & S_IFMT;
  return fstat(fd, &plain) == 0 ? plain.st_mode & S_IFMT : 0;
}

static inline ssize_t or_errno(ssize_t result) {
  return result < 0 ? -errno : result;
}

#define RETRY_SYSCALL(call) or_errno(TEMP_FAILURE_RETRY(call))

/* The value of an integer socket option, or 0 if the fd is no socket. */
static inline int socket_option(int fd, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  return getsockopt(fd, SOL_SOCKET, name, &value, &size) == 0 ? value : 0;
}

static inline uint64_t add_saturating(uint64_t a, uint64_t b) {
  return a + b < a ? UINT64_MAX : a + b;
}

/* SIZE_MAX if the sum overflows. */
static inline size_t iov_size(const struct iovec *iov, size_t count) {
  size_t size = 0;
  for (size_t i = 0; i < count; i++)
    size = add_saturating(size, iov[i].iov_len);
  return size;
}

/* The bytes that a file's read or write asks for. */
static inline size_t transfer_size(const gyre_request *request) {
  bool is_vectored = request->kind == GYRE_REQUEST_READV || request->kind == GYRE_REQUEST_WRITEV;
  return is_vectored ? iov_size(request->iov, request->length) : request->length;
}

/* Whether send(2), the cheaper call, can carry it. */
static inline bool is_plain_message(const struct msghdr *message) {
  return message->msg_iovlen == 1 && !message->msg_name && !message->msg_controllen;
}

/* The fd is gone even after EINTR. */
static inline int close_fd(int fd) {
  return close(fd) == 0 || errno == EINTR ? 0 : -errno;
}

static inline struct timespec timespec_of(int64_t ns) {
  return (struct timespec){.tv_sec = ns / NS_PER_S, .tv_nsec = ns % NS_PER_S};
}

#endif
