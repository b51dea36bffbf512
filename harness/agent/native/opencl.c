#include "opencl.h"

enum { CL_PLATFORM_NAME = 0x0902, CL_CONTEXT_PLATFORM = 0x1084, MOST_LISTED = 32, MOST_FORMATS = 512 };
#define CL_DEVICE_TYPE_ALL 0xFFFFFFFF

struct OpenCl cl;

static ClDevice devices[MOST_LISTED];
static size_t device_count;
static char library_path[4096];

bool cl_succeeded(int status, const char *name) {
  return !status || fail("error", "%s failed with OpenCL status %d", name, status);
}

/* Pixel phones and Android Automotive hand out the API through a function, once it is enabled. */
static bool import_opencl(void *library) {
#define LIST(result, name, ...) {#name, &cl.name},
  static const Import IMPORTS[] = {OPENCL_FUNCTIONS(LIST){0}};
  void (*enable)(void) = dlsym(library, "enableOpenCL");
  void *(*load)(const char *) = dlsym(library, "loadOpenCLPointer");
  if (enable && load) enable();
  for (const Import *import = IMPORTS; import->name; import++) {
    void *address = enable && load ? load(import->name) : NULL;
    if (!address && !(address = dlsym(library, import->name))) return false;
    memcpy(import->variable, &address, sizeof address);
  }
  return true;
}

/* An empty list is reported as an error, and which one depends on the driver. */
static void list_devices(void) {
  void *platforms[MOST_LISTED], *ids[MOST_LISTED];
  uint32_t platform_count = 0;
  if (cl.clGetPlatformIDs(MOST_LISTED, platforms, &platform_count)) return;
  for (uint32_t p = 0; p < platform_count && p < MOST_LISTED; p++) {
    uint32_t count = 0;
    if (cl.clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, MOST_LISTED, ids, &count)) continue;
    for (uint32_t d = 0; d < count && device_count < MOST_LISTED; d++)
      devices[device_count++] = (ClDevice){platforms[p], ids[d], NULL};
  }
}

/* As LiteRT does. Where Android keeps a vendor's library from a program, the sphal namespace still has it. */
static void *open_driver(const char *path) {
  void *library = dlopen(path, RTLD_NOW), *support = library ? NULL : dlopen("libvndksupport.so", RTLD_NOW);
  void *(*load)(const char *, int) = support ? dlsym(support, "android_load_sphal_library") : NULL;
  return load ? load(path, RTLD_NOW) : library;
}

/* Takes the first library that has a device: a board often has a loader that knows no driver. */
static bool find_devices(const Json *request) {
  EACH(candidate, list_at(request, "opencl")) {
    const char *chosen = getenv("LITEPROBE_OPENCL_LIB"), *path = chosen && *chosen ? chosen : as_string(candidate);
    void *library = device_count || failure.stop ? NULL : open_driver(path);
    if (!library || !import_opencl(library)) continue;
    snprintf(library_path, sizeof library_path, "%s", path);
    list_devices();
  }
  if (device_count) return !failure.stop;
  if (*library_path) return fail("unavailable", "%s on the device lists no OpenCL device", library_path);
  return fail("unavailable", "the device has no OpenCL library that loads; LITEPROBE_OPENCL_LIB there names one");
}

static int make_context(ClDevice *device) {
  const intptr_t properties[] = {CL_CONTEXT_PLATFORM, (intptr_t)device->platform, 0};
  int status = 0;
  if (!device->context) device->context = cl.clCreateContext(properties, 1, &device->id, NULL, NULL, &status);
  return status;
}

const ClDevice *opencl_device(const Json *request) {
  size_t number = size_at(request, "device");
  if (!find_devices(request)) return NULL;
  if (number >= device_count) fail("unavailable", "the device's OpenCL device %zu is gone", number);
  else cl_succeeded(make_context(&devices[number]), "clCreateContext");
  return failure.stop ? NULL : &devices[number];
}

const char *opencl_library(void) { return library_path; }

/* The answer's bytes, which the host reads. They are none if the query fails. */
static void put_answer(const char *key, int (*ask)(void *, uint32_t, size_t, void *, size_t *), void *of, uint32_t name) {
  size_t size = 0;
  if (ask(of, name, 0, NULL, &size)) size = 0;
  char *answer = allocate(size, 1);
  if (size && ask(of, name, size, answer, NULL)) size = 0;
  put_bytes(key, (Bytes){answer, size});
  free(answer);
}

static void put_rgba_types(const char *key, ClDevice *device, uint64_t access) {
  ClImageFormat formats[MOST_FORMATS];
  uint32_t count = 0;
  if (make_context(device) ||
      cl.clGetSupportedImageFormats(device->context, access, CL_MEM_OBJECT_IMAGE2D, MOST_FORMATS, formats, &count))
    count = 0;
  put_open(key, '[');
  for (uint32_t i = 0; i < count && i < MOST_FORMATS; i++)
    if (formats[i].channel_order == CL_RGBA) put_number(NULL, formats[i].channel_type);
  put_close(']');
}

void put_opencl_devices(const Json *request) {
  if (!find_devices(request)) return;
  put_string("library", library_path);
  put_open("devices", '[');
  for (ClDevice *device = devices; device < devices + device_count; device++) {
    put_open(NULL, '{');
    put_answer("platform", cl.clGetPlatformInfo, device->platform, CL_PLATFORM_NAME);
    put_open("answers", '[');
    EACH(query, list_at(request, "queries")) put_answer(NULL, cl.clGetDeviceInfo, device->id, (uint32_t)as_size(query));
    put_close(']');
    put_rgba_types("readable", device, CL_MEM_READ_ONLY);
    put_rgba_types("writable", device, CL_MEM_WRITE_ONLY);
    put_close('}');
  }
  put_close(']');
}
