/* The engine for `cl`. The host compiles the plan; this builds its program and enqueues its launches,
 * as lowlevel/cl/executor.py does. */
#include "engine.h"
#include "opencl.h"

enum { CL_QUEUE_PROFILING_ENABLE = 2, CL_PROGRAM_BUILD_LOG = 0x1183, CL_KERNEL_WORK_GROUP_SIZE = 0x11B0 };
enum { CL_PROFILING_COMMAND_START = 0x1282, CL_PROFILING_COMMAND_END = 0x1283 };
enum { MOST_LOG = 4000, PROFILED_RUNS = 5 };

typedef struct { void *raw; size_t size; } Memory;
typedef struct { const Json *json; void *kernel, *constants; size_t items, group, most_group; } Launch;

/* The latest program is kept: the host asks for its kernels' limits before it opens the plan. */
static struct { void *raw; const ClDevice *device; Buffer source; } program;

/* `memory` holds the inputs, then the outputs, then the scratch. */
static struct {
  const ClDevice *device;
  void *queue;
  Memory *memory;
  Launch *launches;
  size_t inputs, memory_count, launch_count;
} plan;

static bool build_program(const Json *request, const ClDevice *device) {
  const char *source = string_at(request, "source"), *options = string_at(request, "options");
  if (!device || failure.stop) return false;
  if (program.raw && program.device == device && !strcmp(text_of(&program.source), source)) return true;
  if (program.raw) cl.clReleaseProgram(program.raw);
  int status;
  program.device = NULL;
  program.raw = cl.clCreateProgramWithSource(device->context, 1, &source, NULL, &status);
  if (!cl_succeeded(status, "clCreateProgramWithSource")) return false;
  if ((status = cl.clBuildProgram(program.raw, 1, &device->id, options, NULL, NULL))) {
    size_t size = 0;
    cl.clGetProgramBuildInfo(program.raw, device->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = allocate(size + 1, 1);
    cl.clGetProgramBuildInfo(program.raw, device->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    fail("error", "clBuildProgram failed with OpenCL status %d: %.*s", status, MOST_LOG, log);
    free(log);
    return false;
  }
  program.device = device;
  empty(&program.source);
  append(&program.source, source, strlen(source));
  return true;
}

static bool make_kernel(const char *name, Launch *launch) {
  int status;
  launch->kernel = cl.clCreateKernel(program.raw, name, &status);
  return cl_succeeded(status, "clCreateKernel") &&
         CL(clGetKernelWorkGroupInfo, launch->kernel, program.device->id, CL_KERNEL_WORK_GROUP_SIZE, sizeof(size_t),
            &launch->most_group, NULL);
}

void put_group_limits(const Json *request) {
  double started = seconds_now();
  if (!build_program(request, opencl_device(request))) return;
  put_number("seconds", seconds_now() - started);
  put_open("limits", '[');
  EACH(name, list_at(request, "kernels")) {
    Launch launch = {0};
    if (make_kernel(as_string(name), &launch)) put_number(NULL, (double)launch.most_group);
    if (launch.kernel) cl.clReleaseKernel(launch.kernel);
  }
  put_close(']');
}

static bool make_buffer(void **raw, size_t size, const void *content) {
  int status;
  uint64_t flags = CL_MEM_READ_WRITE | (content ? CL_MEM_COPY_HOST_PTR : 0);
  *raw = cl.clCreateBuffer(plan.device->context, flags, size, content, &status);
  return cl_succeeded(status, "clCreateBuffer");
}

static bool make_memory(const Json *json, Memory *memory) {
  memory->size = size_at(json, "bytes");
  if (!optional(json, "width")) return make_buffer(&memory->raw, memory->size ? memory->size : 1, NULL);
  const ClImageFormat format = {CL_RGBA, (uint32_t)size_at(json, "channel_type")};
  const ClImageDescription extent = {
      .type = CL_MEM_OBJECT_IMAGE2D, .width = size_at(json, "width"), .height = size_at(json, "height")};
  int status;
  memory->raw = cl.clCreateImage(plan.device->context, CL_MEM_READ_WRITE, &format, &extent, NULL, &status);
  return cl_succeeded(status, "clCreateImage");
}

static bool make_launch(const Json *json, Launch *launch) {
  *launch = (Launch){.json = json, .items = size_at(json, "items"), .group = size_at(json, "group")};
  if (!make_kernel(string_at(json, "kernel"), launch)) return false;
  if (boolean_at(json, "tunable") && launch->group > launch->most_group) launch->group = launch->most_group;
  if (!launch->group) return fail("error", "a launch has no work group");
  uint32_t argument = 0;
  EACH(number, list_at(json, "memory")) {
    if (as_size(number) >= plan.memory_count) return fail("error", "a launch names memory that the plan lacks");
    if (!CL(clSetKernelArg, launch->kernel, argument++, sizeof(void *), &plan.memory[as_size(number)].raw)) return false;
  }
  Bytes constants = bytes_at(json, "constants");
  if (!constants.size) return !failure.stop;
  return make_buffer(&launch->constants, constants.size, constants.data) &&
         CL(clSetKernelArg, launch->kernel, argument, sizeof(void *), &launch->constants);
}

static bool enqueue(void *queue, const Launch *launch, size_t group, void **event) {
  size_t items = (launch->items + group - 1) / group * group;
  return CL(clEnqueueNDRangeKernel, queue, launch->kernel, 1, NULL, &items, &group, 0, NULL, event);
}

static void *make_queue(uint64_t properties) {
  int status;
  void *queue = cl.clCreateCommandQueue(plan.device->context, plan.device->id, properties, &status);
  return cl_succeeded(status, "clCreateCommandQueue") ? queue : NULL;
}

/* The launch's least milliseconds on the device, out of `runs`. */
static double time_launch(void *queue, const Launch *launch, size_t group, size_t runs) {
  double least = 0;
  for (size_t run = 0; run < runs; run++) {
    void *event;
    uint64_t start = 0, end = 0;
    if (!enqueue(queue, launch, group, &event)) break;
    if (CL(clFinish, queue) && CL(clGetEventProfilingInfo, event, CL_PROFILING_COMMAND_START, 8, &start, NULL))
      CL(clGetEventProfilingInfo, event, CL_PROFILING_COMMAND_END, 8, &end, NULL);
    cl.clReleaseEvent(event);
    /* In two halves, since 32-bit Arm would need the compiler's own library for the whole. */
    double milliseconds = ((uint32_t)((end - start) >> 32) * 4294967296.0 + (uint32_t)(end - start)) * 1e-6;
    if (!run || milliseconds < least) least = milliseconds;
  }
  return least;
}

/* Gives each launch whose results don't depend on it the quickest of the work-group sizes. */
static bool tune(const Json *sizes, size_t runs) {
  void *queue = sizes->count ? make_queue(CL_QUEUE_PROFILING_ENABLE) : NULL;
  if (!queue) return !failure.stop;
  for (Launch *launch = plan.launches; launch < plan.launches + plan.launch_count; launch++) {
    double least = -1;
    EACH(size, sizes) {
      size_t group = as_size(size);
      if (!boolean_at(launch->json, "tunable") || !group || group > launch->most_group || failure.stop) continue;
      double milliseconds = time_launch(queue, launch, group, runs);
      if (least >= 0 && milliseconds >= least) continue;
      least = milliseconds;
      launch->group = group;
    }
  }
  cl.clReleaseCommandQueue(queue);
  return !failure.stop;
}

static bool invoke(void) {
  for (const Launch *launch = plan.launches; launch < plan.launches + plan.launch_count; launch++)
    if (!enqueue(plan.queue, launch, launch->group, NULL)) return false;
  return true;
}

static bool invoke_resident(void) { return invoke() && CL(clFinish, plan.queue); }

static bool write_memory(const Memory *memory, const void *content, bool wait) {
  return !memory->size || CL(clEnqueueWriteBuffer, plan.queue, memory->raw, wait, 0, memory->size, content, 0, NULL, NULL);
}

/* Memory that holds a model's state has `initial` bytes. */
static bool set_state(const Json *list) {
  const Memory *memory = plan.memory;
  EACH(json, list) {
    if (optional(json, "initial")) {
      Bytes initial = bytes_at(json, "initial");
      if (initial.size > memory->size) return fail("error", "a state is larger than its memory");
      if (!write_memory(&(Memory){memory->raw, initial.size}, initial.data, true)) return false;
    }
    memory++;
  }
  return true;
}

static bool open_plan(const Json *request) {
  const Json *memory = list_at(request, "memory"), *launches = list_at(request, "launches");
  plan.inputs = list_at(request, "inputs")->count;
  if (memory->count < plan.inputs + list_at(request, "outputs")->count) return fail("error", "a port has no memory");
  plan.device = opencl_device(request);
  if (!plan.device || (launches->count && !build_program(request, plan.device)) || !(plan.queue = make_queue(0)))
    return false;
  plan.memory = allocate(memory->count, sizeof *plan.memory);
  plan.launches = allocate(launches->count, sizeof *plan.launches);
  EACH(json, memory) {
    if (!make_memory(json, &plan.memory[plan.memory_count++])) return false;
  }
  EACH(json, launches) {
    if (!make_launch(json, &plan.launches[plan.launch_count++])) return false;
  }
  /* Drivers put off compiling and allocating until a first run. Their errors belong here. */
  return invoke_resident() && tune(list_at(request, "groups_to_try"), size_at(request, "tries")) && set_state(memory);
}

/* The request outlives the run, which ends with a read that waits. */
static bool write_input(size_t index, Bytes bytes) {
  return check_input_size(index, bytes.size, plan.memory[index].size) && write_memory(&plan.memory[index], bytes.data, false);
}

static bool poison_output(size_t index, const Json *port) {
  const Memory *memory = &plan.memory[plan.inputs + index];
  void *poison = allocate(memory->size, 1);
  fill_with_poison(poison, memory->size, port);
  bool written = write_memory(memory, poison, true);
  free(poison);
  return written;
}

static bool put_output(size_t index, const Json *port) {
  const Memory *memory = &plan.memory[plan.inputs + index];
  int extents[MOST_RANK];
  size_t rank = shape_of(port, extents);
  void *content = allocate(memory->size, 1);
  if (!memory->size || CL(clEnqueueReadBuffer, plan.queue, memory->raw, true, 0, memory->size, content, 0, NULL, NULL))
    put_tensor(port, rank, extents, content, memory->size);
  free(content);
  return !failure.stop;
}

static bool put_profile(void) {
  void *queue = CL(clFinish, plan.queue) ? make_queue(CL_QUEUE_PROFILING_ENABLE) : NULL;
  if (!queue) return false;
  put_open("launches", '[');
  for (const Launch *launch = plan.launches; launch < plan.launches + plan.launch_count; launch++) {
    put_open(NULL, '{');
    put_string("kernel", string_at(launch->json, "label"));
    put_number("ms", time_launch(queue, launch, launch->group, PROFILED_RUNS));
    put_close('}');
  }
  put_close(']');
  cl.clReleaseCommandQueue(queue);
  return !failure.stop;
}

static void close_plan(void) {
  if (plan.queue) {
    cl.clFinish(plan.queue);
    cl.clReleaseCommandQueue(plan.queue);
  }
  for (size_t i = 0; i < plan.launch_count; i++) {
    if (plan.launches[i].kernel) cl.clReleaseKernel(plan.launches[i].kernel);
    if (plan.launches[i].constants) cl.clReleaseMemObject(plan.launches[i].constants);
  }
  for (size_t i = 0; i < plan.memory_count; i++)
    if (plan.memory[i].raw) cl.clReleaseMemObject(plan.memory[i].raw);
  free(plan.launches);
  free(plan.memory);
  memset(&plan, 0, sizeof plan);
}

const Engine OPENCL = {"opencl", open_plan,  write_input,     poison_output, invoke,
                       put_output, close_plan, invoke_resident, put_profile};
