// Winograd's F(4×4, 3×3): a tile of 6×6 pixels is transformed, multiplied by 36 matrices and transformed back into
// 4×4 pixels. That takes a quarter of the multiplications.
//
// Six work items share a slice of a tile. Each transforms a column, and then a row of what that gave.

//@ WINOGRAD_CORNER
  const int n = tile / ($tiles_x * $tiles_y), top = tile / $tiles_x % $tiles_y * 4, left = tile % $tiles_x * 4;

//@ WINOGRAD_COLUMN
#pragma unroll
  for (int i = 0; i < 6; ++i) {
    const int y = top + i - $pad_y, x = left + side - $pad_x;
    const bool inside = INSIDE(y, $in_height) && INSIDE(x, $in_width) && c < $in_channels;
    pixels[i] = inside ? keep($in0(n, y, x, c), LANES($in_channels, c), 0.0f) : (float4)0.0f;
  }

//@ WINOGRAD_FORWARD
  const float4 e[6] = {4.0f * d[0] - 5.0f * d[2] + d[4],
                       (d[4] - 4.0f * d[2]) + (d[3] - 4.0f * d[1]),
                       (d[4] - 4.0f * d[2]) - (d[3] - 4.0f * d[1]),
                       (d[4] - d[2]) + 2.0f * (d[3] - d[1]),
                       (d[4] - d[2]) - 2.0f * (d[3] - d[1]),
                       4.0f * d[1] - 5.0f * d[3] + d[5]};

// Writes row `row` of a slice of a tile, whose 36 sums are `SUM(place)`.
//@ WINOGRAD_BACKWARD
//+ WINOGRAD_CORNER
  const float sign = row % 2 ? -1.0f : 1.0f, power = 1 << row;
  float4 d[6];
#pragma unroll
  for (int i = 0; i < 6; ++i) {
    d[i] = (SUM(6 + i) + sign * SUM(12 + i)) + power * (SUM(18 + i) + sign * SUM(24 + i));
    if (row == 0) d[i] += SUM(i);
    if (row == 3) d[i] += SUM(30 + i);
  }
  const float4 e[4] = {d[0] + (d[1] + d[2]) + (d[3] + d[4]),
                       (d[1] - d[2]) + 2.0f * (d[3] - d[4]),
                       (d[1] + d[2]) + 4.0f * (d[3] + d[4]),
                       (d[1] - d[2]) + 8.0f * (d[3] - d[4]) + d[5]};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    acc = e[i];
    if (top + row < $height && ($width % 4 == 0 || left + i < $width)) $write(n, top + row, left + i, c);
  }
#undef SUM

// All in one launch. A work group takes `$tile` tiles to `$band` slices, with a team as in blocked.cl for each of the 36
// places. Local memory holds two chunks of `$steps` slices: the next is transformed while this one is multiplied, each in two
// turns. No two teams share a weight, so those go straight into registers, a turn ahead.
//@ WINOGRAD
__kernel __attribute__((reqd_work_group_size($threads, 1, 1))) void $kernel(PARAMS) {
  __local float4 scratch[$scratch];
  const uint id = get_local_id(0), column = id % $columns, line = id / $columns % $lines, team = id / ($columns * $lines);
  const uint own_band = get_group_id(0) % $bands, first = get_group_id(0) / $bands * $tile;
// Where one of four schedulers has a warp more than the others, its warps are `$spared` the transforms.
  const uint helper = !$spared ? id : id / 32 % 4 ? id - 32 - id / 128 * 32 : $threads;
  const uint member = helper % ($tile * $steps), side = helper / ($tile * $steps), tile = min(first + member / $steps, (uint)($tiles - 1));
//+ WINOGRAD_CORNER
//+ NO_SUMS
  const __global float4* weights = (const __global float4*)$weights + (own_band * $chunks * $steps * 4 * $wide * 36 + team) * $columns + column;
  float4 pixels[6], now[$steps * 2][$wide], next[$steps * 2][$wide];
  if (side < 6) {
    const int c = member % $steps * 4;
//+ WINOGRAD_COLUMN
  }

#pragma nounroll
  for (uint turn = 0; turn < 2 * $chunks + 2; ++turn) {
    if (side < 6 && turn < 2 * $chunks) {
      __local float4* own = scratch + turn / 2 % 2 * 36 * $pitch + member;
      if (turn % 2 == 0) {
        const float4* d = pixels;
//+ WINOGRAD_FORWARD
#pragma unroll
        for (int i = 0; i < 6; ++i) own[(i * 6 + side) * $pitch] = e[i];
        const int c = ((turn / 2 + 1) * $steps + member % $steps) * 4;
//+ WINOGRAD_COLUMN
      } else {
        float4 d[6];
#pragma unroll
        for (int i = 0; i < 6; ++i) d[i] = own[(side * 6 + i) * $pitch];
//+ WINOGRAD_FORWARD
#pragma unroll
        for (int i = 0; i < 6; ++i) own[(side * 6 + i) * $pitch] = e[i];
      }
    }

    if (INSIDE(turn - 1, 2 * $chunks)) {
#pragma unroll
      for (int k = 0; k < $steps * 2; ++k)
#pragma unroll
        for (int j = 0; j < $wide; ++j) next[k][j] = weights[(k * $wide + j) * 36 * $columns];
      weights += $steps * 2 * $wide * 36 * $columns;
    }

    if (turn >= 2) {
      const __local float4* staged = scratch + ((turn / 2 + 1) % 2 * 36 + team) * $pitch + line * $steps + turn % 2 * $steps / 2;
#pragma unroll
      for (int step = 0; step < $steps / 2; ++step)
#pragma unroll
        for (int r = 0; r < $run; ++r) {
          const float4 v = staged[r * $lines * $steps + step];
#pragma unroll
          for (int j = 0; j < $wide; ++j)
            sum[r][j] = sum[r][j] + v.x * now[step * 4][j] + v.y * now[step * 4 + 1][j] + v.z * now[step * 4 + 2][j] + v.w * now[step * 4 + 3][j];
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
    for (int k = 0; k < $steps * 2; ++k)
#pragma unroll
      for (int j = 0; j < $wide; ++j) now[k][j] = next[k][j];
  }

#pragma nounroll
  for (uint round = 0; round * $rows < $run; ++round) {
//+ SUMS_OF_ROUND
#pragma nounroll
    for (uint task = id; task < 4 * $rows * $lines * $band; task += $threads) {
      const uint item = task % ($rows * $lines * $band), row = task / ($rows * $lines * $band);
      const uint tile = first + round * $rows * $lines + item / $band, c = (own_band * $band + item % $band) * 4;
      if (tile >= min(first + $tile, (uint)$tiles) || c >= $channels) continue;
#define SUM(place) (scratch + item)[(place) * $rows * $lines * $band]
//+ WINOGRAD_BACKWARD
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}

// In three launches, for few tiles of many channels. The transformed tensor is (1, 36, tile, channel).
//@ WINOGRAD_IN
__kernel __attribute__((reqd_work_group_size($threads, 1, 1))) void $kernel(PARAMS) {
  __local float4 between[36 * $together];
  const uint member = get_local_id(0) % $together, side = get_local_id(0) / $together;
  const uint item = get_group_id(0) * $together + member, tile = min(item / $slices, (uint)($tiles - 1));
//+ WINOGRAD_CORNER
  const int c = item % $slices * 4;
  float4 acc = 0.0f, pixels[6], d[6];
//+ WINOGRAD_COLUMN
  {
    const float4* d = pixels;
//+ WINOGRAD_FORWARD
#pragma unroll
    for (int i = 0; i < 6; ++i) between[(i * 6 + side) * $together + member] = e[i];
  }
  barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
  for (int i = 0; i < 6; ++i) d[i] = between[(side * 6 + i) * $together + member];
//+ WINOGRAD_FORWARD
#pragma unroll
  for (int i = 0; i < 6; ++i) {
    acc = e[i];
    if (item < $tiles * $slices) $write(0, side * 6 + i, tile, c);
  }
}

//@ WINOGRAD_OUT
__kernel __attribute__((reqd_work_group_size($threads, 1, 1))) void $kernel(PARAMS) {
  const uint item = get_group_id(0) * $together + get_local_id(0) % $together, row = get_local_id(0) / $together;
  const uint tile = item / $slices, c = item % $slices * 4;
  float4 acc = 0.0f;
  if (tile >= $tiles) return;
#define SUM(place) $in0(0, place, tile, c)
//+ WINOGRAD_BACKWARD
}
