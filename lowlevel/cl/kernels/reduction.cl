// Reductions and SOFTMAX. Sums are float at every precision: half overflows at 65,504.
// `$over_n`, `$over_y`, `$over_x` and `$over_s` are the reduced extents, and 1 for an axis that is kept.

// Takes term i of the output (n, y, x, c) into `total`.
//@ TERM
    const uint s = i % $over_s * 4, rest = i / $over_s;
    const float4 term = $in0(n + rest / ($over_x * $over_y), y + rest / $over_x % $over_y, x + rest % $over_x, c + s);
    const float4 kept = $across_channels ? keep(term, LANES($in_channels, s), $identity) : term;
    total = $combine(total, kept);

//@ TOTAL
  if ($across_channels) {
    total = $combine(total, total.zwxy);
    total = $combine(total, total.yxwz);
  }
  if ($divisor != 1.0f) total /= $divisor;

// By one work item.
//@ REDUCE
  float4 total = $identity;
  for (uint i = 0; i < $terms; ++i) {
//+ TERM
  }
//+ TOTAL
  return total;

// By a work group: `$parts` items, a power of two, share each of `$band` neighbouring output slices.
//@ REDUCE_TOGETHER
__kernel __attribute__((reqd_work_group_size($threads, 1, 1))) void $kernel(PARAMS) {
  __local float4 partial[$threads];
  const uint id = get_local_id(0), part = id / $band, target = get_group_id(0) * $band + id % $band;
  const uint pixel = target / $slices;
  const int n = pixel / ($width * $height), y = pixel / $width % $height, x = pixel % $width;
  const int c = target % $slices * 4;
  float4 acc = 0.0f, total = $identity;
  for (uint i = target < $count ? part : $terms; i < $terms; i += $parts) {
//+ TERM
  }
  partial[id] = total;
  for (uint reach = $parts / 2; reach > 0; reach /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (part < reach) {
      const float4 other = partial[id + reach * $band];
      partial[id] = total = $combine(total, other);
    }
  }
//+ TOTAL
  acc = total;
  if (part == 0 && target < $count) $write(n, y, x, c);
}

// A work group for each pixel.
//@ SOFTMAX
__kernel __attribute__((reqd_work_group_size($threads, 1, 1))) void $kernel(PARAMS) {
  __local float peaks[$threads], sums[$threads];
  const uint id = get_local_id(0), pixel = get_group_id(0);
  const int n = pixel / ($width * $height), y = pixel / $width % $height, x = pixel % $width;
  // With a negative beta the smallest input has the largest exponent.
  const float sign = $beta < 0.0f ? -1.0f : 1.0f;
  float4 acc = 0.0f, lanes = -INFINITY;
  for (int c = id * 4; c < $channels; c += $threads * 4)
    lanes = fmax(lanes, keep(sign * $in0(n, y, x, c), LANES($channels, c), -INFINITY));
  peaks[id] = fmax(fmax(lanes.x, lanes.y), fmax(lanes.z, lanes.w));
  if ($threads > 1) barrier(CLK_LOCAL_MEM_FENCE);
  float peak = peaks[0], sum = 0.0f;
  for (int other = 1; other < $threads; ++other) peak = fmax(peak, peaks[other]);
  peak *= sign;

  lanes = 0.0f;
  for (int c = id * 4; c < $channels; c += $threads * 4)
    lanes += keep(exp(($in0(n, y, x, c) - peak) * $beta), LANES($channels, c), 0.0f);
  sums[id] = lanes.x + lanes.y + lanes.z + lanes.w;
  if ($threads > 1) barrier(CLK_LOCAL_MEM_FENCE);
  for (int other = 0; other < $threads; ++other) sum += sums[other];

  for (int c = id * 4; c < $channels; c += $threads * 4) {
    acc = exp(($in0(n, y, x, c) - peak) * $beta) / sum;
    $write(n, y, x, c);
  }
}
