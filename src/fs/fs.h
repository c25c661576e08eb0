/* Which file calls can be made, or started, on the loop's thread without blocking it. */
#ifndef GYRE_FS_H
#define GYRE_FS_H

#include "backend/sandbox.h"
#include "observe/live.h"

#include <string.h>

/* Linux 6.8: an id that is never reused. Older kernels answer with STATX_MNT_ID instead. */
#define MOUNT_ID_MASK 0x4000U

/* Older headers have no name for stx_mnt_id. */
static inline uint64_t mount_id_of(const struct statx *about) {
  uint64_t id;
  memcpy(&id, (const char *)about + offsetof(struct statx, stx_dev_minor) + sizeof(uint32_t),
         sizeof id);
  return id;
}

enum { MEMORY_DEVICES = 1 }; /* the major number of /dev/zero and /dev/urandom */

enum {
  MOUNT_LOCAL = 1,     /* no file server or FUSE daemon is asked for a cached file's attributes */
  MOUNT_LAYERED = 2,   /* overlayfs, whose layers can be of any kind */
  MOUNT_IN_MEMORY = 4, /* tmpfs */
  MOUNT_NOATIME = 8,
  MOUNT_RELATIME = 16,
};

/* One look at an open file. */
struct file_view {
  struct statx about;
  uint64_t mount;       /* its key in mounts.c */
  unsigned mount_flags; /* 0 while they are not known */
};

enum inline_call { CALL_STAT, CALL_ACCESS, CALL_OPEN, CALL_READ, CALL_CLOSE };

/* What a worker is to find out while it makes the call that the loop's thread would not. */
enum {
  SURVEY_MOUNT = 1,      /* the mount's flags */
  SURVEY_SLEEP = 2,      /* whether the call sleeps */
  SURVEY_FILE = 4,       /* whether the file's pages, and its block map, are in memory */
  SURVEY_WHOLE_READ = 8, /* the call reads the whole file, which leaves it in memory */
  SURVEY_OPEN = 16,      /* the fd that the call opens */
};

struct survey {
  unsigned questions;
  enum inline_call call;
  int fd;
  uint64_t mount, listed_mount; /* its key, and its id in mountinfo */
  uint64_t file;                /* see file_key */
  uint64_t size;
};

struct opened_path {
  uint64_t key, mount, expiry_ns;
};

/* Of the turn in which the loop last tried an inline call. */
struct turn_budget {
  uint64_t turn;
  size_t spent;
  uint64_t first_ns, last_ns, in_calls_ns;
};

struct fs_state {
  bool tries_inline;
  struct turn_budget budget;
  unsigned floods;    /* turns in a row: see inline.c */
  uint64_t resume_ns; /* until then, workers make all calls */
  int direct_fd;      /* the last that a read found to be O_DIRECT, plus one */
  bool lacks_open_regular;
  struct opened_path opened[32]; /* absolute ones, by path_key */
  struct survey survey;          /* for the call that is being routed */
  enum reason refusal;           /* why that is not made inline */
};

/* trust.c: what the process knows about files and mounts. Any thread may use it. */
enum fact {
  /* Of a file: */
  FACT_READ_LATELY,
  FACT_SURVEYED_LATELY,
  FACT_CACHED, /* all of its pages are in memory */
  FACT_MAPPED, /* its block map is */
  /* Of a kind of call on a file: */
  FACT_WAS_QUICK,
  /* Of a kind of call on a mount, or on a file: */
  FACT_BANNED,
  FACT_SUSPECT,
};
enum { TRUST_NS = 100 * NS_PER_MS };
#define LONG_TRUST_NS (3600ULL * NS_PER_S)

void fact_note(uint64_t subject, enum fact fact, uint64_t until_ns);
bool fact_holds(uint64_t subject, enum fact fact, uint64_t now_ns);
/* It differs once the file has changed. `about` was asked for with KEY_MASK. */
enum { KEY_MASK = STATX_TYPE | STATX_INO | STATX_CTIME };
uint64_t file_key(const struct statx *about);
uint64_t atime_key(const struct statx *about, bool is_due);
uint64_t path_key(const char *path);
uint64_t call_key(uint64_t mount_or_file, enum inline_call call);

/* position.c: whether nobody else can be holding the lock on an fd's position. */
void position_claim(const gyre_loop *loop, int fd);
bool position_is_own(const gyre_loop *loop, int fd);
void position_disown(int fd);

/* mounts.c */
uint64_t mount_key(const struct statx *about);
/* False if they are not known. */
bool mount_flags(uint64_t mount, unsigned *flags);
/* Reads mountinfo, but only a little of it unless `may_block`. False if that gave no answer. */
bool mount_look_up(uint64_t mount, uint64_t listed_mount, bool may_block);
void mount_forget(uint64_t mount);

/* facts.c */
enum { READ_MASK = KEY_MASK | STATX_SIZE | STATX_ATIME | STATX_MTIME };
bool view_file(gyre_loop *loop, int fd, unsigned mask, struct file_view *view);
/* If not, it notes the refusal. */
bool mount_is_local(gyre_loop *loop, const struct file_view *view);
int status_flags(gyre_loop *loop, int fd);
bool atime_is_due(const struct file_view *view);
/* A read may leave it alone now, and update it in a moment. */
bool atime_is_nearly_due(const struct file_view *view);
/* Counts a read of the file. True if it is time for a survey, which this then asks for. */
bool asks_for_survey(gyre_loop *loop, int fd, const struct file_view *view, uint64_t now_ns);
/* The GYRE_FILE_ facts. It may ask for a survey. */
unsigned fs_facts(gyre_loop *loop, int fd, bool for_read, uint64_t *size);

/* page_cache.c */
/* Counting pages takes 25 ns each. For more bytes than these, a survey does it. */
enum { QUICK_COUNT_BYTES = 256 << 10 };
enum residency { RESIDENT, NOT_RESIDENT, RESIDENCY_UNKNOWN };
enum residency pages_are_cached(int fd, uint64_t start, uint64_t end);
/* The same from `start` to the end of the file, for the pages that a mapping of it would have. */
enum residency mapped_pages_are_cached(int fd, uint64_t start, uint64_t size);
bool pages_are_clean(int fd, uint64_t size);
bool pages_are_swapped(int fd, uint64_t start, uint64_t end);

/* inline.c */
struct attempt {
  gyre_loop *loop;
  enum inline_call call;
  uint64_t start_ns;
  uint64_t mount; /* 0 until it is known */
};
/* Notes why the call is not made inline, for `gyre stat`, and returns false. */
bool not_inline(gyre_loop *loop, enum reason reason);
/* False if the call must go to a worker. Otherwise attempt_end follows. */
bool attempt_begin(struct attempt *attempt, gyre_loop *loop, enum inline_call call);
/* Whether the mount's record lets the call go on. If only a survey can tell, it asks for one. */
bool attempt_admits(struct attempt *attempt, uint64_t mount);
/* Asks whether a worker makes the call without sleeping. `file` may be 0. */
void attempt_asks_for_quick_call(const struct attempt *attempt, uint64_t mount, uint64_t file);
ssize_t attempt_end(const struct attempt *attempt, ssize_t result);
/* Counts a backend's copy towards what this turn may do. False if the turn has done enough. */
bool fs_reserve_copy(gyre_loop *loop, size_t length);

/* inline_path.c: calls `run` if all that it examines, the request's path, is cached. `call`
 * is CALL_ACCESS if it checks rights too, and else CALL_STAT. */
bool fs_try_examine(gyre_loop *loop, enum inline_call call, const gyre_request *request,
                    gyre_job *job, gyre_job_fn run);

/* survey.c */
static inline struct survey *ask_survey(struct fs_state *state, unsigned questions) {
  state->survey.questions |= questions;
  return &state->survey;
}

/* Takes the survey that routing has asked for, and gives it to a job that goes to the pool next.
 * The worker finds the call's result in `*result`. */
void survey_attach(gyre_loop *loop, gyre_job *job, const ssize_t *result);

#endif
