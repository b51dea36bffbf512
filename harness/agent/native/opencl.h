/* OpenCL 1.2: the library, and the devices of all platforms. */
#pragma once
#include "frame.h"

typedef struct { uint32_t channel_order, channel_type; } ClImageFormat;
typedef struct {
  uint32_t type;
  size_t width, height, depth, array_size, row_pitch, slice_pitch;
  uint32_t mip_levels, samples;
  void *buffer;
} ClImageDescription;

enum { CL_MEM_READ_WRITE = 1, CL_MEM_WRITE_ONLY = 2, CL_MEM_READ_ONLY = 4, CL_MEM_COPY_HOST_PTR = 32 };
enum { CL_RGBA = 0x10B5, CL_MEM_OBJECT_IMAGE2D = 0x10F1 };

#define OPENCL_FUNCTIONS(F)                                                                                    \
  F(int, clGetPlatformIDs, uint32_t, void **, uint32_t *)                                                      \
  F(int, clGetPlatformInfo, void *, uint32_t, size_t, void *, size_t *)                                        \
  F(int, clGetDeviceIDs, void *, uint64_t, uint32_t, void **, uint32_t *)                                      \
  F(int, clGetDeviceInfo, void *, uint32_t, size_t, void *, size_t *)                                          \
  F(void *, clCreateContext, const intptr_t *, uint32_t, void *const *, void *, void *, int *)                 \
  F(int, clGetSupportedImageFormats, void *, uint64_t, uint32_t, uint32_t, ClImageFormat *, uint32_t *)        \
  F(void *, clCreateCommandQueue, void *, void *, uint64_t, int *)                                             \
  F(int, clReleaseCommandQueue, void *)                                                                        \
  F(void *, clCreateProgramWithSource, void *, uint32_t, const char **, const size_t *, int *)                 \
  F(int, clBuildProgram, void *, uint32_t, void *const *, const char *, void *, void *)                        \
  F(int, clGetProgramBuildInfo, void *, void *, uint32_t, size_t, void *, size_t *)                            \
  F(int, clReleaseProgram, void *)                                                                             \
  F(void *, clCreateKernel, void *, const char *, int *)                                                       \
  F(int, clGetKernelWorkGroupInfo, void *, void *, uint32_t, size_t, void *, size_t *)                         \
  F(int, clSetKernelArg, void *, uint32_t, size_t, const void *)                                               \
  F(int, clReleaseKernel, void *)                                                                              \
  F(void *, clCreateBuffer, void *, uint64_t, size_t, const void *, int *)                                     \
  F(void *, clCreateImage, void *, uint64_t, const ClImageFormat *, const ClImageDescription *, void *, int *) \
  F(int, clReleaseMemObject, void *)                                                                           \
  F(int, clEnqueueWriteBuffer, void *, void *, uint32_t, size_t, size_t, const void *, uint32_t, void *, void **) \
  F(int, clEnqueueReadBuffer, void *, void *, uint32_t, size_t, size_t, void *, uint32_t, void *, void **)     \
  F(int, clEnqueueNDRangeKernel, void *, void *, uint32_t, const size_t *, const size_t *, const size_t *,     \
    uint32_t, void *, void **)                                                                                 \
  F(int, clGetEventProfilingInfo, void *, uint32_t, size_t, void *, size_t *)                                  \
  F(int, clReleaseEvent, void *)                                                                               \
  F(int, clFinish, void *)

#define OPENCL_MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
extern struct OpenCl { OPENCL_FUNCTIONS(OPENCL_MEMBER) } cl;

/* Fails with the call's name unless the status is 0. */
bool cl_succeeded(int status, const char *name);
#define CL(name, ...) cl_succeeded(cl.name(__VA_ARGS__), #name)

typedef struct { void *platform, *id, *context; } ClDevice;

/* The device, with a context, that the request's `opencl` libraries list as number `device`. NULL on a failure. */
const ClDevice *opencl_device(const Json *request);
const char *opencl_library(void);

/* The requests opencl_devices and opencl_group_limits. */
void put_opencl_devices(const Json *request);
void put_group_limits(const Json *request);
