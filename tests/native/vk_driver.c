// A Vulkan driver that is SwiftShader with a fault. VK_FAULT is no_device or reject_pipelines.
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { VK_ERROR_INITIALIZATION_FAILED = -3, VK_ERROR_UNKNOWN = -13 };
typedef void* (*Lookup)(void*, const char*);

static Lookup real_device_lookup;

static void* real(const char* name) { return dlsym(dlopen("/usr/lib/chromium/libvk_swiftshader.so", RTLD_NOW), name); }
static int fault(const char* word) { return !strcmp(getenv("VK_FAULT"), word); }
static int no_device(void) { return VK_ERROR_INITIALIZATION_FAILED; }
static int no_pipeline(void) { return VK_ERROR_UNKNOWN; }

static void* device_lookup(void* device, const char* name) {
  if (!strcmp(name, "vkCreateComputePipelines") && fault("reject_pipelines")) return (void*)no_pipeline;
  return real_device_lookup(device, name);
}

void* vk_icdGetInstanceProcAddr(void* instance, const char* name) {
  void* found = ((Lookup)real("vk_icdGetInstanceProcAddr"))(instance, name);
  if (!strcmp(name, "vkCreateDevice") && fault("no_device")) return (void*)no_device;
  if (strcmp(name, "vkGetDeviceProcAddr")) return found;
  real_device_lookup = (Lookup)found;
  return (void*)device_lookup;
}

int vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t* version) {
  return ((int (*)(uint32_t*))real("vk_icdNegotiateLoaderICDInterfaceVersion"))(version);
}
