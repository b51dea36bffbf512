/* Repeats the launches that launch.txt lists, and compares what they write with what is expected.
 *
 *     cc repeat.c -o repeat -ldl && ./repeat [--device PART_OF_A_NAME] [--no-optimize] [--list]
 *
 * It runs in the folder of launch.txt, and loads the driver itself, so it needs no other header or library.
 * It prints the device's name first. */
#if __has_include(<stdio.h>)
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#else /* liteprobe builds it for Android without the NDK */
#include "../../agent/native/libc.h"
int printf(const char *format, ...);
int vprintf(const char *format, va_list values);
int fflush(void *stream);
char *strstr(const char *text, const char *part);
#endif

enum Exit { RIGHT, WRONG, BAD_SCRIPT, NO_DEVICE, DRIVER_FAILED };
enum { FORMAT = 1, MOST_DEVICES = 32, MOST_MEMORIES = 4096, NAME_SIZE = 512 };

typedef struct { char *data; size_t size; } Bytes;
static bool optimize = true;

/* What the part for each API defines. `list_devices` calls `add_device` for each. */
static void list_devices(void);
static void open_device(size_t device);
static void make_memory(size_t memory, Bytes content);
static bool take_step(const char *step);
static void read_memory(size_t memory, Bytes into);

__attribute__((noreturn, format(printf, 2, 3))) static void end(enum Exit code, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vprintf(format, values);
  va_end(values);
  printf("\n");
  fflush(NULL);
  _exit(code); /* some drivers crash in their exit handlers */
}

static bool same(const char *first, const char *second) { return !strcmp(first, second); }

/* With a zero byte behind it. */
static Bytes read_file(const char *name) {
  int file = strstr(name, "/") ? -1 : open(name, O_RDONLY);
  Bytes bytes = {0};
  for (size_t room = 4096; file >= 0 && (bytes.data = realloc(bytes.data, room + 1));) {
    ssize_t count = read(file, bytes.data + bytes.size, room - bytes.size);
    if (count < 0) break;
    if (!count) return close(file), bytes.data[bytes.size] = 0, bytes;
    if ((bytes.size += (size_t)count) == room) room *= 2;
  }
  end(BAD_SCRIPT, "can't read %s in this folder", name);
}

static char *script;

static char *text_until(const char *stops) {
  while (*script == ' ' || *script == '\n' || *script == '\r') script++;
  char *start = script;
  script += strcspn(script, stops);
  if (*script) *script++ = 0;
  return start;
}

static char *word(void) { return text_until(" \r\n"); }

static size_t number_below(double limit) {
  char *text = word(), *rest;
  double value = strtod(text, &rest);
  if (!*text || *rest || !(value >= 0 && value < limit)) end(BAD_SCRIPT, "launch.txt has \"%s\" for a number", text);
  return (size_t)value;
}

static size_t number(void) { return number_below(4294967296.0); }

static Bytes hexadecimal(void) {
  char *text = word();
  Bytes bytes = {calloc(strlen(text) + 1, 1), strlen(text) / 2};
  for (size_t i = 0; i < 2 * bytes.size; i++)
    bytes.data[i / 2] = (char)((unsigned char)bytes.data[i / 2] * 16 + (text[i] & 15) + (text[i] > '9' ? 9 : 0));
  return bytes;
}

static size_t memory_sizes[MOST_MEMORIES], memory_count;
static size_t known_memory(void) { return number_below((double)memory_count); }

static struct { char name[NAME_SIZE]; bool is_gpu; } devices[MOST_DEVICES];
static size_t device_count;

static size_t add_device(const char *name, bool is_gpu) {
  snprintf(devices[device_count].name, NAME_SIZE, "%s", name);
  devices[device_count].is_gpu = is_gpu;
  return device_count++;
}

static bool has_part(const char *name, const char *part) {
  for (size_t at = 0; *name; name++) {
    for (at = 0; part[at] && name[at] && (name[at] | 32) == (part[at] | 32);) at++;
    if (!part[at]) return true;
  }
  return false;
}

/* Unless one is wanted: the device of the capture, or else the first GPU. */
static size_t choose_device(const char *wanted, const char *captured) {
  for (size_t i = 0; i < device_count; i++)
    if (wanted ? has_part(devices[i].name, wanted) : has_part(captured, devices[i].name)) return i;
  if (wanted || !device_count) {
    printf("no device matches \"%s\" among %zu", wanted ? wanted : "", device_count);
    for (size_t i = 0; i < device_count; i++) printf("; %s", devices[i].name);
    end(NO_DEVICE, "%s", "");
  }
  for (size_t i = 0; i < device_count; i++)
    if (devices[i].is_gpu) return i;
  return 0;
}

static double from_half(const void *at) {
  unsigned bits = *(const unsigned short *)at, exponent = bits >> 10 & 31, fraction = bits & 1023;
  double size = exponent ? (1024 + fraction) * 0x1p-25 * (double)(1u << exponent) : fraction * 0x1p-24;
  if (exponent == 31) size = fraction ? __builtin_nan("") : __builtin_inf();
  return bits >> 15 ? -size : size;
}

/* Element `i`, if the memory has that many. */
static double element(Bytes memory, const char *type, size_t i) {
#define READ(name, kind) \
  if (same(type, name) && i < memory.size / sizeof(kind)) return (double)((const kind *)memory.data)[i];
  READ("float32", float) READ("float64", double) READ("int64", int64_t) READ("int32", int32_t) READ("uint32", uint32_t)
  READ("int16", short) READ("uint16", unsigned short) READ("int8", signed char) READ("uint8", unsigned char)
  READ("bool", unsigned char)
  if (same(type, "float16") && i < memory.size / 2) return from_half(memory.data + 2 * i);
  end(BAD_SCRIPT, "a file or memory has no element %zu of type %s", i, type);
}

/* An infinite tolerance accepts anything, and a number at the end of fp16 stands for infinity. */
static bool is_within(double found, double expected, double tolerance) {
  if (__builtin_isinf(tolerance)) return true;
  if (__builtin_isinf(expected)) return (expected > 0 ? found : -found) > 6e4;
  return __builtin_fabs(found - expected) <= tolerance;
}

static bool is_as_expected(void) {
  size_t memory = known_memory(), judged = 0, wrong = 0, first = 0;
  const char *type = word();
  Bytes expected = read_file(word()), tolerance = read_file(word());
  Bytes found = {calloc(memory_sizes[memory] + 1, 1), memory_sizes[memory]};
  read_memory(memory, found);
  for (size_t i = 0; i < expected.size / sizeof(double); i++) {
    double allowed = element(tolerance, "float64", i);
    judged += !__builtin_isinf(allowed);
    if (!is_within(element(found, type, i), element(expected, "float64", i), allowed) && !wrong++) first = i;
  }
  if (!judged) end(BAD_SCRIPT, "no element of memory %zu has a tolerance", memory);
  printf("memory %zu: %zu of %zu elements are wrong", memory, wrong, judged);
  if (wrong)
    printf(", the first at %zu: %.7g for %.7g +- %.2g", first, element(found, type, first),
           element(expected, "float64", first), element(tolerance, "float64", first));
  printf("\n");
  return !wrong;
}

int main(int count, char **arguments) {
  const char *wanted = NULL;
  bool listing = false, right = true, compared = false;
  for (int i = 1; i < count; i++) {
    if (same(arguments[i], "--device") && i + 1 < count) wanted = arguments[++i];
    else if (same(arguments[i], "--no-optimize")) optimize = false;
    else if (same(arguments[i], "--list")) listing = true;
    else end(BAD_SCRIPT, "usage: repeat [--device PART_OF_A_NAME] [--no-optimize] [--list]");
  }
  script = read_file("launch.txt").data;
  if (!same(word(), "liteprobe-kernel") || number() != FORMAT || !same(word(), API) || !same(word(), "captured-on"))
    end(BAD_SCRIPT, "launch.txt isn't for %s in format %d", API, FORMAT);
  const char *captured = text_until("\r\n");
  char *step = word();
  for (; same(step, "setting"); step = word()) {
    const char *name = word();
    if (strncmp(name, "POCL_WORK_GROUP_", 16)) end(BAD_SCRIPT, "launch.txt may not set %s", name);
    setenv(name, word(), 0);
  }
  list_devices();
  for (size_t i = 0; listing && i < device_count; i++) printf("%s\n", devices[i].name);
  if (listing) end(RIGHT, "%s", "");
  size_t device = choose_device(wanted, captured);
  printf("%s\n", devices[device].name);
  fflush(NULL);
  open_device(device);
  for (; !same(step, "end"); step = word()) {
    if (same(step, "memory") && number_below(MOST_MEMORIES) == memory_count) {
      Bytes content = read_file(word());
      memory_sizes[memory_count] = content.size;
      make_memory(memory_count, content);
      memory_count++;
    } else if (same(step, "expect")) {
      compared = true;
      right &= is_as_expected();
    } else if (!take_step(step)) {
      end(BAD_SCRIPT, "launch.txt is damaged or cut short at \"%s\"", step);
    }
  }
  end(right ? RIGHT : WRONG, "%s", !compared ? "it finished; the capture holds no result to compare" : right ? "right" : "wrong");
}
