// Each result folds one range of its operand's x, in order. The second and third operands hold, for each x of
// the result, where that range begins and ends. Sums are float at every precision.

//@ RANGE_ENDS
  const int first = max(as_int($in1(0, 0, x, 0).x), 0), last = min(as_int($in2(0, 0, x, 0).x), $in_width);

//@ FOLD_RANGES
//+ RANGE_ENDS
  float4 total = $identity;
  for (int i = first; i < last; ++i) {
    const float4 term = $in0(n, y, i, c);
    total = $combine(total, term);
  }
  return total;

// The fourth operand holds the high words. integer.cl has the macros and operations.
//@ FOLD_INTEGER_RANGES
//+ RANGE_ENDS
  long4 p = $identity;
  for (int i = first; i < last; ++i) {
    const long4 q = FROM_$read($in0(n, y, i, c), $in3(n, y, i, c));
    p = $operation;
  }
  return TO_$written(convert_${type}4(p / $divisor));
