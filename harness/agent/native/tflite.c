/* The engine for TFLite's interpreter, alone or with a delegate. */
#include "delegates.h"
#include "engine.h"

enum { MOST_LOG_BYTES = 1 << 18 };

typedef void (*Reporter)(void *, const char *, va_list);

/* The leading fields of a TfLiteTensor. TFLite may move a tensor in any run, so each use asks for it anew. */
typedef struct {
  int type;
  void *data;
  TfLiteIntArray *dims;
  float scale;
  int32_t zero_point;
  int allocation_type;
  size_t bytes;
} Tensor;

#define FUNCTIONS(F)                                                             \
  F(void *, TfLiteModelCreate, const void *, size_t)                             \
  F(void, TfLiteModelDelete, void *)                                             \
  F(void *, TfLiteInterpreterOptionsCreate, void)                                \
  F(void, TfLiteInterpreterOptionsDelete, void *)                                \
  F(void, TfLiteInterpreterOptionsSetNumThreads, void *, int32_t)                \
  F(void, TfLiteInterpreterOptionsSetErrorReporter, void *, Reporter, void *)    \
  F(void *, TfLiteInterpreterCreate, void *, void *)                             \
  F(void, TfLiteInterpreterDelete, void *)                                       \
  F(int, TfLiteInterpreterModifyGraphWithDelegate, void *, TfLiteDelegate *)     \
  F(int, TfLiteInterpreterAllocateTensors, void *)                               \
  F(int, TfLiteInterpreterInvoke, void *)                                        \
  F(int32_t, TfLiteInterpreterGetInputTensorCount, void *)                       \
  F(int32_t, TfLiteInterpreterGetOutputTensorCount, void *)                      \
  F(Tensor *, TfLiteInterpreterGetInputTensor, void *, int32_t)                  \
  F(Tensor *, TfLiteInterpreterGetOutputTensor, void *, int32_t)
DECLARE_IMPORTS(FUNCTIONS)

static void *interpreter;
static Delegate delegate;
static size_t steps_on_cpu;
static Buffer messages;

static void report(void *unused, const char *format, va_list values) {
  (void)unused;
  if (messages.size > MOST_LOG_BYTES) return;
  if (messages.size) append(&messages, "\n", 1);
  append_formatted(&messages, format, values);
}

/* Returns the step that failed, or NULL. The host finds the words for it. */
static const char *build(Bytes file, int threads) {
  void *flatbuffer = TfLiteModelCreate(file.data, file.size);
  if (!flatbuffer) return "read";
  void *options = TfLiteInterpreterOptionsCreate();
  TfLiteInterpreterOptionsSetNumThreads(options, threads);
  TfLiteInterpreterOptionsSetErrorReporter(options, report, NULL);
  interpreter = TfLiteInterpreterCreate(flatbuffer, options);
  TfLiteInterpreterOptionsDelete(options);
  TfLiteModelDelete(flatbuffer); /* the interpreter shares ownership of it */
  if (!interpreter) return "build";
  if (TfLiteInterpreterModifyGraphWithDelegate(interpreter, watch(delegate.raw))) return "apply";
  if (TfLiteInterpreterAllocateTensors(interpreter)) return "prepare";
  return still_applied() ? NULL : "keep";
}

static bool open_tflite(const Json *request) {
  const char *path = string_at(request, "library");
  const Json *recipe = optional(request, "delegate");
  Bytes file = bytes_at(request, "model");
  int threads = int_at(request, "threads");
  if (!import_all(open_library(path), path, IMPORTS) || (recipe && !create_delegate(recipe, &delegate))) return false;
  empty(&messages);
  const char *failed = build(file, threads);
  put_string("log", text_of(&messages));
  empty(&messages);
  if (failed) {
    put_string("failed_to", failed);
    return false;
  }
  put_plans(false);
  put_word("any_delegated", count_steps(true) ? "true" : "false");
  steps_on_cpu = count_steps(false);
  take_news();
  if ((size_t)TfLiteInterpreterGetInputTensorCount(interpreter) != list_at(request, "inputs")->count ||
      (size_t)TfLiteInterpreterGetOutputTensorCount(interpreter) != list_at(request, "outputs")->count)
    return fail("error", "TFLite finds other inputs or outputs in the model than the host does");
  return !failure.stop;
}

static bool write_input(size_t index, Bytes bytes) {
  Tensor *tensor = TfLiteInterpreterGetInputTensor(interpreter, (int32_t)index);
  if (!tensor->data) return true; /* empty, or unused */
  if (!check_input_size(index, bytes.size, tensor->bytes)) return false;
  memcpy(tensor->data, bytes.data, bytes.size);
  return true;
}

static bool poison_output(size_t index, const Json *port) {
  Tensor *tensor = TfLiteInterpreterGetOutputTensor(interpreter, (int32_t)index);
  if (tensor->data) fill_with_poison(tensor->data, tensor->bytes, port);
  return true;
}

static bool invoke(void) {
  empty(&messages);
  if (TfLiteInterpreterInvoke(interpreter))
    return fail("error", "TfLiteInterpreterInvoke failed: %s", messages.size ? messages.data : "it gave no reason");
  if (take_news() && delegate.raw && (!still_applied() || count_steps(false) > steps_on_cpu))
    return fail("unsupported", "the delegate gave ops back to the CPU while the model ran");
  return !failure.stop;
}

static bool put_output(size_t index, const Json *port) {
  const Tensor *tensor = TfLiteInterpreterGetOutputTensor(interpreter, (int32_t)index);
  const TfLiteIntArray *dims = tensor->dims;
  return put_tensor(port, dims ? (size_t)dims->size : 0, dims ? dims->data : NULL, tensor->data, tensor->bytes);
}

static void close_tflite(void) {
  if (interpreter) TfLiteInterpreterDelete(interpreter);
  if (delegate.raw) delegate.destroy(delegate.raw);
  interpreter = NULL;
  delegate.raw = NULL;
}

const Engine TFLITE = {"tflite", open_tflite, write_input, poison_output, invoke, put_output, close_tflite, NULL, NULL};
