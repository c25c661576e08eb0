/* Settings are refused with a reason, or else say the same when written out and read again. */
#include "fuzz.h"

#include "base/base.h"

#include <gyre.h>

#include <inttypes.h>
#include <stdio.h>

void check_text(const char *text, size_t length) {
  (void)length;
  struct settings settings = {0};
  if (settings_parse(&settings, text)) {
    assert(strstr(gyre_last_error(), "setting"));
    return;
  }
  assert(settings.count <= SETTINGS_MAX);
  for (size_t i = 0; i < settings.count; i++) {
    const struct setting *item = &settings.items[i];
    assert(settings_get(&settings, item->name, ~item->value) == item->value);
    char line[SETTING_NAME_SIZE + 32];
    snprintf(line, sizeof line, "%s=%" PRId64, item->name, item->value);
    struct settings again = {0};
    assert(settings_parse(&again, line) == 0);
    assert(again.count == 1 && again.items[0].value == item->value);
  }
}
