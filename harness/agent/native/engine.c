#include "engine.h"

void fill_with_poison(void *memory, size_t size, const Json *port) {
  Bytes element = bytes_at(port, "poison");
  if (!element.size) return;
  for (size_t at = 0; at + element.size <= size; at += element.size)
    memcpy((char *)memory + at, element.data, element.size);
}

bool check_input_size(size_t index, size_t given, size_t wanted) {
  return given == wanted || fail("usage", "input %zu takes %zu bytes, not %zu", index, wanted, given);
}

bool put_tensor(const Json *port, size_t rank, const int *extents, const void *memory, size_t room) {
  size_t size = bytes_at(port, "poison").size;
  for (size_t axis = 0; axis < rank; axis++) {
    if (extents[axis] < 0 || __builtin_mul_overflow(size, (size_t)extents[axis], &size))
      return fail("error", "an output has an impossible shape");
  }
  /* TFLite gives no memory to an output that nothing computes. */
  void *unwritten = memory && size <= room ? NULL : allocate(size, 1);
  if (unwritten) fill_with_poison(unwritten, size, port);
  put_array(NULL, string_at(port, "dtype"), rank, extents, (Bytes){unwritten ? unwritten : memory, size});
  free(unwritten);
  return !failure.stop;
}

size_t shape_of(const Json *port, int extents[MOST_RANK]) {
  size_t rank = 0;
  EACH(extent, list_at(port, "shape")) {
    if (rank == MOST_RANK) return fail("unsupported", "a tensor has more than %d axes", MOST_RANK);
    extents[rank++] = (int)as_size(extent);
  }
  return rank;
}
