/* Shows LiteRT's accelerator only the OpenCL device that was chosen, in the way that was chosen.
 * Left to itself, it asks the first platform for a GPU. */
#include "layer.h"

enum { CL_SUCCESS = 0, CL_INVALID_VALUE = -30 };

static struct {
  void *platform, *device;
  char *library, *answers, *dropped, *added, *prelude;
} chosen;

static int (*real_device_info)(void *, unsigned, size_t, void *, size_t *);
static void *(*real_create_program)(void *, unsigned, const char **, const size_t *, int *);
static int (*real_build_program)(void *, unsigned, void *, const char *, void *, void *);

static void keep(char **place, const char *text) {
  free(*place);
  *place = strdup(text);
}

/* Call it before each model is compiled. The texts are those of `Presentation` in lowlevel/tflite/presentation.py. */
void liteprobe_use_opencl(const char *library, void *platform, void *device, const char *answers, const char *dropped,
                          const char *added, const char *prelude) {
  chosen.platform = platform;
  chosen.device = device;
  keep(&chosen.library, library);
  keep(&chosen.answers, answers);
  keep(&chosen.dropped, dropped);
  keep(&chosen.added, added);
  keep(&chosen.prelude, prelude);
}

static int list_only(void *item, unsigned room, void **items, unsigned *count) {
  if (items && room) items[0] = item;
  if (count) *count = 1;
  return CL_SUCCESS;
}

static int get_platforms(unsigned room, void **platforms, unsigned *count) {
  return list_only(chosen.platform, room, platforms, count);
}

static int get_devices(void *platform, uint64_t type, unsigned room, void **devices, unsigned *count) {
  (void)platform, (void)type;
  return list_only(chosen.device, room, devices, count);
}

static int get_device_info(void *device, unsigned query, size_t room, void *value, size_t *size) {
  char key[16];
  snprintf(key, sizeof key, "%04x=", query);
  const char *digits = strstr(chosen.answers, key);
  if (!digits) return real_device_info(device, query, room, value, size);
  digits += strlen(key);
  size_t length = strcspn(digits, " ") / 2;
  if (size) *size = length;
  if (value && room < length) return CL_INVALID_VALUE;
  for (size_t at = 0; value && at < length; at++) sscanf(digits + 2 * at, "%2hhx", (unsigned char *)value + at);
  return CL_SUCCESS;
}

/* A line of the prelude that starts with a comment of one word is only for a source that holds the word. */
static void *create_program(void *context, unsigned count, const char **texts, const size_t *sizes, int *status) {
  if (!*chosen.prelude) return real_create_program(context, count, texts, sizes, status);
  char *source, *whole, word[64];
  size_t size;
  FILE *joined = open_memstream(&source, &size);
  for (unsigned i = 0; i < count; i++) fwrite(texts[i], 1, sizes && sizes[i] ? sizes[i] : strlen(texts[i]), joined);
  fclose(joined);
  joined = open_memstream(&whole, &size);
  for (const char *line = chosen.prelude; *line; line += strspn(line, "\n")) {
    int length = (int)strcspn(line, "\n");
    if (sscanf(line, "/*%63[a-z0-9_]", word) != 1 || strstr(source, word)) fprintf(joined, "%.*s\n", length, line);
    line += length;
  }
  fputs(source, joined);
  fclose(joined);
  void *program = real_create_program(context, 1, (const char **)&whole, NULL, status);
  free(source);
  free(whole);
  return program;
}

static int is_dropped(const char *option) {
  for (const char *prefix = chosen.dropped; *prefix; prefix += strspn(prefix, " ")) {
    size_t length = strcspn(prefix, " ");
    if (!strncmp(option, prefix, length)) return 1;
    prefix += length;
  }
  return 0;
}

static int build_program(void *program, unsigned count, void *devices, const char *options, void *notify, void *data) {
  char edited[4096];
  snprintf(edited, sizeof edited, "%s %s", options ? options : "", chosen.added);
  for (char *option = edited; *option; option += strspn(option, " ")) {
    size_t length = strcspn(option, " ");
    if (is_dropped(option)) memset(option, ' ', length);
    option += length;
  }
  int status = real_build_program(program, count, devices, edited, notify, data);
  if (status && *chosen.prelude) fputs("liteprobe-prelude-not-built\n", stderr); /* as in bionic/__init__.py */
  return status;
}

const char *presented_library(void) { return chosen.library; }

void *presented(const char *name, void *found) {
  if (!strcmp(name, "clGetPlatformIDs")) return (void *)get_platforms;
  if (!strcmp(name, "clGetDeviceIDs")) return (void *)get_devices;
  if (!strcmp(name, "clGetDeviceInfo")) return real_device_info = found, (void *)get_device_info;
  if (!strcmp(name, "clCreateProgramWithSource")) return real_create_program = found, (void *)create_program;
  if (!strcmp(name, "clBuildProgram")) return real_build_program = found, (void *)build_program;
  return found;
}
