// Plain integers, held in float lanes as compiler/integers.py describes. All arithmetic is on long4.

//@ INTEGER_PRELUDE
#define FROM_NUMBER(low, high) convert_long4_sat(low)
#define FROM_SIGNED(low, high) convert_long4(as_int4(low))
#define FROM_UNSIGNED(low, high) convert_long4(as_uint4(low))
#define FROM_WIDE(low, high) upsample(as_int4(high), as_uint4(low))
// Not a float's value, but its rank among floats. The two zeros tie, and a NaN lies above infinity.
#define FROM_ORDER_OF_FLOAT(low, high) order_of_float(as_int4(low))
#define TO_NUMBER(v) convert_float4(v)
#define TO_LOW_WORD(v) as_float4(convert_int4(v))
#define TO_HIGH_WORD(v) as_float4(convert_int4((v) >> 32))

// The lanes past the last channel may hold zero.
#define DIVISOR(q) ((q) == 0 ? (long4)1 : (q))
#define ROUNDS_UP(p, q) ((p) % DIVISOR(q) != 0 && ((p) < 0) != ((q) < 0))

// How reductions combine 32-bit integers.
#define INT_PLUS(a, b) as_float4(as_uint4(a) + as_uint4(b))
#define INT_TIMES(a, b) as_float4(as_uint4(a) * as_uint4(b))
#define INT_LARGER(a, b) as_float4(max(as_int4(a), as_int4(b)))
#define INT_SMALLER(a, b) as_float4(min(as_int4(a), as_int4(b)))

// How they combine the candidates of detection.cl. Of equal scores the earlier wins.
#define BETTER_CANDIDATE(a, b) ((a).x > (b).x || ((a).x == (b).x && as_int((a).y) < as_int((b).y)) ? (a) : (b))

INLINE long4 order_of_float(int4 bits) {
  const int4 size = bits & INT_MAX;
  return convert_long4(bits < 0 && size <= as_int(INFINITY) ? -size : size);
}

INLINE long4 power(long4 base, long4 exponent) {
  long4 result = 1;
  for (int bit = 0; bit < 31; ++bit, base *= base) result = (exponent >> bit & 1) != 0 ? result * base : result;
  return result;
}

// `$operation` is one of the sections below. A comparison of vectors gives -1 for true.
//@ INTEGER
  const long4 p = FROM_$read(a, $high_a), q = FROM_$read(b, $high_b);
  return TO_$written(convert_${type}4($operation));

// The numbers from 0 up, along x.
//@ POSITIONS
  return as_float(x);

//@ INTEGER_CAST
  p
//@ INTEGER_NONZERO
  -(p != 0)
//@ INTEGER_ADD
  p + q
//@ INTEGER_SUB
  p - q
//@ INTEGER_MUL
  p * q
//@ INTEGER_DIV
  p / DIVISOR(q)
//@ INTEGER_FLOOR_DIV
  p / DIVISOR(q) + ROUNDS_UP(p, q)
//@ INTEGER_FLOOR_MOD
  p % DIVISOR(q) + (ROUNDS_UP(p, q) & q)
//@ INTEGER_POW
  power(p, q)
//@ INTEGER_SQUARED_DIFFERENCE
  (p - q) * (p - q)
//@ INTEGER_MAXIMUM
  max(p, q)
//@ INTEGER_MINIMUM
  min(p, q)
//@ INTEGER_ABS
  p < 0 ? -p : p
//@ INTEGER_NEG
  -p
//@ INTEGER_SIGN
  clamp(p, (long4)-1, (long4)1)
//@ INTEGER_BITWISE_XOR
  p ^ q
//@ INTEGER_RIGHT_SHIFT
  p >> clamp(q, (long4)0, (long4)63)
//@ INTEGER_STABLEHLO_AND
  p & q
//@ INTEGER_STABLEHLO_SHIFT_LEFT
  (q < 0 || q > 63 ? (long4)0 : p << q)
//@ INTEGER_INSIDE
  -(p >= 0 && p < q)
//@ INTEGER_EQUAL
  -(p == q)
//@ INTEGER_NOT_EQUAL
  -(p != q)
//@ INTEGER_LESS
  -(p < q)
//@ INTEGER_LESS_EQUAL
  -(p <= q)
//@ INTEGER_GREATER
  -(p > q)
//@ INTEGER_GREATER_EQUAL
  -(p >= q)
//@ INTEGER_RELU
  max(p, (long4)0)
//@ INTEGER_RELU6
  clamp(p, (long4)0, (long4)6)
//@ INTEGER_RELU_N1_TO_1
  clamp(p, (long4)-1, (long4)1)
