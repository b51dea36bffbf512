/* Leads the Android library to this machine's drivers, and shows it only the OpenCL device that was chosen.
 * Left to itself, it asks the first platform for a GPU. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { CL_SUCCESS = 0, EGL_PLATFORM_SURFACELESS_MESA = 0x31DD };

static struct {
  char library[4096];
  void *platform, *device;
  int drop_standard;
  int (*build_program)(void *, unsigned, void *, const char *, void *, void *);
} chosen;

/* Call it before each model is compiled. */
void liteprobe_use_opencl(const char *library, void *platform, void *device, int drop_standard) {
  snprintf(chosen.library, sizeof chosen.library, "%s", library);
  chosen.platform = platform;
  chosen.device = device;
  chosen.drop_standard = drop_standard;
}

static int list_only(void *item, unsigned room, void **items, unsigned *count) {
  if (items && room) items[0] = item;
  if (count) *count = 1;
  return CL_SUCCESS;
}

static int get_platforms(unsigned room, void **platforms, unsigned *count) {
  return list_only(chosen.platform, room, platforms, count);
}

static int get_devices(void *platform, uint64_t type, unsigned room, void **devices, unsigned *count) {
  (void)platform, (void)type;
  return list_only(chosen.device, room, devices, count);
}

static int build_program(void *program, unsigned count, void *devices, const char *options, void *notify, void *data) {
  char edited[4096];
  snprintf(edited, sizeof edited, "%s", options ? options : "");
  char *standard = strstr(edited, "-cl-std=");
  if (standard && chosen.drop_standard) memset(standard, ' ', strcspn(standard, " "));
  return chosen.build_program(program, count, devices, edited, notify, data);
}

/* It also tries vendors' libraries, and accelerators built apart from it, by their names on Android. */
void *bionic_dlopen(const char *name, int flags) {
  if (!name) return dlopen(NULL, flags);
  if (!strcmp(name, "libOpenCL.so") && chosen.device) return dlopen(chosen.library, flags);
  if (!strcmp(name, "libEGL.so")) return dlopen("libEGL.so.1", flags);
  if (!strcmp(name, "libGLESv2.so") || !strcmp(name, "libGLESv3.so")) return dlopen("libGLESv2.so.2", flags);
  return dlopen("/only/on/android", flags); /* so that dlerror has something to say */
}

void *bionic_dlsym(void *library, const char *name) {
  void *found = dlsym(library, name);
  if (!found) return NULL;
  if (!strcmp(name, "clGetPlatformIDs")) return (void *)get_platforms;
  if (!strcmp(name, "clGetDeviceIDs")) return (void *)get_devices;
  if (strcmp(name, "clBuildProgram")) return found;
  chosen.build_program = found;
  return (void *)build_program;
}

/* Android always has a default display. A Linux machine without a desktop may have only Mesa's surfaceless one. */
void *bionic_eglGetDisplay(void *native) {
  void *egl = dlopen("libEGL.so.1", RTLD_NOW);
  void *(*get_display)(void *) = dlsym(egl, "eglGetDisplay");
  unsigned (*initialize)(void *, int *, int *) = dlsym(egl, "eglInitialize");
  void *(*get_platform_display)(unsigned, void *, void *) = dlsym(egl, "eglGetPlatformDisplay");
  void *display = get_display(native);
  if (initialize(display, NULL, NULL) || !get_platform_display) return display;
  return get_platform_display(EGL_PLATFORM_SURFACELESS_MESA, NULL, NULL);
}
