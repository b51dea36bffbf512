/* The layer as one of Vulkan's, which adds each SPIR-V module to the trace. The structures are those of
 * vulkan_core.h and vk_layer.h, as far as they are read. */
#include "layer.h"

enum { LOADER_INSTANCE_CREATE_INFO = 47, LOADER_DEVICE_CREATE_INFO = 48, LAYER_LINK_INFO = 0 };

typedef void *(*LookUp)(void *, const char *);
typedef struct Link { struct Link *next; LookUp in_instance, in_device; } Link;
typedef struct Chain { int type; struct Chain *next; int function; Link *link; } Chain;
typedef struct { int type; void *next; uint32_t flags; size_t size; void *code; } ModuleInfo;

static LookUp next_in_instance, next_in_device;
static void *last_instance;

/* Takes this layer's link from the list, so that the next layer finds its own. */
static Link *take_link(Chain *chain, int type) {
  while (chain->type != type || chain->function != LAYER_LINK_INFO) chain = chain->next;
  Link *link = chain->link;
  chain->link = link->next;
  return link;
}

static int create_instance(Chain *info, void *allocator, void **instance) {
  next_in_instance = take_link(info, LOADER_INSTANCE_CREATE_INFO)->in_instance;
  int (*create)(Chain *, void *, void **) = next_in_instance(NULL, "vkCreateInstance");
  int status = create(info, allocator, instance);
  if (!status) last_instance = *instance;
  return status;
}

static int create_device(void *physical, Chain *info, void *allocator, void **device) {
  Link *link = take_link(info, LOADER_DEVICE_CREATE_INFO);
  int (*create)(void *, Chain *, void *, void **) = link->in_instance(last_instance, "vkCreateDevice");
  next_in_device = link->in_device;
  return create(physical, info, allocator, device);
}

static int create_module(void *device, ModuleInfo *info, void *allocator, void *module) {
  int (*create)(void *, ModuleInfo *, void *, void *) = next_in_device(device, "vkCreateShaderModule");
  if (is_tracing()) record(info->code, info->size, "module");
  return create(device, info, allocator, module);
}

void *liteprobe_vulkan_device_function(void *device, const char *name) {
  if (!strcmp(name, "vkGetDeviceProcAddr")) return liteprobe_vulkan_device_function;
  return strcmp(name, "vkCreateShaderModule") ? next_in_device(device, name) : (void *)create_module;
}

void *liteprobe_vulkan_instance_function(void *instance, const char *name) {
  if (!strcmp(name, "vkGetInstanceProcAddr")) return liteprobe_vulkan_instance_function;
  if (!strcmp(name, "vkGetDeviceProcAddr")) return liteprobe_vulkan_device_function;
  if (!strcmp(name, "vkCreateInstance")) return create_instance;
  if (!strcmp(name, "vkCreateDevice")) return create_device;
  return next_in_instance ? next_in_instance(instance, name) : NULL;
}
