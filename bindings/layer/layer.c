/* The layer as an OpenCL library. It follows each kernel's arguments, which the API can't be asked for.
 * An agent calls OpenCL from one thread at a time, so there is no lock. */
#include "layer.h"

typedef struct Known { struct Known *next; void *object; unsigned room; Argument *arguments; Image image; } Known;
static Known *memories, *kernels;

void *opencl_function(void *library, const char *name) {
  void (*enable)(void) = dlsym(library, "enableOpenCL");
  void *(*load)(const char *) = dlsym(library, "loadOpenCLPointer");
  return enable && load ? (enable(), load(name)) : dlsym(library, name);
}

void *driver_function(const char *name) {
  static void *driver;
  const char *path = getenv("LITEPROBE_LAYER_DRIVER");
  if (!driver && path && !(driver = dlopen(path, RTLD_NOW))) fprintf(stderr, "%s\n", dlerror());
  return driver ? opencl_function(driver, name) : NULL;
}

uint64_t ask(const char *function, void *object, unsigned query) {
  int (*get)(void *, unsigned, size_t, void *, size_t *) = driver_function(function);
  uint64_t answer = 0;
  size_t size = 0;
  if (get(object, query, 0, NULL, &size) || size > sizeof answer) return 0;
  return get(object, query, size, &answer, NULL) ? 0 : answer;
}

static Known *find(Known *list, void *object) {
  while (list && list->object != object) list = list->next;
  return list;
}

/* Nothing is forgotten, and a new object at an old one's address takes its entry. */
static Known *entry(Known **list, void *object) {
  Known *known = find(*list, object);
  if (known) return known;
  known = calloc(1, sizeof *known);
  *known = (Known){.next = *list, .object = object};
  return *list = known;
}

static void *made(void *memory) {
  if (memory) entry(&memories, memory)->image = (Image){0};
  return memory;
}

const Image *image_of(void *memory) {
  const Known *known = find(memories, memory);
  return known && known->image.shape.type ? &known->image : NULL;
}

static void *create_buffer(void *context, uint64_t flags, size_t size, void *data, int *status) {
  return made(DRIVER(void *, clCreateBuffer, void *, uint64_t, size_t, void *, int *)(context, flags, size, data, status));
}

static void *create_sub_buffer(void *whole, uint64_t flags, unsigned type, void *region, int *status) {
  return made(DRIVER(void *, clCreateSubBuffer, void *, uint64_t, unsigned, void *, int *)(whole, flags, type, region, status));
}

static void *create_image(void *context, uint64_t flags, uint32_t *format, ImageShape *shape, void *data, int *status) {
  void *image = DRIVER(void *, clCreateImage, void *, uint64_t, void *, void *, void *, int *)(
      context, flags, format, shape, data, status);
  if (image) entry(&memories, image)->image = (Image){format[0], format[1], *shape};
  return image;
}

static int build_program(void *program, unsigned count, void *devices, const char *options, void *notify, void *data) {
  if (is_tracing()) trace_program(program, options);
  int status = DRIVER(int, clBuildProgram, void *, unsigned, void *, const char *, void *, void *)(
      program, count, devices, options, notify, data);
  if (is_tracing() && !status) record(NULL, 0, "done");
  return status;
}

static Argument *arguments_of(void *kernel, unsigned count) {
  Known *known = entry(&kernels, kernel);
  if (known->room < count) {
    known->arguments = realloc(known->arguments, count * sizeof(Argument));
    memset(known->arguments + known->room, 0, (count - known->room) * sizeof(Argument));
    known->room = count;
  }
  return known->arguments;
}

static int set_argument(void *kernel, unsigned index, size_t size, const void *value) {
  int status = DRIVER(int, clSetKernelArg, void *, unsigned, size_t, const void *)(kernel, index, size, value);
  if (status) return status;
  Argument *argument = arguments_of(kernel, index + 1) + index;
  free(argument->value);
  *argument = (Argument){size, value ? memcpy(malloc(size), value, size) : NULL, NULL};
  if (value && size == sizeof(void *) && find(memories, *(void **)argument->value))
    argument->memory = *(void **)argument->value;
  return 0;
}

static int enqueue(void *queue, void *kernel, unsigned dimensions, const size_t *offset, const size_t *global,
                   const size_t *local, unsigned waits, void *events, void *event) {
  unsigned count = (unsigned)ask("clGetKernelInfo", kernel, CL_KERNEL_NUM_ARGS);
  Launch launch = {queue, kernel, dimensions, count, offset, global, local, arguments_of(kernel, count)};
  long start = is_tracing() ? trace_launch(&launch) : 0;
  void **lent = getenv("LITEPROBE_LAYER_EXACT_MEMORY") ? lend_exact_memory(&launch) : NULL;
  int status = DRIVER(int, clEnqueueNDRangeKernel, void *, void *, unsigned, const size_t *, const size_t *, const size_t *,
                      unsigned, void *, void *)(queue, kernel, dimensions, offset, global, local, waits, events, event);
  if (lent) take_back_memory(&launch, lent);
  if (is_tracing() && !status) trace_results(&launch, start, event != NULL);
  return status;
}

/* A Pixel's library hands out the API in this way, so both agents know it. */
void enableOpenCL(void) {}

void *loadOpenCLPointer(const char *name) {
  static const struct { const char *name; void *function; } OWN[] = {
      {"clCreateBuffer", create_buffer}, {"clCreateSubBuffer", create_sub_buffer}, {"clCreateImage", create_image},
      {"clSetKernelArg", set_argument},  {"clEnqueueNDRangeKernel", enqueue},       {"clBuildProgram", build_program},
  };
  void *found = driver_function(name);
  for (size_t i = 0; found && i < sizeof OWN / sizeof *OWN; i++)
    if (!strcmp(name, OWN[i].name)) return OWN[i].function;
  return found;
}
