/* The engine for LiteRT and its accelerators, after lowlevel/tflite/litert.py and compiled_model.py. */
#include "engine.h"
#include "opencl.h"
#include "plan.h"

/* litert/c/. Every function returns a status, which is 0 for success. */
enum { CPU = 1, FOR_READING = 0, FOR_WRITING = 1, ANY_INT = 2, ANY_STRING = 8 };

typedef struct { unsigned rank : 7, has_strides : 1; int32_t dimensions[MOST_RANK]; uint32_t strides[MOST_RANK]; } Layout;
typedef struct { int element_type; Layout layout; } TensorType;
typedef struct { int type; union { int64_t number; const char *text; } value; } Any;
typedef struct { int tag; Any any; } EnvironmentOption;
typedef int (*CreateDelegate)(void *, void *, void *, void *, void **);
typedef int (*RequirementsGetter)(void *, size_t, size_t, void **);

#define FUNCTIONS(F)                                                                                        \
  F(int, LiteRtCreateEnvironment, int, const EnvironmentOption *, void **)                                  \
  F(int, LiteRtGetEnvironmentOptions, void *, void **)                                                      \
  F(int, LiteRtGetEnvironmentOptionsValue, void *, int, Any *)                                              \
  F(int, LiteRtCreateAccelerator, void **)                                                                  \
  F(int, LiteRtSetAcceleratorGetName, void *, int (*)(void *, const char **))                               \
  F(int, LiteRtSetAcceleratorGetVersion, void *, int (*)(void *, int *))                                    \
  F(int, LiteRtSetAcceleratorGetHardwareSupport, void *, int (*)(void *, int *))                            \
  F(int, LiteRtSetDelegateFunction, void *, CreateDelegate)                                                 \
  F(int, LiteRtRegisterAccelerator, void *, void *, void *, void *)                                         \
  F(int, LiteRtWrapDelegate, void *, void (*)(void *), void **)                                             \
  F(int, LiteRtCreateModelFromBuffer, void *, const void *, size_t, void **)                                \
  F(void, LiteRtDestroyModel, void *)                                                                       \
  F(int, LiteRtCreateOptions, void **)                                                                      \
  F(void, LiteRtDestroyOptions, void *)                                                                     \
  F(int, LiteRtSetOptionsHardwareAccelerators, void *, int)                                                 \
  F(int, LiteRtCreateOpaqueOptions, const char *, const char *, void (*)(void *), void **)                   \
  F(int, LiteRtAddOpaqueOptions, void *, void *)                                                            \
  F(int, LiteRtCreateCompiledModel, void *, void *, void *, void **)                                        \
  F(void, LiteRtDestroyCompiledModel, void *)                                                               \
  F(int, LiteRtCompiledModelGetErrorMessages, void *, char **)                                              \
  F(int, LiteRtGetCompiledModelInputBufferRequirements, void *, size_t, size_t, void **)                    \
  F(int, LiteRtGetCompiledModelOutputBufferRequirements, void *, size_t, size_t, void **)                   \
  F(int, LiteRtGetCompiledModelOutputTensorLayouts, void *, size_t, size_t, Layout *, bool)                 \
  F(int, LiteRtRunCompiledModel, void *, size_t, size_t, void **, size_t, void **)                          \
  F(int, LiteRtCreateManagedTensorBufferFromRequirements, void *, const TensorType *, void *, void **)      \
  F(int, LiteRtGetTensorBufferPackedSize, void *, size_t *)                                                 \
  F(int, LiteRtLockTensorBuffer, void *, void **, int)                                                      \
  F(int, LiteRtUnlockTensorBuffer, void *)                                                                  \
  F(void, LiteRtDestroyTensorBuffer, void *)

DECLARE_IMPORTS(FUNCTIONS)

/* Release 2.1.5 has other signatures for three of them. */
static bool first_abi;
static int (*first_set_delegate_function)(void *, CreateDelegate, void (*)(void *, void *));
static int (*first_wrap_delegate)(void *, void **);
static int (*first_create_model)(const void *, size_t, void **);
static const Import FIRST_IMPORTS[] = {{"LiteRtSetDelegateFunction", &first_set_delegate_function},
                                       {"LiteRtWrapDelegate", &first_wrap_delegate},
                                       {"LiteRtCreateModelFromBuffer", &first_create_model},
                                       {0}};

/* The host's names for them, which last as long as the open model's request. */
static const Json *statuses;

static const char *status_name(int status) {
  static char text[24];
  snprintf(text, sizeof text, "%d", status);
  const Json *name = optional(statuses, text);
  snprintf(text, sizeof text, "status %d", status);
  return name ? as_string(name) : text;
}

static bool succeeded(int status, const char *name) {
  return !status || fail("error", "%s failed with %s", name, status_name(status));
}
#define CALL(name, ...) succeeded(name(__VA_ARGS__), #name)

/* It lasts as long as the process, on the first device that it is asked for. */
static void *environment;
static TfLiteDelegate *watcher;

/* The lists hold the inputs and then the outputs. A tensor that is listed twice has one buffer. */
static struct {
  void *model, *options, *compiled, **buffers;
  size_t inputs, outputs, *tensors;
  Layout *layouts;
} built;

static int watcher_name(void *self, const char **name) { return (void)self, *name = "plan reader", 0; }
static int watcher_version(void *self, int *parts) { return (void)self, parts[0] = 1, parts[1] = parts[2] = 0; }
static int watcher_hardware(void *self, int *hardware) { return (void)self, *hardware = CPU, 0; }
static void keep(void *delegate) { (void)delegate; }
static void keep_wrapper(void *context, void *wrapper) { (void)context, (void)wrapper; }

static int wrap_watcher(void *context, void *env, void *self, void *options, void **wrapper) {
  (void)context, (void)env, (void)self, (void)options;
  return first_abi ? first_wrap_delegate(watcher, wrapper) : LiteRtWrapDelegate(watcher, keep, wrapper);
}

static bool exports_just(void *library, const Json *abi) {
  EACH(name, list_at(abi, "has")) if (!dlsym(library, as_string(name))) return false;
  EACH(name, list_at(abi, "lacks")) if (dlsym(library, as_string(name))) return false;
  return true;
}

/* By the table in bindings/litert.py. */
static bool find_abi(void *library, const Json *request) {
  int (*get_version)(const char **) = dlsym(library, "LiteRtGetRuntimeAbiVersion");
  const char *major = string_at(request, "abi_major"), *version = major;
  EACH(abi, list_at(request, "abis")) {
    if (!exports_just(library, abi)) continue;
    if (get_version) get_version(&version);
    first_abi = boolean_at(abi, "is_first");
    if (version && !strncmp(version, major, strlen(major))) return true;
  }
  return fail("unavailable", "%s", string_at(request, "unknown_abi"));
}

static bool load(const Json *request) {
  const char *path = string_at(request, "library");
  const Json *known_cause = optional(request, "cannot_load");
  void *library = open_library(path);
  if (!library || !find_abi(library, request)) return false;
  EACH(other, list_at(request, "loaded_first")) {
    if (known_cause && !dlopen(as_string(other), RTLD_NOW)) return fail("unavailable", "%s", as_string(known_cause));
    if (!open_library(as_string(other))) return false;
  }
  return import_all(library, path, IMPORTS) && import_all(library, path, FIRST_IMPORTS);
}

/* Adds a software driver to those that Vulkan finds, as lowlevel/tflite/webgpu.py does. */
static void offer_vulkan_driver(const Json *offer) {
  EACH(variable, list_at(offer, "unless")) if (getenv(as_string(variable))) return;
  EACH(file, list_at(offer, "files")) if (!access(as_string(file), 0)) setenv("VK_ADD_DRIVER_FILES", as_string(file), 0);
}

/* Accelerators are applied in the order of registration, so the watcher sees what the other left. */
static bool start_environment(const Json *request) {
  const Json *settings = list_at(request, "settings");
  EnvironmentOption *options = allocate(settings->count, sizeof *options), *option = options;
  void *accelerator;
  EACH(setting, settings) {
    const Json *value = optional(setting, "value");
    if (value && value->kind == JSON_STRING)
      *option++ = (EnvironmentOption){int_at(setting, "tag"), {ANY_STRING, {.text = as_string(value)}}};
    else
      *option++ = (EnvironmentOption){int_at(setting, "tag"), {ANY_INT, {.number = int_at(setting, "value")}}};
  }
  if (optional(request, "vulkan")) offer_vulkan_driver(optional(request, "vulkan"));
  bool created = !failure.stop && CALL(LiteRtCreateEnvironment, (int)settings->count, options, &environment);
  free(options); /* LiteRT has copied them, and their texts */
  return created && CALL(LiteRtCreateAccelerator, &accelerator) &&
         CALL(LiteRtSetAcceleratorGetName, accelerator, watcher_name) &&
         CALL(LiteRtSetAcceleratorGetVersion, accelerator, watcher_version) &&
         CALL(LiteRtSetAcceleratorGetHardwareSupport, accelerator, watcher_hardware) &&
         succeeded(first_abi ? first_set_delegate_function(accelerator, wrap_watcher, keep_wrapper)
                             : LiteRtSetDelegateFunction(accelerator, wrap_watcher), "LiteRtSetDelegateFunction") &&
         CALL(LiteRtRegisterAccelerator, environment, accelerator, NULL, NULL);
}

/* Under glibc, the Android library needs bindings/bionic, which also chooses its device. */
static bool load_shim(const Json *shim) {
  void (*liteprobe_use_opencl)(const char *, void *, void *, const char *, const char *, const char *, const char *);
  const char *path = string_at(shim, "library");
  const ClDevice *device = opencl_device(shim);
  if (!device || !import_all(open_library(path), path, (Import[]){IMPORT(liteprobe_use_opencl), {0}})) return false;
  liteprobe_use_opencl(opencl_library(), device->platform, device->id, string_at(shim, "answers"),
                       string_at(shim, "dropped"), string_at(shim, "added"), string_at(shim, "prelude"));
  return true;
}

static bool attach(const char *identifier, const char *toml) {
  void *opaque;
  return CALL(LiteRtCreateOpaqueOptions, identifier, toml, keep, &opaque) && CALL(LiteRtAddOpaqueOptions, built.options, opaque);
}

static bool compile(const Json *request, bool buffered_log) {
  Bytes file = bytes_at(request, "model");
  watcher = watch(NULL);
  int status = first_abi ? first_create_model(file.data, file.size, &built.model)
                         : LiteRtCreateModelFromBuffer(environment, file.data, file.size, &built.model);
  return succeeded(status, "LiteRtCreateModelFromBuffer") && CALL(LiteRtCreateOptions, &built.options) &&
         CALL(LiteRtSetOptionsHardwareAccelerators, built.options, int_at(request, "hardware") | CPU) &&
         attach(string_at(request, "options_name"), string_at(request, "options")) &&
         (!buffered_log || attach("runtime_options_string", "error_reporter_mode = 2\n")) &&
         CALL(LiteRtCreateCompiledModel, environment, built.model, built.options, &built.compiled);
}

/* The first slot that holds the same tensor as this one. */
static size_t owner_of(size_t slot) {
  size_t first = 0;
  while (built.tensors[first] != built.tensors[slot]) first++;
  return first;
}

static bool make_buffer(size_t slot, const Json *port, RequirementsGetter get_requirements, size_t index) {
  built.tensors[slot] = size_at(port, "tensor");
  built.buffers[slot] = built.buffers[owner_of(slot)];
  if (built.buffers[slot]) return true;
  TensorType type = {int_at(port, "type"), built.layouts[slot]};
  for (size_t axis = 0; axis < type.layout.rank && axis < MOST_RANK; axis++)
    if (!type.layout.dimensions[axis]) return fail("unsupported", "LiteRT makes no buffer for an empty tensor");
  void *requirements;
  return CALL(get_requirements, built.compiled, 0, index, &requirements) &&
         CALL(LiteRtCreateManagedTensorBufferFromRequirements, environment, &type, requirements, &built.buffers[slot]);
}

static bool make_buffers(const Json *inputs, const Json *outputs) {
  size_t slot = 0, count = inputs->count + outputs->count;
  built.inputs = inputs->count;
  built.outputs = outputs->count;
  built.buffers = allocate(count, sizeof *built.buffers);
  built.tensors = allocate(count, sizeof *built.tensors);
  built.layouts = allocate(count, sizeof *built.layouts);
  if (!CALL(LiteRtGetCompiledModelOutputTensorLayouts, built.compiled, 0, built.outputs, built.layouts + built.inputs, false))
    return false;
  EACH(port, inputs) {
    built.layouts[slot].rank = shape_of(port, built.layouts[slot].dimensions) & 0x7F;
    if (!make_buffer(slot, port, LiteRtGetCompiledModelInputBufferRequirements, slot)) return false;
    slot++;
  }
  EACH(port, outputs) {
    if (!make_buffer(slot, port, LiteRtGetCompiledModelOutputBufferRequirements, slot - built.inputs)) return false;
    slot++;
  }
  return !failure.stop;
}

static void close_litert(void) {
  for (size_t slot = 0; slot < built.inputs + built.outputs; slot++)
    if (built.buffers[slot] && owner_of(slot) == slot) LiteRtDestroyTensorBuffer(built.buffers[slot]);
  if (built.compiled) LiteRtDestroyCompiledModel(built.compiled);
  if (built.options) LiteRtDestroyOptions(built.options);
  if (built.model) LiteRtDestroyModel(built.model);
  free(built.buffers);
  free(built.tensors);
  free(built.layouts);
  memset(&built, 0, sizeof built);
}

/* The caller frees it. */
static char *take_log(void) {
  char *log = NULL;
  return LiteRtCompiledModelGetErrorMessages(built.compiled, &log) || !log ? allocate(1, 1) : log;
}

/* A GPU's accelerator leaves its device among the environment's options, which shows its kind. */
static bool has_started(const Json *proof) {
  void *options;
  Any device;
  if (!CALL(LiteRtGetEnvironmentOptions, environment, &options)) return false;
  return !LiteRtGetEnvironmentOptionsValue(options, int_at(proof, "tag"), &device) ||
         fail("unavailable", "%s", string_at(proof, "otherwise"));
}

static bool open_litert(const Json *request) {
  const Json *shim = optional(request, "shim"), *proof = optional(request, "proof");
  statuses = optional(request, "statuses");
  if (!statuses || statuses->kind != JSON_OBJECT) return fail("usage", "the statuses are missing");
  if ((shim && !load_shim(shim)) || !load(request) || (!environment && !start_environment(request))) return false;
  if (!compile(request, true)) {
    put_string("failed_to", "apply");
    put_string("log", text_of(&failure.reason));
    /* The buffered log went down with the compiled model, so let a second try write to stderr. */
    close_litert();
    compile(request, false);
    failure.stop = NULL;
    return false;
  }
  if (proof && !has_started(proof)) return false;
  if (boolean_at(request, "inlines")) { /* otherwise TFLite inlines composites only in the first run */
    size_t count = list_at(request, "outputs")->count;
    Layout *layouts = allocate(count, sizeof *layouts);
    LiteRtGetCompiledModelOutputTensorLayouts(built.compiled, 0, count, layouts, true);
    free(layouts);
  }
  char *log = take_log();
  put_string("log", log);
  free(log);
  put_plans(optional(request, "labels") != NULL);
  return make_buffers(list_at(request, "inputs"), list_at(request, "outputs"));
}

static bool lock(size_t slot, int mode, void **memory, size_t *size) {
  return CALL(LiteRtGetTensorBufferPackedSize, built.buffers[slot], size) &&
         CALL(LiteRtLockTensorBuffer, built.buffers[slot], memory, mode);
}

static bool unlock(size_t slot) { return CALL(LiteRtUnlockTensorBuffer, built.buffers[slot]) && !failure.stop; }

static bool write_input(size_t index, Bytes bytes) {
  void *memory;
  size_t size;
  if (!lock(index, FOR_WRITING, &memory, &size)) return false;
  if (check_input_size(index, bytes.size, size)) memcpy(memory, bytes.data, size);
  return unlock(index);
}

static bool poison_output(size_t index, const Json *port) {
  void *memory;
  size_t size;
  if (!lock(built.inputs + index, FOR_WRITING, &memory, &size)) return false;
  fill_with_poison(memory, size, port);
  return unlock(built.inputs + index);
}

static bool invoke(void) {
  int status = LiteRtRunCompiledModel(built.compiled, 0, built.inputs, built.buffers, built.outputs,
                                      built.buffers + built.inputs);
  if (!status) return true;
  char *log = take_log();
  fail("error", "LiteRtRunCompiledModel failed with %s: %s", status_name(status), *log ? log : "it gave no reason");
  free(log);
  return false;
}

static bool put_output(size_t index, const Json *port) {
  void *memory;
  size_t size, slot = built.inputs + index;
  if (!lock(slot, FOR_READING, &memory, &size)) return false;
  put_tensor(port, built.layouts[slot].rank, built.layouts[slot].dimensions, memory, size);
  return unlock(slot);
}

const Engine LITERT = {"litert", open_litert, write_input, poison_output, invoke, put_output, close_litert, NULL, NULL};
