// A stand-in for Android's hardware buffers and native fences, on top of the machine's real GL driver.
// It is as strict as a gralloc may be: the CPU sees a copy that exists only between lock and unlock.
#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
  uint32_t width, height, layers, format;
  uint64_t usage;
  uint32_t stride, rfu0;
  uint64_t rfu1;
} Desc;
typedef struct {
  size_t size;
  void *gpu, *cpu;
  int writing;
} Buffer;

enum { BLOB = 0x21, CPU_READ = 3, CPU_WRITE = 3 << 4, GPU_DATA = 1 << 24, NATIVE_FENCE = 0x3144, FENCE_FD = 0x3145 };

// What the tests watch and steer. While `late` is set, they signal the exported fences themselves.
int live_buffers, live_syncs, locked, gpu_waits, refuse, late;

static void* gl(const char* name) {
  void* (*find)(const char*) = dlsym(dlopen("libEGL.so.1", RTLD_NOW), "eglGetProcAddress");
  return find(name);
}

int AHardwareBuffer_allocate(const Desc* desc, Buffer** out) {
  if (refuse) return -ENOMEM;
  if (desc->format != BLOB || desc->height != 1 || desc->layers != 1 || desc->rfu0 || desc->rfu1 ||
      desc->usage != (CPU_READ | CPU_WRITE | GPU_DATA))
    return -EINVAL;
  *out = calloc(1, sizeof(Buffer));
  (*out)->size = desc->width;
  live_buffers++;
  return 0;
}

void AHardwareBuffer_release(Buffer* buffer) {
  free(buffer);
  live_buffers--;
}

int AHardwareBuffer_lock(Buffer* buffer, uint64_t usage, int32_t fence, const void* rect, void** address) {
  if (buffer->cpu || fence != -1 || rect) return -EINVAL;
  buffer->cpu = mmap(NULL, buffer->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  buffer->writing = (usage & CPU_WRITE) != 0;
  *address = memcpy(buffer->cpu, buffer->gpu, buffer->size);
  locked++;
  return 0;
}

int AHardwareBuffer_unlock(Buffer* buffer, int32_t* fence) {
  if (!buffer->cpu || fence) return -EINVAL;
  if (buffer->writing) memcpy(buffer->gpu, buffer->cpu, buffer->size);
  munmap(buffer->cpu, buffer->size);
  buffer->cpu = NULL;
  locked--;
  return 0;
}

void* eglGetNativeClientBufferANDROID(Buffer* buffer) { return buffer; }

void glBufferStorageExternalEXT(unsigned target, intptr_t offset, intptr_t size, Buffer* buffer, unsigned flags) {
  void (*store)(unsigned, intptr_t, const void*, unsigned) = gl("glBufferStorageEXT");
  void* (*map)(unsigned, intptr_t, intptr_t, unsigned) = gl("glMapBufferRange");
  store(target, offset == 0 && (size_t)size == buffer->size ? size : -1, NULL, flags);
  buffer->gpu = map(target, 0, size, flags & 0xC3);
}

int* eglCreateSyncKHR(void* display, unsigned type, const int32_t* attributes) {
  if (!display || type != NATIVE_FENCE) return NULL;
  int* sync = malloc(sizeof(int));
  if (attributes && attributes[0] == FENCE_FD) {
    *sync = attributes[1];
  } else {
    ((void (*)(void))gl("glFinish"))();
    *sync = eventfd(!late, 0);
  }
  live_syncs++;
  return sync;
}

unsigned eglDestroySyncKHR(void* display, int* sync) {
  if (close(*sync)) abort();  // the caller closed a descriptor that it had handed over
  free(sync);
  live_syncs--;
  return 1;
}

int eglWaitSyncKHR(void* display, int* sync, int flags) {
  gpu_waits++;
  return poll(&(struct pollfd){*sync, POLLIN, 0}, 1, 20000) == 1;
}

int eglDupNativeFenceFDANDROID(void* display, int* sync) { return dup(*sync); }
