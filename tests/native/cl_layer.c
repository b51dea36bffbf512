// A library that is not an ICD and sits over the system's OpenCL. It adds cl_khr_gl_sharing with EGL, which
// no driver at hand has, and injects faults. Whatever it doesn't define comes from the library it links.
//
// A shared buffer is a copy: taken from GL on acquire, given back on release, and scribbled over in between
// uses. Work that is enqueued outside that bracket therefore gives wrong numbers.
//
// CL_LAYER holds any of these words: sharing, egl_event, glx_only, no_images, refuse_binaries, no_platform,
// other_driver, small_groups, no_context, no_queue, reject_all, reject_exp, xeon, toward_zero,
// half_truncates, no_subnormals, flush.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <CL/cl_egl.h>
#include <CL/cl_ext.h>
#include <CL/cl_gl.h>
#include <EGL/egl.h>
#include <GLES3/gl31.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define REAL(name) ((__typeof__(&name))dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), #name))

int layer_acquired, layer_released, layer_events_waited;

static cl_context sharing_context;
static cl_event egl_event;
static struct shared { cl_mem memory; GLuint name; GLint size; int held; } table[256];
static int used;

static int mode(const char* word) {
  const char* words = getenv("CL_LAYER");
  return words && strstr(words, word);
}

static void* fail(cl_int* status, cl_int code) {
  *status = code;
  return NULL;
}

static cl_int answer(const void* data, size_t length, size_t size, void* value, size_t* returned) {
  if (returned) *returned = length;
  if (value && size < length) return CL_INVALID_VALUE;
  if (value) memcpy(value, data, length);
  return CL_SUCCESS;
}

cl_int clGetPlatformIDs(cl_uint size, cl_platform_id* platforms, cl_uint* count) {
  return mode("no_platform") ? -1001 : REAL(clGetPlatformIDs)(size, platforms, count);
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t size, void* value, size_t* returned) {
  static const cl_bool no = CL_FALSE;
  if (name == CL_DEVICE_EXTENSIONS && mode("sharing")) {
    const char* text = mode("egl_event") ? "cl_khr_gl_sharing cl_khr_egl_event" : "cl_khr_gl_sharing";
    return answer(text, strlen(text) + 1, size, value, returned);
  }
  if (name == CL_DEVICE_IMAGE_SUPPORT && mode("no_images")) return answer(&no, sizeof no, size, value, returned);
  static const cl_device_fp_config truncates = CL_FP_ROUND_TO_ZERO | CL_FP_DENORM, flushes = CL_FP_ROUND_TO_NEAREST;
  if ((name == CL_DEVICE_HALF_FP_CONFIG && mode("half_truncates")) ||
      (name == CL_DEVICE_SINGLE_FP_CONFIG && mode("toward_zero")))
    return answer(&truncates, sizeof truncates, size, value, returned);
  if (name == CL_DEVICE_SINGLE_FP_CONFIG && mode("no_subnormals"))
    return answer(&flushes, sizeof flushes, size, value, returned);
  static const char xeon[] = "pthread-skylake-Intel(R) Xeon(R)", intel[] = "GenuineIntel";
  if (name == CL_DEVICE_NAME && mode("xeon")) return answer(xeon, sizeof xeon, size, value, returned);
  if (name == CL_DEVICE_VENDOR && mode("xeon")) return answer(intel, sizeof intel, size, value, returned);
  if (name == CL_DRIVER_VERSION && mode("other_driver")) return answer("0.1", 4, size, value, returned);
  return REAL(clGetDeviceInfo)(device, name, size, value, returned);
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info name,
                                size_t size, void* value, size_t* returned) {
  static const size_t few = 16;
  if (name == CL_KERNEL_WORK_GROUP_SIZE && mode("small_groups")) return answer(&few, sizeof few, size, value, returned);
  return REAL(clGetKernelWorkGroupInfo)(kernel, device, name, size, value, returned);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint axes, const size_t* offset,
                              const size_t* global, const size_t* local, cl_uint waits, const cl_event* events,
                              cl_event* event) {
  if (local && *local > 16 && mode("small_groups")) return CL_INVALID_WORK_GROUP_SIZE;
  return REAL(clEnqueueNDRangeKernel)(queue, kernel, axes, offset, global, local, waits, events, event);
}

cl_program clCreateProgramWithBinary(cl_context context, cl_uint count, const cl_device_id* devices,
                                     const size_t* lengths, const unsigned char** binaries, cl_int* each,
                                     cl_int* status) {
  if (mode("refuse_binaries")) return fail(status, CL_INVALID_BINARY);
  return REAL(clCreateProgramWithBinary)(context, count, devices, lengths, binaries, each, status);
}

// The real compiler rejects the program, so its log is a real one.
cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char** texts, const size_t* lengths,
                                     cl_int* status) {
  const char* broken = "#error out of registers\n";
  if (mode("reject_all") || (mode("reject_exp") && strstr(texts[count - 1], "exp(")))
    return REAL(clCreateProgramWithSource)(context, 1, &broken, NULL, status);
  const char* flushing[] = {"#undef as_float4\n#define as_float4(v) flushed(__builtin_astype(v, float4))\n"
                            "static float4 flushed(float4 x) { return fabs(x) < FLT_MIN ? 0 : x; }\n", *texts};
  if (mode("flush")) return REAL(clCreateProgramWithSource)(context, 2, flushing, NULL, status);
  return REAL(clCreateProgramWithSource)(context, count, texts, lengths, status);
}

cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id device, cl_command_queue_properties properties,
                                      cl_int* status) {
  if (mode("no_queue")) return fail(status, CL_OUT_OF_RESOURCES);
  return REAL(clCreateCommandQueue)(context, device, properties, status);
}

cl_command_queue clCreateCommandQueueWithProperties(cl_context context, cl_device_id device, const void* properties,
                                                    cl_int* status) {
  if (mode("no_queue")) return fail(status, CL_OUT_OF_RESOURCES);
  return REAL(clCreateCommandQueueWithProperties)(context, device, properties, status);
}

cl_context clCreateContext(const cl_context_properties* given, cl_uint count, const cl_device_id* devices,
                           void(CL_CALLBACK* notify)(const char*, const void*, size_t, void*), void* data,
                           cl_int* status) {
  cl_context_properties gl = 0, display = 0;
  if (mode("no_context")) return fail(status, CL_DEVICE_NOT_AVAILABLE);
  for (; given && *given; given += 2) {
    if (given[0] == CL_GL_CONTEXT_KHR) gl = given[1];
    if (given[0] == CL_EGL_DISPLAY_KHR) display = given[1];
  }
  EGLint version;
  if (gl && (mode("glx_only") ||
             !eglQueryContext((EGLDisplay)display, (EGLContext)gl, EGL_CONTEXT_CLIENT_VERSION, &version)))
    return fail(status, CL_INVALID_GL_SHAREGROUP_REFERENCE_KHR);
  cl_context context = REAL(clCreateContext)(NULL, count, devices, notify, data, status);
  if (gl) sharing_context = context, used = 0;
  return context;
}

cl_mem clCreateFromGLBuffer(cl_context context, cl_mem_flags flags, cl_GLuint name, cl_int* status) {
  if (context != sharing_context) return fail(status, CL_INVALID_CONTEXT);
  if (!glIsBuffer(name) || used == sizeof table / sizeof *table) return fail(status, CL_INVALID_GL_OBJECT);
  struct shared* entry = &table[used++];
  glBindBuffer(GL_COPY_READ_BUFFER, name);
  glGetBufferParameteriv(GL_COPY_READ_BUFFER, GL_BUFFER_SIZE, &entry->size);
  entry->name = name, entry->held = 0;
  return entry->memory = clCreateBuffer(context, flags, entry->size, NULL, status);
}

static cl_int hand_over(cl_command_queue queue, cl_uint count, const cl_mem* objects, int acquire) {
  for (cl_uint i = 0; i < count; ++i) {
    struct shared* entry = NULL;
    for (int at = 0; at < used; ++at)  // the newest wins, since the driver reuses addresses
      if (table[at].memory == objects[i]) entry = &table[at];
    if (!entry) return CL_INVALID_GL_OBJECT;
    if (entry->held == acquire) return CL_INVALID_OPERATION;
    entry->held = acquire;
    glBindBuffer(GL_COPY_READ_BUFFER, entry->name);
    void* mapped = glMapBufferRange(GL_COPY_READ_BUFFER, 0, entry->size, GL_MAP_READ_BIT | GL_MAP_WRITE_BIT);
    const unsigned char scribble = 0xFF;
    if (acquire) {
      clEnqueueWriteBuffer(queue, entry->memory, CL_TRUE, 0, entry->size, mapped, 0, NULL, NULL);
    } else {
      clEnqueueReadBuffer(queue, entry->memory, CL_TRUE, 0, entry->size, mapped, 0, NULL, NULL);
      clEnqueueFillBuffer(queue, entry->memory, &scribble, 1, 0, entry->size, 0, NULL, NULL);
    }
    glUnmapBuffer(GL_COPY_READ_BUFFER);
  }
  return CL_SUCCESS;
}

cl_int clEnqueueAcquireGLObjects(cl_command_queue queue, cl_uint count, const cl_mem* objects, cl_uint waits,
                                 const cl_event* events, cl_event* event) {
  ++layer_acquired;
  for (cl_uint i = 0; i < waits; ++i) layer_events_waited += events[i] == egl_event;
  return hand_over(queue, count, objects, 1);
}

cl_int clEnqueueReleaseGLObjects(cl_command_queue queue, cl_uint count, const cl_mem* objects, cl_uint waits,
                                 const cl_event* events, cl_event* event) {
  ++layer_released;
  return hand_over(queue, count, objects, 0);
}

static cl_event event_from_egl(cl_context context, CLeglSyncKHR sync, CLeglDisplayKHR display, cl_int* status) {
  // No flush flag: a real driver can't flush the application's context either.
  if (eglClientWaitSync(display, sync, 0, 10000000000) != EGL_CONDITION_SATISFIED)
    return fail(status, CL_INVALID_EGL_OBJECT_KHR);
  egl_event = clCreateUserEvent(context, status);
  clSetUserEventStatus(egl_event, CL_COMPLETE);
  return egl_event;
}

void* clGetExtensionFunctionAddressForPlatform(cl_platform_id platform, const char* name) {
  if (!strcmp(name, "clCreateEventFromEGLSyncKHR")) return (void*)event_from_egl;
  return REAL(clGetExtensionFunctionAddressForPlatform)(platform, name);
}
