/* Replaces the libuv that an executable has built in, by a jump at the start of each function.
 * docs/built-in-libuv.md has the rules. */
#ifndef GYRE_UV_BUILT_IN_H
#define GYRE_UV_BUILT_IN_H

#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { FUNCTION_NAME_SIZE = 48, REFUSAL_SIZE = 512 };

/* A function of the executable. */
struct function {
  uint8_t *code;
  size_t size;
  const void *counterpart; /* Gyre's function of that name, or NULL */
  bool is_static;
  char name[FUNCTION_NAME_SIZE]; /* cut short if need be */
};

struct executable {
  struct dl_phdr_info image;
  int fd;
  void *drop_in;              /* for dlsym */
  struct function *functions; /* by address */
  size_t function_count;
  size_t entry_count; /* of the functions that have a counterpart */
  bool sees_only_exports;
  unsigned minor; /* of its libuv's version, or 0 if that cannot be asked */
  char refusal[REFUSAL_SIZE];
};

/* Each function that returns false has said why with this, and has changed nothing. */
bool refuse(struct executable *executable, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* symbols.c */

enum symbol_scope {
  EXPORTS_NEAR_LIBUV, /* quick in a large executable, but misses functions that were moved away */
  EXPORTS,
  ALL_SYMBOLS, /* or the exports, if it is stripped */
};
bool read_functions(struct executable *executable, enum symbol_scope scope);
const struct function *find_function(const struct executable *executable, const char *name);
/* The loaded segment that holds all of those bytes, or NULL. */
const Elf64_Phdr *segment_of(const struct dl_phdr_info *image, const void *start, size_t size);

/* check.c: whether no code can reach the executable's libuv except through the entries. */
bool can_replace(struct executable *executable);

/* patch.c */
bool patch_entries(struct executable *executable);

/* instructions.c. A jump reaches only so far, so it leads to a stub, which reaches anywhere. */

#if defined(__x86_64__)
enum { JUMP_BYTES = 5, JUMP_REACH = INT32_MAX - JUMP_BYTES };
#elif defined(__aarch64__)
enum { JUMP_BYTES = 4, JUMP_REACH = (1 << 27) - JUMP_BYTES };
#endif
enum { STUB_BYTES = 16 };

/* Writes to `out` the jump that is to stand at `from`. */
void write_jump(uint8_t *out, const uint8_t *from, const uint8_t *to);
void write_stub(uint8_t *out, const void *to);
bool has_call(const uint8_t *code, size_t size, const uint8_t *callee);
/* Whether these bytes, which follow a function, only align the next one. */
bool is_padding(const uint8_t *code, size_t size);

#endif
