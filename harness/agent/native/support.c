#include "support.h"

struct Failure failure;

static void *or_end(void *memory) {
  static const char words[] = "liteprobe agent: out of memory\n";
  if (!memory) _exit(write(2, words, sizeof words - 1) < 0 ? 2 : 1);
  return memory;
}

void *allocate(size_t count, size_t size) { return or_end(calloc(count ? count : 1, size)); }

static void reserve(Buffer *buffer, size_t more) {
  if (more < buffer->room - buffer->size) return;
  if (more > (size_t)-1 / 2 - buffer->size) or_end(NULL);
  buffer->room = buffer->size + more + buffer->size / 2 + 64;
  buffer->data = or_end(realloc(buffer->data, buffer->room));
}

void append(Buffer *buffer, const void *data, size_t size) {
  reserve(buffer, size);
  if (size) memcpy(buffer->data + buffer->size, data, size);
  buffer->size += size;
  buffer->data[buffer->size] = 0;
}

void append_formatted(Buffer *buffer, const char *format, va_list values) {
  va_list again;
  va_copy(again, values);
  int size = vsnprintf(NULL, 0, format, again);
  va_end(again);
  if (size < 0) return;
  reserve(buffer, (size_t)size);
  buffer->size += (size_t)vsnprintf(buffer->data + buffer->size, (size_t)size + 1, format, values);
}

const char *text_of(const Buffer *buffer) { return buffer->size ? buffer->data : ""; }

void empty(Buffer *buffer) { buffer->size = 0; }

bool fail(const char *stop, const char *format, ...) {
  if (failure.stop) return false;
  va_list values;
  va_start(values, format);
  failure.stop = stop;
  empty(&failure.reason);
  append_formatted(&failure.reason, format, values);
  va_end(values);
  return false;
}

double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void *open_library(const char *path) {
  void *library = failure.stop ? NULL : dlopen(path, RTLD_NOW);
  if (!library && !failure.stop) fail("unavailable", "can't load %s on the device (%s)", path, dlerror());
  return library;
}

bool import_all(void *library, const char *path, const Import *imports) {
  if (!library) return false;
  for (; imports->name; imports++) {
    void *address = dlsym(library, imports->name);
    if (!address) return fail("unavailable", "%s has no %s", path, imports->name);
    memcpy(imports->variable, &address, sizeof address);
  }
  return true;
}
