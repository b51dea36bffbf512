/* A small TFLite delegate that takes every float ADD and MUL of equal shapes, and can misbehave on demand.
 * It declares just as much of TFLite's ABI as it touches, so that it builds without TFLite's headers. */
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OP_ADD = 0, OP_MUL = 18, OP_CUSTOM = 32, TYPE_FLOAT32 = 1, ALLOCATION_DYNAMIC = 4 };

typedef struct { int size, data[]; } Ints;
typedef struct {
  int type;
  float *data;
  Ints *dims;
  float scale;
  int zero_point, allocation_type;
  size_t bytes;
  void *rest[8];
} Tensor;
typedef struct { Ints *inputs, *outputs, *intermediates, *temporaries; void *user_data; } Node;
typedef struct Context Context;
typedef struct Delegate Delegate;
typedef struct {
  void *(*init)(Context *, const char *, size_t);
  void (*free)(Context *, void *);
  int (*prepare)(Context *, Node *);
  int (*invoke)(Context *, Node *);
  void *profiling_string;
  int builtin_code;
  const char *custom_name;
  int version;
  void *rest[3];
} Registration;
struct Context {
  size_t tensors_size;
  int (*GetExecutionPlan)(Context *, Ints **);
  Tensor *tensors;
  void *impl;
  int (*ResizeTensor)(Context *, Tensor *, Ints *);
  void (*ReportError)(Context *, const char *, ...);
  void *AddTensors;
  int (*GetNodeAndRegistration)(Context *, int, Node **, Registration **);
  int (*ReplaceNodeSubsets)(Context *, Registration, const Ints *, Delegate *);
};
struct Delegate {
  void *data;
  int (*Prepare)(Context *, Delegate *);
  void *copy_from, *copy_to, *free_handle;
  int64_t flags;
  void *builder;
  /* Ours, behind TFLite's fields: */
  char mode[32];
  int times_applied, kernels_prepared;
};
typedef struct { Delegate *delegate; Ints *nodes, *inputs, *outputs; } Params;

typedef struct { int code, a, b, out; } Step;
typedef struct { Delegate *delegate; int runs, count; float *kept; Step steps[]; } Kernel;

static int in_mode(const Delegate *delegate, const char *mode) { return !strcmp(delegate->mode, mode); }

static void *kernel_init(Context *context, const char *buffer, size_t length) {
  const Params *params = (const Params *)buffer;
  Kernel *kernel = calloc(1, sizeof(Kernel) + params->nodes->size * sizeof(Step));
  kernel->delegate = params->delegate;
  for (; kernel->count < params->nodes->size; kernel->count++) {
    Node *node;
    Registration *op;
    context->GetNodeAndRegistration(context, params->nodes->data[kernel->count], &node, &op);
    kernel->steps[kernel->count] =
        (Step){op->builtin_code, node->inputs->data[0], node->inputs->data[1], node->outputs->data[0]};
  }
  return kernel;
}

static void kernel_free(Context *context, void *buffer) {
  free(((Kernel *)buffer)->kept);
  free(buffer);
}

static int kernel_prepare(Context *context, Node *node) {
  Delegate *delegate = ((Kernel *)node->user_data)->delegate;
  if (++delegate->kernels_prepared == 2 && in_mode(delegate, "prepares-once")) {
    context->ReportError(context, "no memory for a second Prepare");
    return 1;
  }
  return 0;
}

/* Makes an output dynamic in the middle of a run, as a kernel may, which takes it out of TFLite's arena. */
static void move_to_heap(Context *context, Tensor *tensor, int shorter_by) {
  size_t size = (tensor->dims->size + 1) * sizeof(int);
  if (tensor->allocation_type == ALLOCATION_DYNAMIC) return;
  tensor->allocation_type = ALLOCATION_DYNAMIC;
  tensor->data = NULL;
  Ints *shape = memcpy(malloc(size), tensor->dims, size);
  shape->data[0] -= shorter_by;
  context->ResizeTensor(context, tensor, shape);
}

static int kernel_invoke(Context *context, Node *node) {
  Kernel *kernel = node->user_data;
  const Delegate *delegate = kernel->delegate;
  int run = kernel->runs++;
  if (in_mode(delegate, "segfault")) {
    fprintf(stderr, "about to fall over\n");
    *(volatile int *)0 = 1;
  }
  static int models_run;
  if (run == 0 && ++models_run == 2 && in_mode(delegate, "abort-on-second-model")) abort();
  /* A first MUL whose result leaves the delegate, as it does in a piece. */
  if (in_mode(delegate, "abort-on-cut-mul") && kernel->steps[0].code == OP_MUL && kernel->count == node->outputs->size) abort();
  if (in_mode(delegate, "hang")) {
    fprintf(stderr, "hanging in process %d\n", getpid());
    for (;;) pause();
  }
  if (in_mode(delegate, "error")) {
    context->ReportError(context, "device %d is %s", 7, "lost");
    return 1;
  }
  if (in_mode(delegate, "disk-full")) {
    context->ReportError(context, "writing the cache: %s", strerror(ENOSPC));
    return 1;
  }
  if (in_mode(delegate, "unwritten")) return 0;

  float **values = calloc(context->tensors_size, sizeof(float *));
  for (int s = 0; s < kernel->count; s++) {
    Step step = kernel->steps[s];
    Tensor *out = &context->tensors[step.out];
    const float *a = values[step.a] ? values[step.a] : context->tensors[step.a].data;
    const float *b = values[step.b] ? values[step.b] : context->tensors[step.b].data;
    float *result = values[step.out] = malloc(out->bytes);
    for (size_t i = 0; i < out->bytes / 4; i++) result[i] = step.code == OP_MUL ? a[i] * b[i] : a[i] + b[i];
    if (in_mode(delegate, "wrong") || in_mode(delegate, "prepares-once") || (in_mode(delegate, "flaky") && run == 0)) result[0] += 0.25f;
    if (in_mode(delegate, "zeros")) memset(result, 0, out->bytes);
    if (in_mode(delegate, "wrong-in-company") && node->outputs->size > 1) result[0] += 0.25f;
    if (in_mode(delegate, "wrong-as-output") && s == 0 && kernel->count == node->outputs->size) result[0] += 0.25f;
    if (in_mode(delegate, "stale") && s == kernel->count - 1) { /* always the first run's answer */
      if (!kernel->kept) kernel->kept = memcpy(malloc(out->bytes), result, out->bytes);
      memcpy(result, kernel->kept, out->bytes);
    }
  }
  for (int i = 0; i < node->outputs->size; i++) {
    Tensor *out = &context->tensors[node->outputs->data[i]];
    if (in_mode(delegate, "moves-output") && run == 1) move_to_heap(context, out, 0);
    if (strstr(delegate->mode, "-in-loop")) move_to_heap(context, out, 1); /* the loop gets a new shape */
    memcpy(out->data, values[node->outputs->data[i]], out->bytes);
  }
  for (size_t i = 0; i < context->tensors_size; i++) free(values[i]);
  free(values);
  return 0;
}

static int delegate_prepare(Context *context, Delegate *delegate) {
  if (in_mode(delegate, "crash-when-applied")) abort();
  static int models_built;
  if (!delegate->times_applied && ++models_built == 2 && in_mode(delegate, "abort-on-second-build")) abort();
  int again = ++delegate->times_applied > 1;
  /* A model with a loop has three subgraphs. TFLite offers the body a second time when its shapes change. */
  int in_a_run = delegate->times_applied > 3;
  int idle = in_mode(delegate, "idle") || (again && in_mode(delegate, "idle-after-resize")) ||
             (in_a_run && in_mode(delegate, "idle-in-loop"));
  if (in_mode(delegate, "refuse") || (again && in_mode(delegate, "refuses-resize")) ||
      (in_a_run && in_mode(delegate, "refuses-in-loop"))) {
    context->ReportError(context, "not today");
    return 1;
  }
  Ints *plan;
  context->GetExecutionPlan(context, &plan);
  Ints *taken = calloc(plan->size + 1, sizeof(int));
  for (int i = 0; i < plan->size && !idle; i++) {
    Node *node;
    Registration *op;
    context->GetNodeAndRegistration(context, plan->data[i], &node, &op);
    int precompiled = op->builtin_code == OP_CUSTOM && in_mode(delegate, "precompiled"); /* it stands for an ADD */
    if (op->builtin_code != OP_ADD && op->builtin_code != OP_MUL && !precompiled) continue;
    Tensor *a = &context->tensors[node->inputs->data[0]], *b = &context->tensors[node->inputs->data[1]];
    size_t bytes = context->tensors[node->outputs->data[0]].bytes;
    if (a->type == TYPE_FLOAT32 && a->bytes == bytes && b->bytes == bytes) taken->data[taken->size++] = plan->data[i];
  }
  Registration kernel = {
      .init = kernel_init, .free = kernel_free, .prepare = kernel_prepare, .invoke = kernel_invoke, .custom_name = "test"};
  int status = context->ReplaceNodeSubsets(context, kernel, taken, delegate);
  free(taken);
  return status;
}

static int opaque_prepare(Context *context, Delegate *delegate, void *data) {
  /* TFLite wants an opaque delegate's kernels made through functions that this file can't link to. */
  return delegate_prepare(context, data);
}

static Delegate *new_delegate(const char *mode) {
  Delegate *delegate = calloc(1, sizeof(Delegate));
  delegate->Prepare = delegate_prepare;
  snprintf(delegate->mode, sizeof delegate->mode, "%s", mode);
  if (in_mode(delegate, "precompiled")) delegate->flags = 1; /* or TFLite would first prepare the op itself */
  if (in_mode(delegate, "opaque")) {
    static Delegate inner = {.mode = "correct"};
    static struct { void *data, *Prepare, *callbacks[3]; int64_t flags; } builder = {&inner, opaque_prepare};
    delegate->Prepare = NULL;
    delegate->builder = &builder;
  }
  return delegate;
}
