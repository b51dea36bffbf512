/* Writes each program and launch to a file, in the form that __init__.py describes. */
#include <stdarg.h>
#include <unistd.h>

#include "layer.h"

enum { CL_QUEUE_PROPERTIES = 0x1093, CL_QUEUE_PROFILING_ENABLE = 2, CL_IMAGE_ELEMENT_SIZE = 0x1111 };
enum { CL_PROGRAM_SOURCE = 0x1164, CL_KERNEL_FUNCTION_NAME = 0x1190, CL_KERNEL_PROGRAM = 0x1194 };
enum { CL_MEM_OBJECT_IMAGE2D = 0x10F1, CL_MEM_OBJECT_IMAGE3D, CL_MEM_OBJECT_IMAGE2D_ARRAY };

static FILE *file;

bool is_tracing(void) {
  const char *path = getenv("LITEPROBE_LAYER_TRACE");
  return file || (path && (file = fopen(path, "a")));
}

void record(const void *data, size_t size, const char *format, ...) {
  va_list values;
  va_start(values, format);
  fprintf(file, "%zu ", size);
  vfprintf(file, format, values);
  va_end(values);
  fputc('\n', file);
  if (size) fwrite(data, 1, size, file);
  fflush(file);
}

/* The caller frees it. */
static char *text_of(const char *function, void *object, unsigned query) {
  int (*get)(void *, unsigned, size_t, void *, size_t *) = driver_function(function);
  size_t size = 0;
  get(object, query, 0, NULL, &size);
  char *text = calloc(size + 1, 1);
  get(object, query, size, text, NULL);
  return text;
}

void trace_program(void *program, const char *options) {
  char *source = text_of("clGetProgramInfo", program, CL_PROGRAM_SOURCE);
  record(source, strlen(source), "program %p %s", program, options ? options : "");
  free(source);
}

static void trace_memory(void *queue, void *memory) {
  const Image *image = image_of(memory);
  unsigned flags = (unsigned)ask("clGetMemObjectInfo", memory, CL_MEM_FLAGS) & ACCESS_FLAGS;
  size_t size = ask("clGetMemObjectInfo", memory, CL_MEM_SIZE);
  char *data = NULL;
  int status = 0;
  if (!image) {
    status = DRIVER(int, clEnqueueReadBuffer, void *, void *, unsigned, size_t, size_t, void *, unsigned, void *, void *)(
        queue, memory, true, 0, size, data = malloc(size), 0, NULL, NULL);
    record(data, size, "memory %p buffer %u", memory, flags);
  } else {
    const ImageShape *shape = &image->shape;
    bool is_flat = shape->type < CL_MEM_OBJECT_IMAGE2D || shape->type > CL_MEM_OBJECT_IMAGE2D_ARRAY;
    size_t origin[3] = {0}, region[3] = {shape->width, is_flat ? 1 : shape->height, 1};
    if (shape->type == CL_MEM_OBJECT_IMAGE3D) region[2] = shape->depth;
    if (shape->type == CL_MEM_OBJECT_IMAGE2D_ARRAY) region[2] = shape->array_size;
    char form[96];
    snprintf(form, sizeof form, "%u %u %u %u %zu %zu", flags, shape->type, image->order, image->type, region[0], region[1]);
    if (shape->buffer) {
      trace_memory(queue, shape->buffer);
      record(NULL, 0, "memory %p view %p %s %zu", memory, shape->buffer, form, shape->row_pitch);
      return;
    }
    size = region[0] * region[1] * region[2] * ask("clGetImageInfo", memory, CL_IMAGE_ELEMENT_SIZE);
    status = DRIVER(int, clEnqueueReadImage, void *, void *, unsigned, size_t *, size_t *, size_t, size_t, void *, unsigned,
                    void *, void *)(queue, memory, true, origin, region, 0, 0, data = malloc(size), 0, NULL, NULL);
    record(data, size, "memory %p image %s %zu", memory, form, region[2]);
  }
  if (status) record(NULL, 0, "lost");
  free(data);
}

static void trace_memories(const Launch *launch) {
  for (unsigned i = 0; i < launch->argument_count; i++)
    if (launch->arguments[i].memory) trace_memory(launch->queue, launch->arguments[i].memory);
}

static void trace_argument(unsigned index, const Argument *argument) {
  if (argument->memory) return record(NULL, 0, "step use %p %u", argument->memory, index);
  if (!argument->value) return record(NULL, 0, "step local %u %zu", index, argument->size);
  char *digits = calloc(2 * argument->size + 1, 1);
  for (size_t i = 0; i < argument->size; i++) sprintf(digits + 2 * i, "%02x", ((unsigned char *)argument->value)[i]);
  record(NULL, 0, "step value %u %s", index, digits);
  free(digits);
}

long trace_launch(const Launch *launch) {
  fseek(file, 0, SEEK_END);
  long start = ftell(file);
  record(NULL, 0, "begin %p", (void *)(uintptr_t)ask("clGetKernelInfo", launch->kernel, CL_KERNEL_PROGRAM));
  trace_memories(launch);
  char *name = text_of("clGetKernelInfo", launch->kernel, CL_KERNEL_FUNCTION_NAME), sizes[256] = "";
  record(NULL, 0, "step kernel %s", name);
  free(name);
  for (unsigned i = 0; i < launch->argument_count; i++) trace_argument(i, &launch->arguments[i]);
  for (unsigned i = 0; i < launch->dimensions && i < 3; i++)
    sprintf(sizes + strlen(sizes), " %zu %zu %zu", launch->offset ? launch->offset[i] : 0, launch->global[i],
            launch->local ? launch->local[i] : 0);
  record(NULL, 0, "step launch %u%s", launch->dimensions, sizes);
  return start;
}

void trace_results(const Launch *launch, long start, bool has_event) {
  if (DRIVER(int, clFinish, void *)(launch->queue)) return;
  /* One of a tuner's many trials matters only if it doesn't come back. */
  bool is_timed = has_event && ask("clGetCommandQueueInfo", launch->queue, CL_QUEUE_PROPERTIES) & CL_QUEUE_PROFILING_ENABLE;
  if (is_timed && !ftruncate(fileno(file), start)) return;
  trace_memories(launch);
  record(NULL, 0, "done");
}
