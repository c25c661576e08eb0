/* What the fuzz targets share. Each defines check_text, and aborts on a wrong answer. */
#ifndef GYRE_TESTS_FUZZ_H
#define GYRE_TESTS_FUZZ_H

#undef NDEBUG
#include <assert.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* `text` ends with a NUL, which is the last byte that may be read. */
void check_text(const char *text, size_t length);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
