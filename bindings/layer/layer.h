/* What the layer's files share. The numbers and prototypes are those of cl.h. */
#pragma once
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(hidden)

enum { CL_MEM_OBJECT_BUFFER = 0x10F0, CL_MEM_TYPE = 0x1100, CL_MEM_FLAGS, CL_MEM_SIZE };
enum { CL_MEM_CONTEXT = 0x1106, CL_MEM_ASSOCIATED_MEMOBJECT, CL_KERNEL_NUM_ARGS = 0x1191 };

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

#pragma GCC visibility pop
