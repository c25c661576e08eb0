/* Run-time settings: "name=value,name=value". docs/settings.md describes each. */
#ifndef GYRE_SETTINGS_H
#define GYRE_SETTINGS_H

#include <stddef.h>
#include <stdint.h>

enum { SETTINGS_MAX = 24, SETTING_NAME_SIZE = 32 };

struct settings {
  size_t count;
  struct setting {
    char name[SETTING_NAME_SIZE];
    int64_t value;
  } items[SETTINGS_MAX];
};

/* Adds to `settings`; a later value wins. `text` may be NULL. Sets gyre_last_error. */
int settings_parse(struct settings *settings, const char *text);
int64_t settings_get(const struct settings *settings, const char *name, int64_t fallback);

#endif
