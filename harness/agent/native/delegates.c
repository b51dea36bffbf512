#include "delegates.h"

/* Each library returns its default options by value, and newer releases append fields. So there is room. */
typedef union {
  struct { int32_t num_threads, runtime_flags; } xnnpack;
  struct {
    int32_t is_precision_loss_allowed, inference_preference, inference_priority1, inference_priority2, inference_priority3;
    int64_t experimental_flags;
    int32_t max_delegated_partitions;
    const char *serialization_dir, *model_token;
  } gpu;
  struct {
    int32_t execution_preference;
    const char *accelerator_name, *cache_dir, *model_token;
    int32_t disallow_nnapi_cpu, allow_fp16;
  } nnapi;
  char room[512];
} Options;

static Buffer complaints;

/* The recipe has only its own delegate's fields, and those that it leaves out or null keep their defaults. */
static void fill_in(Options *options, const Json *given) {
#define NUMBER(kind, name) if (optional(given, #name)) options->kind.name = (int32_t)as_number(optional(given, #name));
#define TEXT(kind, name) if (optional(given, #name)) options->kind.name = string_at(given, #name);
  NUMBER(xnnpack, num_threads) NUMBER(xnnpack, runtime_flags)
  if (optional(given, "experimental_flags")) {
    NUMBER(gpu, is_precision_loss_allowed) NUMBER(gpu, inference_preference) NUMBER(gpu, experimental_flags)
    NUMBER(gpu, inference_priority1) NUMBER(gpu, inference_priority2) NUMBER(gpu, inference_priority3)
    TEXT(gpu, serialization_dir) TEXT(gpu, model_token)
  } else {
    NUMBER(nnapi, disallow_nnapi_cpu) NUMBER(nnapi, allow_fp16)
    TEXT(nnapi, accelerator_name) TEXT(nnapi, cache_dir) TEXT(nnapi, model_token)
  }
}

static void complain(const char *message) {
  append(&complaints, complaints.size ? "; " : ": ", 2);
  if (message) append(&complaints, message, strlen(message));
}

static TfLiteDelegate *create_plugin(TfLiteDelegate *(*create)(void *, void *, size_t, void (*)(const char *)), const Json *given) {
  static Buffer keys, values; /* a plugin may keep the lists */
  empty(&keys);
  empty(&values);
  EACH(option, given) {
    const char *value = as_string(option);
    append(&keys, &option->key, sizeof value);
    append(&values, &value, sizeof value);
  }
  return failure.stop ? NULL : create(keys.data, values.data, keys.size / sizeof(char *), complain);
}

/* The recipe is that of lowlevel/tflite/delegates.py. */
bool create_delegate(const Json *recipe, Delegate *delegate) {
  const Json *names = list_at(recipe, "functions"), *given = optional(recipe, "options");
  if (names->count != 3 || !given || given->kind != JSON_OBJECT) return fail("error", "a recipe is malformed");
  const char *path = string_at(recipe, "library"), *creator = as_string(names->first->next);
  Options (*defaults)(void) = NULL;
  void *create;
  const Import imports[] = {{as_string(names->first), &defaults}, {creator, &create},
                            {as_string(names->first->next->next), &delegate->destroy}, {0}};
  if (!import_all(open_library(path), path, *imports[0].name ? imports : imports + 1)) return false;
  empty(&complaints);
  if (!strcmp(creator, "tflite_plugin_create_delegate")) {
    delegate->raw = create_plugin(create, given);
  } else {
    Options options = defaults ? defaults() : (Options){.room = {0}};
    fill_in(&options, given);
    if (!failure.stop) delegate->raw = ((TfLiteDelegate *(*)(const Options *))create)(&options);
  }
  return delegate->raw || fail("unavailable", "%s could not be created%s", string_at(recipe, "title"), text_of(&complaints));
}
