s/^#define SYS_\([a-z0-9_]*\) .*/{SYS_\1, "\1"},/p
