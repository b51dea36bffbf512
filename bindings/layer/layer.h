/* What the layer's files share. The numbers and prototypes are those of cl.h. */
#pragma once
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(hidden)

enum { CL_MEM_FLAGS = 0x1101, CL_MEM_SIZE };
enum { CL_MEM_CONTEXT = 0x1106, CL_MEM_ASSOCIATED_MEMOBJECT, CL_KERNEL_NUM_ARGS = 0x1191, ACCESS_FLAGS = 7 };

/* The driver's own function. */
void *driver_function(const char *name);
#define DRIVER(result, name, ...) ((result(*)(__VA_ARGS__))driver_function(#name))

/* The answer of a clGet...Info function, for a number or a pointer. It is 0 if there is none. */
uint64_t ask(const char *function, void *object, unsigned query);

/* From a library that exports the API, or that hands it out as this one does. */
void *opencl_function(void *library, const char *name);

/* presentation.c. The library is NULL until a device is chosen. */
const char *presented_library(void);
void *presented(const char *name, void *found);

typedef struct {
  uint32_t type;
  size_t width, height, depth, array_size, row_pitch, slice_pitch;
  uint32_t mip_levels, samples;
  void *buffer;
} ImageShape;
typedef struct { uint32_t order, type; ImageShape shape; } Image;

/* As it was created, or NULL for a buffer. */
const Image *image_of(void *memory);

/* `value` is NULL for local memory. `memory` is the buffer or image that it names, if any. */
typedef struct { size_t size; void *value, *memory; } Argument;
typedef struct {
  void *queue, *kernel;
  unsigned dimensions, argument_count;
  const size_t *offset, *global, *local;
  const Argument *arguments;
} Launch;

/* exact_memory.c. The second takes what the first gave, after the launch. */
void **lend_exact_memory(const Launch *launch);
void take_back_memory(const Launch *launch, void **lent);

/* trace.c. `trace_results` takes the place in the file that `trace_launch` gave. */
bool is_tracing(void);
__attribute__((format(printf, 3, 4))) void record(const void *data, size_t size, const char *format, ...);
void trace_program(void *program, const char *options);
long trace_launch(const Launch *launch);
void trace_results(const Launch *launch, long start, bool has_event);

#pragma GCC visibility pop
