// How these files are read: a line `//@ NAME` starts a section, and the compiler pastes the sections
// that a model needs into one program. `$name` or `${name}` is a compile-time constant, so an `if` on one is free.
//
// Most sections are the body of a function that gives four channels of a tensor:
//     float4 f(int n, int y, int x, int c)       c is a multiple of 4
// `$in0(n, y, x, c)` calls the same kind of function for an operand. That one either loads from memory or
// computes the operand on the spot, which is all that fusion is.
//
// Lanes past the last channel hold anything, NaN included. Whatever mixes lanes masks them with keep().

//@ PRELUDE
#define INLINE static inline __attribute__((always_inline))
#define LANES(channels, c) ((channels) % 4 == 0 ? 4 : (channels) - (c))
#define INSIDE(i, extent) ((uint)(i) < (uint)(extent))

INLINE float4 keep(float4 v, int lanes, float fill) {
  return (float4)(v.x, lanes > 1 ? v.y : fill, lanes > 2 ? v.z : fill, lanes > 3 ? v.w : fill);
}

// Unlike fmax(), this doesn't hide a NaN.
#define LARGER(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define SMALLER(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
#define PLUS(a, b) ((a) + (b))
#define TIMES(a, b) ((a) * (b))
// Booleans are 0 and 1.
#define FLAG(condition) ((condition) ? (float4)1.0f : (float4)0.0f)

// vload_half and vstore_half are core OpenCL, so half storage needs no extension.
#define GET(p, i) ((float)(p)[i])
#define GET_HALF(p, i) vload_half(i, p)
#define GET4(p) (*(const __global float4*)(p))
#define GET4_HALF(p) vloada_half4(0, p)
#define PUT(p, i, v) ((p)[i] = (v))
#define PUT_HALF(p, i, v) vstore_half(v, i, p)
#define PUT4(p, v) (*(__global float4*)(p) = (v))
#define PUT4_HALF(p, v) vstorea_half4(v, 0, p)

// `real` is the type in which convolutions multiply and add.
//@ FLOAT_ARITHMETIC
#define REAL(width) float##width
#define TO_REAL(width, v) (v)
#define TO_FLOAT(width, v) (v)
typedef float real;

//@ HALF_ARITHMETIC
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define REAL(width) half##width
#define TO_REAL(width, v) convert_half##width(v)
#define TO_FLOAT(width, v) convert_float##width(v)
typedef half real;

// `acc` carries the result of a kernel's convolution or reduction to the ops fused after it.
//@ FUNCTION
INLINE float4 $name(PARAMS, float4 acc, int n, int y, int x, int c) {
$body
}

//@ WRITER
INLINE void $name(PARAMS, float4 acc, int n, int y, int x, int c) {
  float4 v = $value(n, y, x, c);
$body
}

//@ RESULT
  return acc;

// One work item for every four channels. Any work-group size gives the same bits.
//@ MAP
__kernel void $kernel(PARAMS) {
  const uint i = get_global_id(0), pixel = i / $slices;
  const float4 acc = 0.0f;
  if (i < $count)
    $write(pixel / ($width * $height), pixel / $width % $height, pixel % $width, i % $slices * 4);
}

// A CPU does better with plain loops, and its compiler is far quicker without work-group loops to build.
//@ MAP_ROWS
__kernel __attribute__((reqd_work_group_size(1, 1, 1))) void $kernel(PARAMS) {
  const uint row = get_global_id(0);
  const float4 acc = 0.0f;
#pragma nounroll
  for (int x = 0; x < $width; ++x)
#pragma nounroll
    for (int c = 0; c < $slices * 4; c += 4) $write(row / $height, row % $height, x, c);
}
