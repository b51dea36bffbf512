// A large convolution or matrix product, as a launch of its own. It reads its operands as convolution.cl does.
//
// A work group computes `$tile` pixels of `$band` slices. `$parts` teams each take `$steps` slices of a chunk of the
// patch. A team is `$lines` by `$columns` work items, which each hold `$run` pixels of `$wide` slices in registers.
// Local memory holds two chunks: the next one is on its way from global memory while this one is multiplied.

// Neighbours share a column, and next neighbours a line, so that local memory serves two of them with each read.
//@ LINE_AND_COLUMN
  const uint column = member / 2 % $columns, line = member / (2 * $columns) * 2 + member % 2;

//@ NO_SUMS
  float4 acc = 0.0f;
  $sums sum[$run][$wide];
#pragma unroll
  for (int r = 0; r < $run; ++r)
#pragma unroll
    for (int j = 0; j < $wide; ++j) sum[r][j] = ($sums)0;

//@ OWN_BLOCK
  __local float4 scratch[$scratch];
  const uint id = get_local_id(0), team = id / ($lines * $columns), member = id % ($lines * $columns);
  const uint own_band = get_group_id(0) % $bands, turn = get_group_id(0) / $bands;
  const uint section = $span == $pixels ? 0 : turn / $tiles;
  const uint first = section * $span + (turn - section * $tiles) * $tile, end = (section + 1) * $span;
//+ NO_SUMS

//@ NEXT_PATCH
#pragma unroll
      for (int load = 0; load < $patch_loads; ++load) {
        const uint i = min(id + load * $threads, (uint)($tile * $chunk - 1)), pixel = min(first + i / $chunk, end - 1);
        const uint k = chunk * $chunk + i % $chunk, tap = $depth == $in_slices ? 0 : k / $in_slices;
        patch[load] = $depth % $chunk == 0 || k < $depth ? $patch(pixel, tap / $size_x, tap % $size_x, (k - tap * $in_slices) * 4) : (float4)0.0f;
      }

// The sums go through local memory, `$rows` of each work item's at a time. So the teams' can be combined, and the ops
// that are fused behind are compiled once.
//@ SUMS_OF_ROUND
#pragma unroll
    for (int r = 0; r < $run; ++r)
#pragma unroll
      for (int j = 0; j < $wide; ++j)
        if (r / $rows == round) scratch[((team * $rows + r % $rows) * $lines + line) * $band + j * $columns + column] = convert_float4(sum[r][j]);
    barrier(CLK_LOCAL_MEM_FENCE);

//@ WRITE_SUMS
#pragma nounroll
  for (uint round = 0; round * $rows < $run; ++round) {
//+ SUMS_OF_ROUND
#pragma unroll 2
    for (uint i = id; i < $rows * $lines * $band; i += $threads) {
      const uint row = round * $rows * $lines + i / $band, pixel = first + row, c = (own_band * $band + i % $band) * 4;
      acc = scratch[i];
#pragma unroll
      for (int other = 1; other < $parts; ++other) acc += scratch[other * $rows * $lines * $band + i];
      if (row < $tile && pixel < end && c < $channels) $write(pixel / ($width * $height), pixel / $width % $height, pixel % $width, c);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }

//@ BLOCKED_PRODUCT
__kernel __attribute__((reqd_work_group_size($threads, 1, 1))) void $kernel(PARAMS) {
//+ OWN_BLOCK
//+ LINE_AND_COLUMN
#pragma nounroll
  for (uint chunk = 0; chunk <= $chunks; ++chunk) {
    float4 patch[$patch_loads], weights[$weight_loads][4];
    if (chunk < $chunks) {
//+ NEXT_PATCH
#pragma unroll
      for (int load = 0; load < $weight_loads; ++load) {
        const uint i = id + load * $threads, step = i / $band, slice = i % $band, part = 0, row = 0;
        const uint band = own_band + ($stacked ? section * $bands : 0);
        if ($chunk * $band % $threads == 0 || i < $chunk * $band) {
$read_weights
          weights[load][0] = r0, weights[load][1] = r1, weights[load][2] = r2, weights[load][3] = r3;
        }
      }
    }

    if (chunk > 0) {
      const __local $sums* left = (const __local $sums*)scratch + (chunk - 1) % 2 * $staged + line * $pitch + team * $steps;
      const __local $sums* right = (const __local $sums*)scratch + (chunk - 1) % 2 * $staged + $tile * $pitch + team * $steps * 4 * $band + column;
#pragma unroll
      for (int step = 0; step < $steps; ++step) {
        $sums w[4][$wide];
#pragma unroll
        for (int lane = 0; lane < 4; ++lane)
#pragma unroll
          for (int j = 0; j < $wide; ++j) w[lane][j] = right[(step * 4 + lane) * $band + j * $columns];
#pragma unroll
        for (int r = 0; r < $run; ++r) {
          const $sums v = left[r * $lines * $pitch + step];
#pragma unroll
          for (int j = 0; j < $wide; ++j) sum[r][j] = sum[r][j] + v.x * w[0][j] + v.y * w[1][j] + v.z * w[2][j] + v.w * w[3][j];
        }
      }
    }

    if (chunk < $chunks) {
      __local $sums* staged = (__local $sums*)scratch + chunk % 2 * $staged;
#pragma unroll
      for (int load = 0; load < $patch_loads; ++load) {
        const uint i = id + load * $threads;
        if ($tile * $chunk % $threads == 0 || i < $tile * $chunk) staged[i / $chunk * $pitch + i % $chunk] = convert_$sums(patch[load]);
      }
#pragma unroll
      for (int load = 0; load < $weight_loads; ++load) {
        const uint i = id + load * $threads;
        if ($chunk * $band % $threads == 0 || i < $chunk * $band) {
#pragma unroll
          for (int lane = 0; lane < 4; ++lane)
            staged[$tile * $pitch + (i / $band * 4 + lane) * $band + i % $band] = convert_$sums(weights[load][lane]);
        }
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
//+ WRITE_SUMS
}
