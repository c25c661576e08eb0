/* Opens a stored file, which an editor or a Windows shell may have saved again. */
#include "results.h"

#include "cli.h"

#include <errno.h>
#include <iconv.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { OPENING_BYTES = 512, PIECE_BYTES = 4096 };

/* 0 or an errno value. */
static int convert(FILE *input, iconv_t converter, FILE *output) {
  char in[PIECE_BYTES], out[2 * PIECE_BYTES];
  size_t left = 0; /* part of a character */
  for (size_t got; (got = fread(in + left, 1, sizeof in - left, input)) > 0;) {
    char *from = in, *to = out;
    size_t room = sizeof out;
    left += got;
    if (iconv(converter, &from, &left, &to, &room) == (size_t)-1 && errno != EINVAL)
      return errno;
    fwrite(out, 1, sizeof out - room, output);
    memmove(in, from, left);
  }
  return left ? EILSEQ : 0;
}

static FILE *copy_as_utf8(FILE *file, const char *encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if ((intptr_t)converter == -1)
    return NULL;
  FILE *copy = fdopen(memfd_create("gyre", MFD_CLOEXEC), "w+");
  int error = copy ? convert(file, converter, copy) : errno;
  iconv_close(converter);
  if (!error && fseek(copy, 0, SEEK_SET) == 0)
    return copy;
  if (copy)
    fclose(copy);
  errno = error ? error : errno;
  return NULL;
}

FILE *open_text(const char *path) {
  FILE *file = fopen(path, "re");
  if (!file)
    return NULL;
  int first = getc(file);
  if (first == 0xef && getc(file) == 0xbb && getc(file) == 0xbf)
    return file;
  if ((first == 0xff || first == 0xfe) && getc(file) == (first ^ 1)) {
    FILE *copy = copy_as_utf8(file, first == 0xff ? "UTF-16LE" : "UTF-16BE");
    fclose(file);
    return copy;
  }
  ungetc(first, file);
  return file;
}

int check_text_output(const char *path, const char *mark, const char *kind) {
  char opening[OPENING_BYTES + 1] = "";
  FILE *file = holds_something_else(path, mark) ? open_text(path) : NULL;
  if (file) {
    opening[fread(opening, 1, OPENING_BYTES, file)] = '\0';
    fclose(file);
  }
  /* Every file has the empty mark. */
  return check_output(path, strstr(opening, mark) ? "" : mark, kind);
}
