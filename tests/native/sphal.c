/* Stands in for Android's libvndksupport.so. Only through it can libOpenCL-vendor.so be opened. */
#include <dlfcn.h>
#include <string.h>

void *android_load_sphal_library(const char *name, int flags) {
  return strcmp(name, "libOpenCL-vendor.so") ? NULL : dlopen("libOpenCL.so.1", flags);
}
