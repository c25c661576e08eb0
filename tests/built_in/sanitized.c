/* Built with AddressSanitizer. It reads as far into one byte as it has arguments. */
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  (void)argv;
  char *volatile byte = calloc(1, 1);
  if (byte)
    printf("read %d\n", byte[argc - 1]);
  free(byte);
  return 0;
}
