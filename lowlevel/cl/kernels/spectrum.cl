// One pass of Stockham's Fourier transform along y, with a complex number in the first two lanes. It joins
// `$radix` transforms of the length `$done`. The second operand holds the roots of unity.
//@ FOURIER_PASS
  const int joined = $done * $radix, first = y / joined * $done + y % $done;
  float2 sum = 0.0f;
  for (int r = 0; r < $radix; ++r) {
    const float2 v = $in0(n, first + r * ($height / $radix), x, 0).xy;
    const float2 root = $in1(0, 0, (uint)r * (y % joined) % joined * ($height / joined), 0).xy;
    sum += v.x * root + v.y * (float2)(-root.y, root.x);
  }
  return (float4)(sum, 0.0f, 0.0f);
