/*
 * cmocka's assertions, redefined so that a failure can be understood without the source. Each
 * prints its expression, and the values in decimal with the names of errno values.
 */
#ifndef GYRE_TESTS_ASSERTIONS_H
#define GYRE_TESTS_ASSERTIONS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

struct assertion {
  const char *claim;       /* such as "count == 1" */
  const char *operands[2]; /* "count" and "1" */
  const char *function, *file;
  int line;
};

/* Records what the thread is evaluating, for print_position. */
void assertion_begin(const struct assertion *assertion);
void assertion_end(int line);

void check_true(const struct assertion *assertion, bool holds);
void check_integers(const struct assertion *assertion, bool equal, intmax_t a, intmax_t b);
/* Compares without sign, as cmocka does. */
void check_range(const struct assertion *assertion, uintmax_t value, uintmax_t least,
                 uintmax_t most);
void check_pointers(const struct assertion *assertion, bool equal, uintptr_t a, uintptr_t b);
void check_strings(const struct assertion *assertion, bool equal, const char *a, const char *b);
void check_memory(const struct assertion *assertion, const void *a, const void *b, size_t size);
void fail_because(const struct assertion *assertion, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Prints which assertions this thread is inside, or else its last one. For a signal handler. */
void print_position(void);
/* If set, it gets each failure's message in place of cmocka, and does not return. */
extern void (*failure_handler)(const char *message);

#define DESCRIPTION(claim, a, b)                                                                   \
  ({                                                                                               \
    static const struct assertion assertion_ = {claim, {a, b}, __func__, __FILE__, __LINE__};      \
    &assertion_;                                                                                   \
  })

/* The operands are in no block of the macro's, so a compound literal among them outlives it. */
#define ASSERTION(claim, a, b, check, ...)                                                         \
  (assertion_begin(DESCRIPTION(claim, a, b)), check(DESCRIPTION(claim, a, b), __VA_ARGS__),        \
   assertion_end(__LINE__))

#undef assert_true
#undef assert_false
#undef assert_int_equal
#undef assert_int_not_equal
#undef assert_in_range
#undef assert_null
#undef assert_non_null
#undef assert_ptr_equal
#undef assert_string_equal
#undef assert_string_not_equal
#undef assert_memory_equal
#undef fail
#undef fail_msg

/* Each quotes its own arguments, as another macro would get them with ENOENT expanded to 2. */
#define assert_true(c) ASSERTION(#c, NULL, NULL, check_true, (c))
#define assert_false(c) ASSERTION("!(" #c ")", NULL, NULL, check_true, !(c))
#define assert_ok(call)                                                                            \
  ASSERTION(#call " == 0", "the result", "0", check_integers, true, (intmax_t)(call), 0)
#define assert_int_equal(a, b)                                                                     \
  ASSERTION(#a " == " #b, #a, #b, check_integers, true, (intmax_t)(a), (intmax_t)(b))
#define assert_int_not_equal(a, b)                                                                 \
  ASSERTION(#a " != " #b, #a, #b, check_integers, false, (intmax_t)(a), (intmax_t)(b))
#define assert_in_range(value, least, most)                                                        \
  ASSERTION(#least " <= " #value " <= " #most, #value, NULL, check_range, (uintmax_t)(value),      \
            (uintmax_t)(least), (uintmax_t)(most))
#define assert_null(a) ASSERTION(#a " == NULL", #a, NULL, check_pointers, true, (uintptr_t)(a), 0)
#define assert_non_null(a)                                                                         \
  ASSERTION(#a " != NULL", #a, NULL, check_pointers, false, (uintptr_t)(a), 0)
#define assert_ptr_equal(a, b)                                                                     \
  ASSERTION(#a " == " #b, #a, #b, check_pointers, true, (uintptr_t)(a), (uintptr_t)(b))
#define assert_string_equal(a, b)                                                                  \
  ASSERTION(#a " equals " #b, #a, #b, check_strings, true, (const char *)(a), (const char *)(b))
#define assert_string_not_equal(a, b)                                                              \
  ASSERTION(#a " differs from " #b, #a, #b, check_strings, false, (const char *)(a),               \
            (const char *)(b))
#define assert_memory_equal(a, b, size)                                                            \
  ASSERTION(#a " has the bytes of " #b, #a, #b, check_memory, (const void *)(a),                   \
            (const void *)(b), (size))
#define fail_msg(...) ASSERTION(NULL, NULL, NULL, fail_because, __VA_ARGS__)
#define fail() fail_msg("code ran that should never run")

#endif
