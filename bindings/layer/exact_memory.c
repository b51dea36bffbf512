/* Tensors are sub-buffers of one arena, inside which a sanitizer sees no overrun. For the time of a launch,
 * each gets a buffer of its own size. */
#include "layer.h"

static void check(int status) {
  if (!status) return;
  fprintf(stderr, "the layer can't give a tensor a buffer of its own: OpenCL status %d\n", status);
  abort(); /* going on would hide an overrun */
}

static void copy(void *queue, void *from, void *to) {
  check(DRIVER(int, clEnqueueCopyBuffer, void *, void *, void *, size_t, size_t, size_t, unsigned, void *, void *)(
      queue, from, to, 0, 0, ask("clGetMemObjectInfo", from, CL_MEM_SIZE), 0, NULL, NULL));
}

static void set_memory(const Launch *launch, unsigned index, void *memory) {
  check(DRIVER(int, clSetKernelArg, void *, unsigned, size_t, void *)(launch->kernel, index, sizeof memory, &memory));
}

/* A buffer may be several arguments. */
static unsigned first_with(const Launch *launch, const void *memory) {
  unsigned first = 0;
  while (launch->arguments[first].memory != memory) first++;
  return first;
}

void **lend_exact_memory(const Launch *launch) {
  void **lent = calloc(launch->argument_count + 1, sizeof *lent);
  for (unsigned i = 0; i < launch->argument_count; i++) {
    void *memory = launch->arguments[i].memory;
#define ASK(query) ask("clGetMemObjectInfo", memory, query)
    if (!memory || image_of(memory) || !ASK(CL_MEM_ASSOCIATED_MEMOBJECT)) continue;
    if (!(lent[i] = lent[first_with(launch, memory)])) {
      int status = 0;
      lent[i] = DRIVER(void *, clCreateBuffer, void *, uint64_t, size_t, void *, int *)(
          (void *)(uintptr_t)ASK(CL_MEM_CONTEXT), ASK(CL_MEM_FLAGS) & ACCESS_FLAGS, ASK(CL_MEM_SIZE), NULL, &status);
      check(status);
      copy(launch->queue, memory, lent[i]);
    }
    set_memory(launch, i, lent[i]);
  }
  return lent;
}

void take_back_memory(const Launch *launch, void **lent) {
  for (unsigned i = 0; i < launch->argument_count; i++) {
    void *memory = launch->arguments[i].memory;
    if (!lent[i]) continue;
    set_memory(launch, i, memory);
    if (first_with(launch, memory) < i) continue;
    copy(launch->queue, lent[i], memory);
    check(DRIVER(int, clFinish, void *)(launch->queue));
    check(DRIVER(int, clReleaseMemObject, void *)(lent[i]));
  }
  free(lent);
}
