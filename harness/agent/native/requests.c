#include "requests.h"

#include "engine.h"
#include "opencl.h"

#ifdef __ANDROID__
#define CURE ", and Android has none"
#else
#define CURE ": install liteprobe on the device"
#endif

enum { WARM_UP_RUNS = 10 };
static const double WARM_UP_SECONDS = 0.5;
static const double SLOW = 0.05; /* seconds a run, past which waking up from another backend's turn doesn't show */

static struct {
  const Engine *engine;
  Request request;
  char *joined; /* the model's bytes, unless the request holds them */
  double latest_seconds, memory_before;
} model;

/* A line of /proc/self/status, in bytes. */
static double memory_figure(const char *name) {
  char status[8192] = "";
  int file = open("/proc/self/status", O_RDONLY);
  if (file < 0) return 0;
  bool empty = read(file, status, sizeof status - 1) <= 0;
  close(file);
  for (const char *at = status; *at && !empty; at++)
    if (!strncmp(at, name, strlen(name))) return strtod(at + strlen(name), NULL) * 1024;
  return 0;
}

static void hello(const Json *request) {
  const Json *defaults = optional(request, "defaults"), *overrides = optional(request, "overrides");
  put_string("agent", "native");
  put_open("environment", '{');
  put_open("variables", '{');
  for (char **entry = environ; *entry; entry++) {
    char name[256];
    size_t size = strcspn(*entry, "=");
    snprintf(name, sizeof name, "%.*s", (int)size, *entry);
    EACH(prefix, list_at(request, "prefixes")) {
      const char *start = as_string(prefix);
      if ((*entry)[size] && !failure.stop && !strncmp(name, start, strlen(start))) put_string(name, *entry + size + 1);
    }
  }
  put_close('}');
  put_close('}');
  if (defaults && defaults->kind == JSON_OBJECT) EACH(value, defaults) setenv(value->key, as_string(value), 0);
  if (overrides && overrides->kind == JSON_OBJECT) EACH(value, overrides) setenv(value->key, as_string(value), 1);
}

/* Whether a library loads and has a function, and the version of the TFLite in it. */
static void find(const Json *request) {
  const char *path = string_at(request, "library");
  void *library = open_library(path), *function;
  if (!import_all(library, path, (Import[]){{string_at(request, "symbol"), &function}, {0}})) return;
  const char *(*version)(void) = dlsym(library, "TfLiteVersion");
  put_string("version", version ? version() : "");
}

static void close_model(const Json *unused) {
  (void)unused;
  if (model.engine) model.engine->close();
  model.engine = NULL;
  free_request(&model.request);
  free(model.joined);
  model.joined = NULL;
}

static bool write_inputs(const Json *inputs) {
  if (inputs->count != list_at(model.request.json, "inputs")->count) return fail("usage", "an input is missing");
  size_t index = 0;
  EACH(input, inputs) {
    Bytes bytes = as_bytes(input);
    if (failure.stop || !model.engine->write_input(index++, bytes)) return false;
  }
  return !failure.stop;
}

static bool infer(const Json *inputs, bool resident) {
  if (!write_inputs(inputs) || !(resident ? model.engine->invoke_resident() : model.engine->invoke())) return false;
  size_t index = 0;
  put_open("outputs", '[');
  EACH(port, list_at(model.request.json, "outputs")) {
    if (!model.engine->put_output(index++, port)) return false;
  }
  put_close(']');
  return true;
}

static bool read_segment(const Json *segment, size_t skipped, char *place, size_t size) {
  const char *path = string_at(segment, "file");
  double start = as_number(optional(segment, "start")) + (double)skipped;
  int file = start >= 0 && start < 1e18 ? open(path, O_RDONLY) : -1;
  size_t done = 0;
  while (file >= 0 && done < size) {
    ssize_t got = pread64(file, place + done, size - done, (int64_t)start + (int64_t)done);
    if (got > 0) done += (size_t)got;
    else if (!got || errno != EINTR) break;
  }
  if (file >= 0) close(file);
  return done == size || fail("error", "the model can't be read from %s", path);
}

static size_t size_of(const Json *segment) {
  return segment->kind == JSON_BYTES ? segment->bytes.size : size_at(segment, "size");
}

/* Turns the request's list of segments into the model's bytes. Each is some of them, or their place in a file. */
static bool join_model(const Json *request) {
  Json *segments = (Json *)optional(request, "model");
  if (!segments) return true;
  size_t total = 0;
  EACH(segment, as_list(segments)) {
    size_t size = size_of(segment);
    char last; /* that it is there bounds what is allocated */
    if (segment->kind != JSON_BYTES && size && !read_segment(segment, size - 1, &last, 1)) return false;
    if (__builtin_add_overflow(total, size, &total)) fail("error", "the model is too large");
  }
  if (failure.stop) return false;
  if (segments->count == 1 && segments->first->kind == JSON_BYTES) {
    segments->bytes = segments->first->bytes;
  } else {
    char *place = model.joined = allocate(total + 1, 1);
    EACH(segment, segments) {
      if (segment->kind == JSON_BYTES) memcpy(place, segment->bytes.data, segment->bytes.size);
      else if (!read_segment(segment, 0, place, size_of(segment))) return false;
      place += size_of(segment);
    }
    segments->bytes = (Bytes){model.joined, total};
  }
  segments->kind = JSON_BYTES;
  return true;
}

static void open_model(Request *request) {
  static const Engine *const engines[] = {&TFLITE, &LITERT, &OPENCL};
  close_model(NULL);
  for (size_t i = 0; i < sizeof engines / sizeof *engines; i++)
    if (!strcmp(engines[i]->name, string_at(request->json, "engine"))) model.engine = engines[i];
  if (!model.engine) {
    fail("unavailable", "the agent has no such engine");
    return;
  }
  if (!join_model(request->json)) {
    model.engine = NULL;
    close_model(NULL);
    return;
  }
  model.request = *request;
  *request = (Request){0};
  model.latest_seconds = 0;
  model.memory_before = memory_figure("VmRSS:");
  double started = seconds_now();
  const Json *json = model.request.json;
  if (!model.engine->open(json)) close_model(NULL);
  else if (optional(json, "time_on")) infer(list_at(json, "time_on"), false);
  put_number("seconds", seconds_now() - started);
}

/* Whether the request's route is the resident one. It fails if no model is open on that route. */
static bool is_resident(const Json *request) {
  bool resident = !strcmp(string_at(request, "route"), "resident");
  if (!model.engine || (resident && !model.engine->invoke_resident)) fail("error", "no model is open on that route");
  return resident;
}

static bool run_once(const Json *run, bool resident) {
  if (boolean_at(run, "reset")) {
    model.engine->close();
    if (!model.engine->open(model.request.json)) {
      close_model(NULL);
      return fail("error", "the model could be built once, but not again");
    }
    begin_reply();
  }
  /* Outputs may share memory with inputs, so the poison comes first. */
  size_t index = 0;
  EACH(port, list_at(model.request.json, "outputs")) {
    if (boolean_at(port, "varying") && !model.engine->poison_output(index, port)) return false;
    index++;
  }
  return infer(list_at(run, "inputs"), resident);
}

static bool run_all(const Json *request, int descriptor) {
  bool resident = is_resident(request);
  EACH(run, list_at(request, "runs")) {
    if (failure.stop || !run_once(run, resident)) break;
    if (!send_reply(descriptor)) return false;
  }
  return !failure.stop || send_reply(descriptor);
}

static double timed_run(bool resident) {
  double started = seconds_now();
  if (resident) model.engine->invoke_resident();
  else infer(list_at(model.request.json, "time_on"), false);
  double seconds = seconds_now() - started;
  begin_reply();
  return seconds;
}

/* Up to `most` runs: as many as fit the budget, and at least one. */
static void time_runs(const Json *request, size_t most, double budget) {
  bool resident = is_resident(request);
  if (failure.stop) return;
  if (model.latest_seconds < SLOW) timed_run(resident);
  Buffer times = {0};
  size_t count = 0;
  for (double deadline = seconds_now() + budget; !failure.stop; ) {
    model.latest_seconds = timed_run(resident);
    append(&times, &model.latest_seconds, sizeof(double));
    if (++count >= most || !(seconds_now() < deadline)) break;
  }
  put_open("times", '[');
  for (size_t i = 0; i < count; i++) put_number(NULL, ((double *)times.data)[i]);
  put_close(']');
  free(times.data);
}

static void time_model(const Json *request) {
  time_runs(request, size_at(request, "runs"), as_number(optional(request, "seconds")));
}

static void warm_up(const Json *request) {
  time_runs(request, WARM_UP_RUNS, WARM_UP_SECONDS);
  double taken = memory_figure("VmHWM:") - model.memory_before;
  put_number("peak_bytes", taken > 0 ? taken : 0);
}

static void profile(const Json *unused) {
  (void)unused;
  if (model.engine && model.engine->put_profile) model.engine->put_profile();
  else fail("error", "no model is open that can be profiled");
}

bool answer(Request *request, int descriptor) {
  static const struct { const char *name; void (*handle)(const Json *); } HANDLERS[] = {
      {"hello", hello},     {"find", find},       {"close", close_model},
      {"time", time_model}, {"warm_up", warm_up}, {"profile", profile},
      {"opencl_devices", put_opencl_devices},     {"opencl_group_limits", put_group_limits},
  };
  begin_reply();
  const char *name = string_at(request->json, "request");
  if (!strcmp(name, "run")) return run_all(request->json, descriptor);
  if (!strcmp(name, "open")) {
    open_model(request);
    return send_reply(descriptor);
  }
  size_t which = 0, count = sizeof HANDLERS / sizeof *HANDLERS;
  while (which < count && strcmp(HANDLERS[which].name, name)) which++;
  if (which < count) HANDLERS[which].handle(request->json);
  else fail("unavailable", "only the Python agent can do this" CURE);
  return send_reply(descriptor);
}
