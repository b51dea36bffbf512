/* Stand-ins for the V2 GPU delegate and the NNAPI delegate. Each prints the options that it receives.
 * Linked against the real TFLite library, this also stands for an Android build of it. */
#include "delegate.h"

typedef struct {
  int32_t precision_loss, preference, priorities[3];
  int64_t flags;
  int32_t partitions;
  const char *cache_dir, *token;
#ifdef DEBUG_BUILD
  int first_node, last_node, loops;
#endif
} GpuOptions;

GpuOptions TfLiteGpuDelegateOptionsV2Default(void) {
  GpuOptions options = {.precision_loss = -1, .priorities = {1, 0, 0}, .flags = 1, .partitions = 1};
#ifdef DEBUG_BUILD
  options.last_node = 1234;
#endif
  return options;
}

Delegate *TfLiteGpuDelegateV2Create(const GpuOptions *o) {
  fprintf(stderr, "gpu loss=%d usage=%d priorities=%d%d%d flags=%d partitions=%d dir=%s token=%s\n",
          o->precision_loss, o->preference, o->priorities[0], o->priorities[1], o->priorities[2], (int)o->flags,
          o->partitions, o->cache_dir ? o->cache_dir : "-", o->token ? o->token : "-");
#ifdef DEBUG_BUILD
  if (o->last_node != 1234) return NULL;
#endif
  return new_delegate("correct");
}

void TfLiteGpuDelegateV2Delete(Delegate *delegate) { free(delegate); }

typedef struct {
  int preference;
  const char *accelerator, *cache_dir, *token;
  int disallow_cpu, allow_fp16, partitions;
  void *support_library;
} NnapiOptions;

NnapiOptions TfLiteNnapiDelegateOptionsDefault(void) {
  return (NnapiOptions){.preference = -1, .disallow_cpu = 1, .partitions = 3};
}

Delegate *TfLiteNnapiDelegateCreate(const NnapiOptions *o) {
  fprintf(stderr, "nnapi preference=%d accelerator=%s dir=%s token=%s no_cpu=%d fp16=%d partitions=%d\n",
          o->preference, o->accelerator ? o->accelerator : "-", o->cache_dir ? o->cache_dir : "-",
          o->token ? o->token : "-", o->disallow_cpu, o->allow_fp16, o->partitions);
  return new_delegate("correct");
}

void TfLiteNnapiDelegateDelete(Delegate *delegate) { free(delegate); }
