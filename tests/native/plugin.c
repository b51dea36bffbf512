/* An external delegate. Its one option, `mode`, picks a fault from delegate.h. */
#include "delegate.h"

Delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void (*report)(const char *)) {
  const char *mode = "correct";
  for (size_t i = 0; i < count; i++) {
    if (strcmp(keys[i], "mode")) {
      report("the only option is mode");
      return NULL;
    }
    mode = values[i];
  }
  return new_delegate(mode);
}

void tflite_plugin_destroy_delegate(Delegate *delegate) {
  if (in_mode(delegate, "abort-on-close")) abort();
  free(delegate);
}
