/* One way to run a model. The agent holds one model at a time, so each engine keeps its state to itself.
 * A function that returns false has recorded why with `fail`. */
#pragma once
#include "frame.h"

/* A port is an input or an output as the host describes it: its place in the list, and its JSON. */
typedef struct {
  const char *name;
  /* Builds the model, and puts what the host needs to know into the reply. The request outlives the model. */
  bool (*open)(const Json *request);
  bool (*write_input)(size_t index, Bytes bytes);
  bool (*poison_output)(size_t index, const Json *port);
  bool (*invoke)(void);
  /* Waits for the device, and puts the output into the reply. */
  bool (*put_output)(size_t index, const Json *port);
  /* Also after a failed open. */
  void (*close)(void);
  /* Optional: a run without copies that waits for the device, and each launch's time in the reply. */
  bool (*invoke_resident)(void);
  bool (*put_profile)(void);
} Engine;

extern const Engine TFLITE, LITERT, OPENCL;

/* Repeats the port's poison over `size` bytes. */
void fill_with_poison(void *memory, size_t size, const Json *port);

/* Fails unless the sizes are equal. */
bool check_input_size(size_t index, size_t given, size_t wanted);

/* Puts `room` bytes at `memory` into the reply, as an array of the port's type. */
bool put_tensor(const Json *port, size_t rank, const int *extents, const void *memory, size_t room);

enum { MOST_RANK = 8 };

/* Reads the port's shape, and returns its rank. */
size_t shape_of(const Json *port, int extents[MOST_RANK]);
