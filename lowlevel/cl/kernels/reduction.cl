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

// By a work group, in the steps of steps.cl. `$parts` items share each output slice, and `$teams` of them merge
// the partial results. Neighbouring items read neighbouring memory.
//@ REDUCE_STEPS
INLINE void $gather(PARAMS, uint chunk) {
//+ SHARE
  const float4 acc = 0.0f;
  if (chunk > 0) return;
  for (uint id = get_local_id(0); id < $tile * $band * $parts; id += $threads) {
    const uint part = $across_channels ? id % $parts : id / ($tile * $band);
    const uint target = $across_channels ? id / $parts : id % ($tile * $band), pixel = first + target / $band;
    const int n = pixel / ($width * $height), y = pixel / $width % $height, x = pixel % $width;
    const int c = (band * $band + target % $band) * 4;
    float4 total = $identity;
    for (uint i = pixel < end && c < $channels ? part : $terms; i < $terms; i += $parts) {
//+ TERM
    }
    scratch[$free + part * $tile * $band + target] = total;
  }
}

INLINE void $merge(PARAMS, uint chunk) {
  __local float4* partial = scratch + $free;
  if (chunk > 0) return;
  for (uint id = get_local_id(0); id < $tile * $band * $teams; id += $threads) {
    float4 total = partial[id];
    for (int i = 1; i < $parts / $teams; ++i) {
      const float4 other = partial[id + i * $tile * $band * $teams];
      total = $combine(total, other);
    }
    partial[id] = total;
  }
}

INLINE void $finish(PARAMS, uint chunk) {
//+ SHARE
  const __local float4* partial = scratch + $free;
  for (uint id = get_local_id(0); id < $tile * $band; id += $threads) {
    const uint pixel = first + id / $band, c = (band * $band + id % $band) * 4;
    float4 total = partial[id];
    for (int team = 1; team < $teams; ++team) {
      const float4 other = partial[id + team * $tile * $band];
      total = $combine(total, other);
    }
//+ TOTAL
    const float4 acc = total;
    if (pixel < end && c < $channels) $write(pixel / ($width * $height), pixel / $width % $height, pixel % $width, c);
  }
}

// The three passes of SOFTMAX over the pixel (n, y, x), each by one of `$parts` items.
// With a negative beta the smallest input has the largest exponent.
//@ SOFTMAX_PEAK
    float4 most = -INFINITY;
    for (int c = part * 4; c < $channels; c += $parts * 4)
      most = fmax(most, keep(($beta < 0.0f ? -1.0f : 1.0f) * $in0(n, y, x, c), LANES($channels, c), -INFINITY));
    const float own_peak = fmax(fmax(most.x, most.y), fmax(most.z, most.w));

//@ SOFTMAX_SUM
    float4 lanes = 0.0f;
    for (int c = part * 4; c < $channels; c += $parts * 4)
      lanes += keep(exp(($in0(n, y, x, c) - ($beta < 0.0f ? -peak : peak)) * $beta), LANES($channels, c), 0.0f);
    const float own_sum = lanes.x + lanes.y + lanes.z + lanes.w;

//@ SOFTMAX_SHARES
    for (int c = part * 4; c < $channels; c += $parts * 4) {
      acc = exp(($in0(n, y, x, c) - ($beta < 0.0f ? -peak : peak)) * $beta) / sum;
      $write(n, y, x, c);
    }

//@ SOFTMAX_SERIAL
__kernel __attribute__((reqd_work_group_size(1, 1, 1))) void $kernel(PARAMS) {
  const uint pixel = get_global_id(0), part = 0;
  const int n = pixel / ($width * $height), y = pixel / $width % $height, x = pixel % $width;
  float4 acc = 0.0f;
//+ SOFTMAX_PEAK
  const float peak = own_peak;
//+ SOFTMAX_SUM
  const float sum = own_sum;
//+ SOFTMAX_SHARES
}

//@ SOFTMAX_ITEM
    const uint pixel = first + id / $parts, part = id % $parts;
    const int n = pixel / ($width * $height), y = pixel / $width % $height, x = pixel % $width;
    __local float *peaks = (__local float*)(scratch + $free) + (id - part), *sums = peaks + $tile * $parts;
    float4 acc = 0.0f;
    if (pixel >= end) break;

//@ SOFTMAX_ALL_PEAKS
    float peak = peaks[0];
    for (int other = 1; other < $parts; ++other) peak = fmax(peak, peaks[other]);

//@ SOFTMAX_STEPS
INLINE void $gather(PARAMS, uint chunk) {
//+ SHARE
  if (chunk > 0) return;
  for (uint id = get_local_id(0); id < $tile * $parts; id += $threads) {
//+ SOFTMAX_ITEM
//+ SOFTMAX_PEAK
    peaks[part] = own_peak;
  }
}

INLINE void $merge(PARAMS, uint chunk) {
//+ SHARE
  if (chunk > 0) return;
  for (uint id = get_local_id(0); id < $tile * $parts; id += $threads) {
//+ SOFTMAX_ITEM
//+ SOFTMAX_ALL_PEAKS
//+ SOFTMAX_SUM
    sums[part] = own_sum;
  }
}

INLINE void $finish(PARAMS, uint chunk) {
//+ SHARE
  for (uint id = get_local_id(0); id < $tile * $parts; id += $threads) {
//+ SOFTMAX_ITEM
//+ SOFTMAX_ALL_PEAKS
    float sum = 0.0f;
    for (int other = 0; other < $parts; ++other) sum += sums[other];
//+ SOFTMAX_SHARES
  }
}
