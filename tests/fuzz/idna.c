/* A host name comes out as ASCII that needs no more encoding. Short ASCII names come out whole. */
#include "fuzz.h"

#include "os/idna.h"

static bool is_ascii(const char *text) {
  while (*text && (unsigned char)*text < 0x80)
    text++;
  return !*text;
}

void check_text(const char *text, size_t length) {
  char once[HOST_NAME_SIZE];
  char twice[HOST_NAME_SIZE];
  bool accepted = idna_to_ascii(text, once);
  if (is_ascii(text))
    assert(accepted == (length > 0 && length < HOST_NAME_SIZE));
  if (!accepted)
    return;
  assert(is_ascii(once));
  assert(is_ascii(text) == (strcmp(text, once) == 0));
  assert(idna_to_ascii(once, twice));
  assert(strcmp(once, twice) == 0);
}
