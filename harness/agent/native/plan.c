#include "plan.h"

enum { BUILTIN_DELEGATE = 51, ALLOW_DYNAMIC_TENSORS = 1 };

typedef struct { void *functions[5]; int32_t builtin_code; } TfLiteRegistration;
typedef int (*GetExecutionPlan)(TfLiteContext *, TfLiteIntArray **);
typedef int (*GetNodeAndRegistration)(TfLiteContext *, int, void **, TfLiteRegistration **);

struct TfLiteContext {
  size_t tensors_size;
  GetExecutionPlan get_plan;
  void *others[5];
  GetNodeAndRegistration get_node;
};

struct TfLiteOpaqueDelegateBuilder {
  void *data;
  int (*Prepare)(TfLiteContext *, TfLiteDelegate *, void *);
  void *buffer_callbacks[3];
  int64_t flags;
};

typedef struct { int index; bool delegated; } Step;

/* TFLite takes the two functions out of the context when Prepare returns, but copies of them go on working. */
typedef struct Subgraph {
  TfLiteContext *context;
  GetExecutionPlan get_plan;
  GetNodeAndRegistration get_node;
  Buffer steps;
  struct Subgraph *next;
} Subgraph;

static Subgraph *subgraphs;
static bool news;

#define EACH_STEP(step, steps) \
  for (const Step *step = (Step *)(steps).data; (const char *)step < (steps).data + (steps).size; step++)

static void read_plan(const Subgraph *subgraph, Buffer *steps) {
  TfLiteIntArray *indices;
  empty(steps);
  append(steps, "", 0);
  if (subgraph->get_plan(subgraph->context, &indices)) {
    fail("error", "TFLite's GetExecutionPlan failed");
    return;
  }
  for (int i = 0; i < indices->size; i++) {
    void *node;
    TfLiteRegistration *registration;
    if (subgraph->get_node(subgraph->context, indices->data[i], &node, &registration))
      fail("error", "TFLite's GetNodeAndRegistration failed");
    else
      append(steps, &(Step){indices->data[i], registration->builtin_code == BUILTIN_DELEGATE}, sizeof(Step));
  }
}

static size_t count_in(const Buffer *steps, bool delegated) {
  size_t count = 0;
  EACH_STEP(step, *steps) count += step->delegated == delegated;
  return count;
}

static size_t count_now(const Subgraph *subgraph, bool delegated) {
  Buffer steps = {0};
  read_plan(subgraph, &steps);
  size_t count = count_in(&steps, delegated);
  free(steps.data);
  return count;
}

static int prepare(TfLiteContext *context, TfLiteDelegate *watcher) {
  TfLiteDelegate *watched = watcher->data;
  int status = 0;
  if (watched && watched->Prepare) {
    status = watched->Prepare(context, watched);
  } else if (watched) {
    struct TfLiteOpaqueDelegateBuilder *builder = watched->opaque_delegate_builder;
    status = builder->Prepare(context, watched, builder->data);
  }
  Subgraph **place = &subgraphs;
  while (*place && (*place)->context != context) place = &(*place)->next;
  if (!*place) {
    *place = allocate(1, sizeof **place);
    **place = (Subgraph){.context = context, .get_plan = context->get_plan, .get_node = context->get_node};
  }
  read_plan(*place, &(*place)->steps);
  news = true;
  return status;
}

TfLiteDelegate *watch(TfLiteDelegate *watched) {
  static TfLiteDelegate watcher;
  while (subgraphs) {
    Subgraph *next = subgraphs->next;
    free(subgraphs->steps.data);
    free(subgraphs);
    subgraphs = next;
  }
  watcher = (TfLiteDelegate){.data = watched, .Prepare = prepare, .flags = ALLOW_DYNAMIC_TENSORS};
  if (watched) watcher.flags = watched->Prepare ? watched->flags : watched->opaque_delegate_builder->flags;
  return &watcher;
}

void put_plans(void) {
  put_open("plans", '[');
  for (const Subgraph *subgraph = subgraphs; subgraph; subgraph = subgraph->next) {
    put_open(NULL, '{');
    for (int delegated = 0; delegated < 2; delegated++) {
      put_open(delegated ? "delegated" : "on_cpu", '[');
      EACH_STEP(step, subgraph->steps) {
        if (step->delegated == delegated) put_number(NULL, step->index);
      }
      put_close(']');
    }
    put_close('}');
  }
  put_close(']');
}

size_t count_steps(bool delegated) {
  size_t count = 0;
  for (const Subgraph *subgraph = subgraphs; subgraph; subgraph = subgraph->next) count += count_now(subgraph, delegated);
  return count;
}

bool still_applied(void) {
  for (const Subgraph *subgraph = subgraphs; subgraph; subgraph = subgraph->next)
    if (count_now(subgraph, true) < count_in(&subgraph->steps, true)) return false;
  return true;
}

bool take_news(void) {
  bool had = news;
  news = false;
  return had;
}
