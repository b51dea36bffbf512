/* Leads the Android library to this machine's drivers, and to OpenCL through the layer. */
#include "../layer/layer.h"

enum { EGL_PLATFORM_SURFACELESS_MESA = 0x31DD };

/* It also tries vendors' libraries, and accelerators built apart from it, by their names on Android. */
void *bionic_dlopen(const char *name, int flags) {
  if (!name) return dlopen(NULL, flags);
  if (!strcmp(name, "libOpenCL.so") && presented_library()) return dlopen(presented_library(), flags);
  if (!strcmp(name, "libEGL.so")) return dlopen("libEGL.so.1", flags);
  if (!strcmp(name, "libGLESv2.so") || !strcmp(name, "libGLESv3.so")) return dlopen("libGLESv2.so.2", flags);
  return dlopen("/only/on/android", flags); /* so that dlerror has something to say */
}

void *bionic_dlsym(void *library, const char *name) {
  void *found = strncmp(name, "cl", 2) ? dlsym(library, name) : opencl_function(library, name);
  return found ? presented(name, found) : NULL;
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
