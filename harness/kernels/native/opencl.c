#define API "opencl"
#include "script.h"

/* The steps for OpenCL. Numbers are those of cl.h.
 *
 *     memory N FILE buffer FLAGS
 *     memory N FILE image FLAGS TYPE CHANNEL_ORDER CHANNEL_TYPE WIDTH HEIGHT DEPTH
 *     memory N FILE view BUFFER FLAGS TYPE CHANNEL_ORDER CHANNEL_TYPE WIDTH HEIGHT ROW_PITCH
 *     program SOURCE OPTIONS, kernel NAME
 *     use MEMORY ARGUMENT, value ARGUMENT BYTES, local ARGUMENT SIZE
 *     launch DIMENSIONS, and then for each: OFFSET GLOBAL_SIZE LOCAL_SIZE (0 lets the driver choose) */
enum { CL_DEVICE_TYPE_GPU = 4, CL_MEM_COPY_HOST_PTR = 32, CL_PLATFORM_NAME = 0x902, CL_DEVICE_TYPE = 0x1000 };
enum { CL_DEVICE_NAME = 0x102B, CL_DRIVER_VERSION = 0x102D, CL_DEVICE_EXTENSIONS = 0x1030 };
enum { CL_CONTEXT_PLATFORM = 0x1084, CL_PROGRAM_BUILD_LOG = 0x1183, ACCESS_FLAGS = 7 };

typedef struct { uint32_t order, type; } Format;
typedef struct {
  uint32_t type;
  size_t width, height, depth, array_size, row_pitch, slice_pitch;
  uint32_t mip_levels, samples;
  void *buffer;
} Image;

#define FUNCTIONS(F)                                                                                               \
  F(int, clGetPlatformIDs, uint32_t, void **, uint32_t *)                                                          \
  F(int, clGetPlatformInfo, void *, uint32_t, size_t, void *, size_t *)                                            \
  F(int, clGetDeviceIDs, void *, uint64_t, uint32_t, void **, uint32_t *)                                          \
  F(int, clGetDeviceInfo, void *, uint32_t, size_t, void *, size_t *)                                              \
  F(void *, clCreateContext, const intptr_t *, uint32_t, void **, void *, void *, int *)                           \
  F(void *, clCreateCommandQueue, void *, void *, uint64_t, int *)                                                 \
  F(void *, clCreateBuffer, void *, uint64_t, size_t, void *, int *)                                               \
  F(void *, clCreateImage, void *, uint64_t, const Format *, const Image *, void *, int *)                         \
  F(void *, clCreateProgramWithSource, void *, uint32_t, char **, const size_t *, int *)                           \
  F(int, clBuildProgram, void *, uint32_t, void **, const char *, void *, void *)                                  \
  F(int, clGetProgramBuildInfo, void *, void *, uint32_t, size_t, void *, size_t *)                                \
  F(void *, clCreateKernel, void *, const char *, int *)                                                           \
  F(int, clSetKernelArg, void *, uint32_t, size_t, const void *)                                                   \
  F(int, clEnqueueNDRangeKernel, void *, void *, uint32_t, size_t *, size_t *, size_t *, uint32_t, void *, void *) \
  F(int, clEnqueueReadBuffer, void *, void *, uint32_t, size_t, size_t, void *, uint32_t, void *, void *)          \
  F(int, clEnqueueReadImage, void *, void *, uint32_t, size_t *, size_t *, size_t, size_t, void *, uint32_t, void *, void *) \
  F(int, clFinish, void *)
#define DECLARE(result, name, ...) static result (*name)(__VA_ARGS__);
FUNCTIONS(DECLARE)

static struct { void *platform, *device; } found[MOST_DEVICES];
static struct { void *object; size_t region[3]; } memories[MOST_MEMORIES];
static void *device, *context, *queue, *program, *kernel;
static int status;

static void *checked(const char *name, void *made) {
  if (status) end(DRIVER_FAILED, "%s failed with OpenCL status %d", name, status);
  return made;
}
#define CALL(name, ...) (status = name(__VA_ARGS__), checked(#name, NULL))
#define CREATE(name, ...) checked(#name, name(__VA_ARGS__, &status))

/* Android may keep a vendor's library in the sphal namespace, and a Pixel's hands out the API through a function. */
static bool load(const char *path) {
  void *library = dlopen(*path ? path : NULL, RTLD_NOW), *support = library ? NULL : dlopen("libvndksupport.so", RTLD_NOW);
  void *(*load_sphal)(const char *, int) = support ? dlsym(support, "android_load_sphal_library") : NULL;
  if (!library && !(load_sphal && (library = load_sphal(path, RTLD_NOW)))) return false;
  void (*enable)(void) = dlsym(library, "enableOpenCL");
  void *(*hand_out)(const char *) = enable ? dlsym(library, "loadOpenCLPointer") : NULL;
  if (hand_out) enable();
#define LOAD(result, name, ...) if (!(name = hand_out ? hand_out(#name) : dlsym(library, #name))) return false;
  FUNCTIONS(LOAD)
  return true;
}

static const char *device_text(void *of, uint32_t query, char *text, size_t size) {
  if (clGetDeviceInfo(of, query, size, text, NULL)) *text = 0;
  for (size_t length = strlen(text); length && text[length - 1] == ' ';) text[--length] = 0;
  return text;
}

static void list_platform(void *platform) {
  void *ids[MOST_DEVICES];
  uint32_t count = 0;
  char maker[128] = "", own[128], version[200], name[NAME_SIZE];
  clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof maker, maker, NULL);
  if (clGetDeviceIDs(platform, 0xFFFFFFFF, MOST_DEVICES, ids, &count)) return;
  for (uint32_t i = 0; i < count && device_count < MOST_DEVICES; i++) {
    uint64_t type = 0;
    clGetDeviceInfo(ids[i], CL_DEVICE_TYPE, sizeof type, &type, NULL);
    snprintf(name, sizeof name, "%s (%s, driver %s)", device_text(ids[i], CL_DEVICE_NAME, own, sizeof own), maker,
             device_text(ids[i], CL_DRIVER_VERSION, version, sizeof version));
    size_t place = add_device(name, type & CL_DEVICE_TYPE_GPU && !strstr(own, "llvmpipe"));
    found[place].platform = platform;
    found[place].device = ids[i];
  }
}

static void list_devices(void) {
  const char *chosen = getenv("LITEPROBE_OPENCL_LIB");
  /* First whatever is linked in or preloaded, as by `oclgrind ./repeat`. */
  const char *usual[] = {"", "libOpenCL.so.1", "libOpenCL.so", "libOpenCL-pixel.so", "libOpenCL-car.so",
                         "libGLES_mali.so", "libmali.so", "libPVROCL.so", NULL};
  for (const char **path = chosen && *chosen ? (const char *[]){chosen, NULL} : usual; *path && !device_count; path++) {
    void *platforms[MOST_DEVICES];
    uint32_t count = 0;
    if (!load(*path) || clGetPlatformIDs(MOST_DEVICES, platforms, &count)) continue;
    for (uint32_t i = 0; i < count && i < MOST_DEVICES; i++) list_platform(platforms[i]);
  }
}

static void open_device(size_t place) {
  intptr_t properties[] = {CL_CONTEXT_PLATFORM, (intptr_t)found[place].platform, 0};
  device = found[place].device;
  context = CREATE(clCreateContext, properties, 1, &device, NULL, NULL);
  queue = CREATE(clCreateCommandQueue, context, device, 0);
}

static void make_memory(size_t memory, Bytes content) {
  const char *kind = word();
  void *buffer = same(kind, "view") ? memories[known_memory()].object : NULL;
  uint64_t flags = (number() & ACCESS_FLAGS) | (buffer ? 0 : CL_MEM_COPY_HOST_PTR);
  if (same(kind, "buffer")) {
    memories[memory].object = CREATE(clCreateBuffer, context, flags, content.size, content.data);
    return;
  }
  Image image = {.type = (uint32_t)number(), .buffer = buffer};
  Format format = {.order = (uint32_t)number()};
  format.type = (uint32_t)number();
  size_t *region = memories[memory].region;
  region[0] = image.width = number();
  region[1] = image.height = number();
  if (buffer) image.row_pitch = number();
  else region[2] = image.depth = image.array_size = number();
  if (!buffer && (double)content.size < (double)region[0] * (double)region[1] * (double)region[2])
    end(BAD_SCRIPT, "the file of memory %zu is too short", memory);
  memories[memory].object = CREATE(clCreateImage, context, flags, &format, &image, buffer ? NULL : content.data);
}

/* LP_HAS_HALF leaves out the emulation of cl_khr_fp16 that a source may begin with. */
static void build(void) {
  static char text[1 << 16], options[1 << 12];
  Bytes source = read_file(word());
  bool has_half = strstr(device_text(device, CL_DEVICE_EXTENSIONS, text, sizeof text), "cl_khr_fp16");
  char *captured = read_file(word()).data;
  snprintf(options, sizeof options, "%.*s%s%s", (int)strcspn(captured, "\r\n"), captured,
           optimize ? "" : " -cl-opt-disable", has_half ? " -DLP_HAS_HALF" : "");
  program = CREATE(clCreateProgramWithSource, context, 1, &source.data, NULL);
  if (!(status = clBuildProgram(program, 1, &device, options, NULL, NULL))) return;
  if (clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, sizeof text, text, NULL)) *text = 0;
  end(DRIVER_FAILED, "clBuildProgram failed with OpenCL status %d: %s", status, text);
}

static void launch(void) {
  size_t dimensions = number_below(4), offset[3], global[3], local[3] = {0};
  for (size_t i = 0; i < dimensions; i++) offset[i] = number(), global[i] = number(), local[i] = number();
  CALL(clEnqueueNDRangeKernel, queue, kernel, (uint32_t)dimensions, offset, global, *local ? local : NULL, 0, NULL, NULL);
  CALL(clFinish, queue);
}

static bool take_step(const char *step) {
  if (same(step, "program")) {
    build();
  } else if (same(step, "kernel")) {
    kernel = CREATE(clCreateKernel, program, word());
  } else if (same(step, "use")) {
    void *object = memories[known_memory()].object;
    CALL(clSetKernelArg, kernel, (uint32_t)number(), sizeof object, &object);
  } else if (same(step, "value") || same(step, "local")) {
    uint32_t index = (uint32_t)number();
    Bytes value = same(step, "value") ? hexadecimal() : (Bytes){NULL, number()};
    CALL(clSetKernelArg, kernel, index, value.size, value.data);
  } else if (same(step, "launch")) {
    launch();
  } else {
    return false;
  }
  return true;
}

static void read_memory(size_t memory, Bytes into) {
  size_t origin[3] = {0}, *region = memories[memory].region;
  if (*region) CALL(clEnqueueReadImage, queue, memories[memory].object, true, origin, region, 0, 0, into.data, 0, NULL, NULL);
  else CALL(clEnqueueReadBuffer, queue, memories[memory].object, true, 0, into.size, into.data, 0, NULL, NULL);
}
