// `a` and `b` are the operands, broadcast already.

//@ COPY
  return a;
//@ ADD
  return a + b;
//@ SUB
  return a - b;
//@ MUL
  return a * b;
//@ DIV
  return a / b;
//@ MAXIMUM
  return LARGER(a, b);
//@ MINIMUM
  return SMALLER(a, b);
//@ POW
  return pow(a, b);
//@ SQUARED_DIFFERENCE
  return (a - b) * (a - b);
//@ PRELU
  return a < 0.0f ? a * b : a;

//@ ATAN2
  return atan2(a, b);
//@ COMPLEX_ABS
  return hypot(a, b);
//@ EQUAL
  return FLAG(a == b);
//@ NOT_EQUAL
  return FLAG(a != b);
//@ LESS
  return FLAG(a < b);
//@ LESS_EQUAL
  return FLAG(a <= b);
//@ GREATER
  return FLAG(a > b);
//@ GREATER_EQUAL
  return FLAG(a >= b);
//@ LOGICAL_AND
  return FLAG(a != 0.0f && b != 0.0f);
//@ LOGICAL_OR
  return FLAG(a != 0.0f || b != 0.0f);
//@ SELECT
  return third != 0.0f ? a : b;

//@ LOGICAL_NOT
  return FLAG(a == 0.0f);
//@ NONZERO
  return FLAG(a != 0.0f);
//@ SIGN
  return FLAG(a > 0.0f) - FLAG(a < 0.0f);
//@ FLOOR
  return floor(a);
//@ CEIL
  return ceil(a);
//@ ROUND
  return rint(a);
//@ ABS
  return fabs(a);
//@ NEG
  return -a;
//@ EXP
  return exp(a);
//@ LOG
  return log(a);
//@ SQRT
  return sqrt(a);
//@ RSQRT
  return rsqrt(a);
//@ SQUARE
  return a * a;
//@ SIN
  return sin(a);
//@ COS
  return cos(a);
//@ TANH
  return tanh(a);
//@ LOGISTIC
  return 1.0f / (1.0f + exp(-a));
//@ RELU
  return a < 0.0f ? (float4)0.0f : a;
//@ RELU6
  return a < 0.0f ? (float4)0.0f : a > 6.0f ? (float4)6.0f : a;
//@ RELU_N1_TO_1
  return a < -1.0f ? (float4)-1.0f : a > 1.0f ? (float4)1.0f : a;
//@ LEAKY_RELU
  return a < 0.0f ? a * $alpha : a;
//@ ELU
  return a < 0.0f ? expm1(a) : a;
//@ GELU
  // Both forms avoid 1 + (a value near -1), which would cancel for negative inputs.
  if ($approximate) return a / (1.0f + exp(-1.5957691216f * (a + 0.044715f * a * a * a)));
  return 0.5f * a * erfc(a * -M_SQRT1_2_F);
//@ HARD_SWISH
  return a <= -3.0f ? (float4)0.0f : a >= 3.0f ? a : a * (a + 3.0f) * (1.0f / 6.0f);

// Rounds to a quantized tensor's grid, and stays in float. DEQUANTIZE therefore has nothing to do.
//@ QUANTIZE
  return fmin(fmax(round(a / $scale), $lowest), $highest) * $scale;
