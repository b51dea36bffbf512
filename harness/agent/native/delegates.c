#include "delegates.h"

/* Each library returns its default options by value, and newer releases append fields. So all are padded. */

typedef struct { int32_t num_threads; uint32_t old_flags; void *rest[32]; } XnnpackOptions;

typedef struct {
  int32_t is_precision_loss_allowed, inference_preference, inference_priorities[3];
  int64_t experimental_flags;
  int32_t max_delegated_partitions;
  const char *serialization_dir, *model_token;
  char reserved[64];
} GpuOptions;

typedef struct {
  int execution_preference;
  const char *accelerator_name, *cache_dir, *model_token;
  int disallow_nnapi_cpu, allow_fp16, max_number_delegated_partitions;
  void *nnapi_support_library_handle;
  char reserved[64];
} NnapiOptions;

static Buffer complaints;

static bool import(const Json *recipe, const Import *imports) {
  const char *path = string_at(recipe, "library");
  return import_all(open_library(path), path, imports);
}

static void create_xnnpack(const Json *recipe, Delegate *delegate) {
  XnnpackOptions (*TfLiteXNNPackDelegateOptionsDefault)(void);
  TfLiteDelegate *(*TfLiteXNNPackDelegateCreate)(const XnnpackOptions *);
  if (!import(recipe, (Import[]){IMPORT(TfLiteXNNPackDelegateOptionsDefault), IMPORT(TfLiteXNNPackDelegateCreate),
                                 {"TfLiteXNNPackDelegateDelete", &delegate->destroy}, {0}}))
    return;
  /* The host gives the flags for a release whose defaults may come back in registers. */
  XnnpackOptions options = {0};
  if (optional(recipe, "old_flags")) options.old_flags = (uint32_t)size_at(recipe, "old_flags");
  else options = TfLiteXNNPackDelegateOptionsDefault();
  options.num_threads = int_at(recipe, "threads");
  if (!failure.stop) delegate->raw = TfLiteXNNPackDelegateCreate(&options);
}

static void create_gpu(const Json *recipe, Delegate *delegate) {
  GpuOptions (*TfLiteGpuDelegateOptionsV2Default)(void);
  TfLiteDelegate *(*TfLiteGpuDelegateV2Create)(const GpuOptions *);
  if (!import(recipe, (Import[]){IMPORT(TfLiteGpuDelegateOptionsV2Default), IMPORT(TfLiteGpuDelegateV2Create),
                                 {"TfLiteGpuDelegateV2Delete", &delegate->destroy}, {0}}))
    return;
  GpuOptions options = TfLiteGpuDelegateOptionsV2Default();
  options.is_precision_loss_allowed = -1; /* only then do the priorities count */
  options.inference_preference = int_at(recipe, "usage");
  size_t rank = 0;
  EACH(priority, list_at(recipe, "priorities")) {
    if (rank < 3) options.inference_priorities[rank++] = (int32_t)as_size(priority);
  }
  options.experimental_flags |= int_at(recipe, "flags");
  options.serialization_dir = optional_string(recipe, "cache_dir");
  options.model_token = optional_string(recipe, "model_token");
  if (!failure.stop) delegate->raw = TfLiteGpuDelegateV2Create(&options);
}

static void create_nnapi(const Json *recipe, Delegate *delegate) {
  NnapiOptions (*TfLiteNnapiDelegateOptionsDefault)(void);
  TfLiteDelegate *(*TfLiteNnapiDelegateCreate)(const NnapiOptions *);
  if (!import(recipe, (Import[]){IMPORT(TfLiteNnapiDelegateOptionsDefault), IMPORT(TfLiteNnapiDelegateCreate),
                                 {"TfLiteNnapiDelegateDelete", &delegate->destroy}, {0}}))
    return;
  NnapiOptions options = TfLiteNnapiDelegateOptionsDefault();
  options.accelerator_name = optional_string(recipe, "accelerator");
  options.cache_dir = optional_string(recipe, "cache_dir");
  options.model_token = optional_string(recipe, "model_token");
  options.disallow_nnapi_cpu = boolean_at(recipe, "disallow_cpu");
  options.allow_fp16 = boolean_at(recipe, "fp16");
  if (!failure.stop) delegate->raw = TfLiteNnapiDelegateCreate(&options);
}

static void complain(const char *message) {
  append(&complaints, complaints.size ? "; " : ": ", 2);
  if (message) append(&complaints, message, strlen(message));
}

static void create_external(const Json *recipe, Delegate *delegate) {
  static Buffer keys, values; /* a plugin may keep the lists */
  TfLiteDelegate *(*tflite_plugin_create_delegate)(void *, void *, size_t, void (*)(const char *));
  if (!import(recipe, (Import[]){IMPORT(tflite_plugin_create_delegate),
                                 {"tflite_plugin_destroy_delegate", &delegate->destroy}, {0}}))
    return;
  const Json *options = list_at(recipe, "options");
  empty(&keys);
  empty(&values);
  EACH(option, options) {
    const char *key = string_at(option, "key"), *value = string_at(option, "value");
    append(&keys, &key, sizeof key);
    append(&values, &value, sizeof value);
  }
  if (!failure.stop) delegate->raw = tflite_plugin_create_delegate(keys.data, values.data, options->count, complain);
}

bool create_delegate(const Json *recipe, Delegate *delegate) {
  const char *kind = string_at(recipe, "kind");
  empty(&complaints);
  if (!strcmp(kind, "xnnpack")) create_xnnpack(recipe, delegate);
  else if (!strcmp(kind, "gpu")) create_gpu(recipe, delegate);
  else if (!strcmp(kind, "nnapi")) create_nnapi(recipe, delegate);
  else if (!strcmp(kind, "external")) create_external(recipe, delegate);
  if (delegate->raw) return true;
  return fail("unavailable", "%s could not be created%s", string_at(recipe, "title"), text_of(&complaints));
}
