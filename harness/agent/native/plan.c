#include "plan.h"

enum { BUILTIN_DELEGATE = 51, ALLOW_DYNAMIC_TENSORS = 1 };

typedef struct { TfLiteIntArray *inputs, *outputs; void *others[3]; void **builtin_data; } TfLiteNode;
/* What follows `name` is as in LiteRT 2. */
typedef struct {
  int type;
  void *data, *dims;
  int32_t params[2], allocation_type;
  size_t bytes;
  const char *allocation, *name;
  void *delegate;
  int buffer_handle;
  bool flags[2];
  int quantization_type;
  void *others[3];
} TfLiteTensor;
typedef struct { void *functions[5]; int32_t builtin_code; } TfLiteRegistration;
typedef int (*GetExecutionPlan)(TfLiteContext *, TfLiteIntArray **);
typedef int (*GetNodeAndRegistration)(TfLiteContext *, int, TfLiteNode **, TfLiteRegistration **);

struct TfLiteContext {
  size_t tensors_size;
  GetExecutionPlan get_plan;
  TfLiteTensor *tensors;
  void *others[4];
  GetNodeAndRegistration get_node;
};

struct TfLiteOpaqueDelegateBuilder {
  void *data;
  int (*Prepare)(TfLiteContext *, TfLiteDelegate *, void *);
  void *buffer_callbacks[3];
  int64_t flags;
};

/* The buffers hold the ints of nodes. */
typedef struct { Buffer on_cpu, delegated; size_t partitions; } Plan;

/* TFLite takes the two functions out of the context when Prepare returns, but copies of them go on working. */
typedef struct Subgraph {
  TfLiteContext *context;
  GetExecutionPlan get_plan;
  GetNodeAndRegistration get_node;
  Plan plan;
  struct Subgraph *next;
} Subgraph;

static Subgraph *subgraphs;
static bool news;

static void forget(Plan *plan) {
  free(plan->on_cpu.data);
  free(plan->delegated.data);
  *plan = (Plan){0};
}

static bool read_plan(const Subgraph *subgraph, Plan *plan) {
  TfLiteIntArray *indices;
  forget(plan);
  if (subgraph->get_plan(subgraph->context, &indices)) return fail("error", "TFLite's GetExecutionPlan failed");
  for (int i = 0; i < indices->size; i++) {
    TfLiteNode *node;
    TfLiteRegistration *registration;
    if (subgraph->get_node(subgraph->context, indices->data[i], &node, &registration))
      return fail("error", "TFLite's GetNodeAndRegistration failed");
    if (registration->builtin_code == BUILTIN_DELEGATE) {
      const TfLiteIntArray *nodes = node->builtin_data[((TfLiteDelegate *)node->builtin_data[0])->Prepare ? 1 : 2];
      append(&plan->delegated, nodes->data, (size_t)nodes->size * sizeof(int));
      plan->partitions++;
    } else {
      append(&plan->on_cpu, &indices->data[i], sizeof(int));
    }
  }
  return true;
}

static size_t count_now(const Subgraph *subgraph, bool delegated) {
  static Plan now;
  read_plan(subgraph, &now);
  return delegated ? now.partitions : now.on_cpu.size / sizeof(int);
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
  read_plan(*place, &(*place)->plan);
  news = true;
  return status;
}

TfLiteDelegate *watch(TfLiteDelegate *watched) {
  static TfLiteDelegate watcher;
  while (subgraphs) {
    Subgraph *next = subgraphs->next;
    forget(&subgraphs->plan);
    free(subgraphs);
    subgraphs = next;
  }
  watcher = (TfLiteDelegate){.data = watched, .Prepare = prepare, .flags = ALLOW_DYNAMIC_TENSORS};
  if (watched) watcher.flags = watched->Prepare ? watched->flags : watched->opaque_delegate_builder->flags;
  return &watcher;
}

static void put_nodes(const char *key, Buffer nodes) {
  put_open(key, '[');
  for (size_t i = 0; i < nodes.size / sizeof(int); i++) put_number(NULL, ((int *)nodes.data)[i]);
  put_close(']');
}

/* Each node's builtin code and its first output's name. */
static void put_labels(const Subgraph *subgraph, Buffer nodes) {
  put_open("labels", '[');
  for (size_t i = 0; i < nodes.size / sizeof(int); i++) {
    TfLiteNode *node;
    TfLiteRegistration *registration;
    if (subgraph->get_node(subgraph->context, ((int *)nodes.data)[i], &node, &registration)) {
      fail("error", "TFLite's GetNodeAndRegistration failed");
      break;
    }
    int output = node->outputs->size ? node->outputs->data[0] : -1;
    const char *name = output < 0 ? NULL : subgraph->context->tensors[output].name;
    put_open(NULL, '[');
    put_number(NULL, registration->builtin_code);
    put_string(NULL, name ? name : "");
    put_close(']');
  }
  put_close(']');
}

void put_plans(bool with_labels) {
  put_open("plans", '[');
  for (const Subgraph *subgraph = subgraphs; subgraph; subgraph = subgraph->next) {
    put_open(NULL, '{');
    put_nodes("on_cpu", subgraph->plan.on_cpu);
    put_nodes("delegated", subgraph->plan.delegated);
    put_number("partitions", (double)subgraph->plan.partitions);
    if (with_labels) put_labels(subgraph, subgraph->plan.on_cpu);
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
    if (count_now(subgraph, true) < subgraph->plan.partitions) return false;
  return true;
}

bool take_news(void) {
  bool had = news;
  news = false;
  return had;
}
