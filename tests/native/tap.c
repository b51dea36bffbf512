// Appends each OpenCL program and GL shader to the file that TAP names. With TAP_REJECT, a program that
// holds that word doesn't build. Whatever it doesn't define comes from the libraries that it links.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(library, name) ((__typeof__(&name))dlsym(dlopen(library, RTLD_NOW), #name))

static void record(const char *text) {
  FILE *file = fopen(getenv("TAP"), "a");
  fprintf(file, "%s\f", text);
  fclose(file);
}

void *clCreateProgramWithSource(void *context, unsigned count, const char **texts, const size_t *sizes, int *status) {
  const char *broken = "this is no program", *word = getenv("TAP_REJECT");
  record(texts[0]);
  if (word && strstr(texts[0], word)) texts = &broken, sizes = NULL;
  return REAL("libOpenCL.so.1", clCreateProgramWithSource)(context, count, texts, sizes, status);
}

void glShaderSource(unsigned shader, int count, const char *const *texts, const int *sizes) {
  record(texts[0]);
  REAL("libGLESv2.so.2", glShaderSource)(shader, count, texts, sizes);
}
