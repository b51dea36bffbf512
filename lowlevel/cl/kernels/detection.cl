// Non-maximum suppression. A box is (top, left, bottom, right). A candidate is its score and then its number as
// an int32, and one that is out of the running has the score minus infinity.

// The operands are (y, x, height, width): of each box against its anchor, and of the anchor.
//@ DECODE_BOXES
  const float4 code = $in0(n, y, x, 0) / (float4)($scale_y, $scale_x, $scale_h, $scale_w), anchor = $in1(n, y, x, 0);
  const float2 centre = code.xy * anchor.zw + anchor.xy, reach = 0.5f * exp(code.zw) * anchor.zw;
  return (float4)(centre - reach, centre + reach);

//@ CANDIDATES
  const float score = $in0(n, y, x, 0).x;
  return (float4)(score $passes $least ? score : -INFINITY, as_float(x), 0.0f, 0.0f);

// The candidates that are left once the second operand has been picked. The third holds the boxes.
//@ SUPPRESS
  const int picked = clamp(as_int($in1(n, y, 0, 0).y), 0, $width - 1);
  float score = $in0(n, y, x, 0).x;
  if (x == picked || score == -INFINITY) return (float4)(-INFINITY, as_float(x), 0.0f, 0.0f);
  const float4 a = $in2(0, 0, picked, 0), b = $in2(0, 0, x, 0);
  const float2 a_sides = fabs(a.zw - a.xy), b_sides = fabs(b.zw - b.xy);
  const float2 sides = fmin(fmax(a.xy, a.zw), fmax(b.xy, b.zw)) - fmax(fmin(a.xy, a.zw), fmin(b.xy, b.zw));
  const float shared = fmax(sides.x, 0.0f) * fmax(sides.y, 0.0f);
  const float overlap = shared > 0.0f ? shared / (a_sides.x * a_sides.y + b_sides.x * b_sides.y - shared) : 0.0f;
  if ($decay != 0.0f) score *= exp($decay * overlap * overlap);
  const bool stays = !(overlap $suppresses $most_overlap) && score $passes $least;
  return (float4)(stays ? score : -INFINITY, as_float(x), 0.0f, 0.0f);
