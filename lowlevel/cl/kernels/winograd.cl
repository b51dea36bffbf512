// Winograd's F(4×4, 3×3): a tile of 6×6 pixels is transformed, multiplied by 36 matrices and transformed back into
// 4×4 pixels. That takes a quarter of the multiplications. The transformed tensor is (1, 36, tile, channel).
//
// Six work items share a slice of a tile. Each transforms a column, and then a row of what that gave.

//@ WINOGRAD_ITEM
  __local float4 between[36 * $together];
  const uint member = get_local_id(0) % $together, line = get_local_id(0) / $together;
  const uint item = get_group_id(0) * $together + member, tile = min(item / $slices, (uint)($tiles - 1));
  const int n = tile / ($tiles_x * $tiles_y), top = tile / $tiles_x % $tiles_y * 4, left = tile % $tiles_x * 4;
  const int c = item % $slices * 4;
  float4 acc = 0.0f, d[6], e[6];

//@ WINOGRAD_FORWARD
  e[0] = 4.0f * d[0] - 5.0f * d[2] + d[4];
  e[1] = (d[4] - 4.0f * d[2]) + (d[3] - 4.0f * d[1]);
  e[2] = (d[4] - 4.0f * d[2]) - (d[3] - 4.0f * d[1]);
  e[3] = (d[4] - d[2]) + 2.0f * (d[3] - d[1]);
  e[4] = (d[4] - d[2]) - 2.0f * (d[3] - d[1]);
  e[5] = 4.0f * d[1] - 5.0f * d[3] + d[5];

//@ WINOGRAD_BACKWARD
  e[0] = d[0] + (d[1] + d[2]) + (d[3] + d[4]);
  e[1] = (d[1] - d[2]) + 2.0f * (d[3] - d[4]);
  e[2] = (d[1] + d[2]) + 4.0f * (d[3] + d[4]);
  e[3] = (d[1] - d[2]) + 8.0f * (d[3] - d[4]) + d[5];

//@ WINOGRAD_IN
__kernel __attribute__((reqd_work_group_size($threads, 1, 1))) void $kernel(PARAMS) {
//+ WINOGRAD_ITEM
#pragma unroll
  for (int i = 0; i < 6; ++i) {
    const int y = top + i - $pad_y, x = left + line - $pad_x;
    d[i] = INSIDE(y, $in_height) && INSIDE(x, $in_width) ? $in0(n, y, x, c) : (float4)0.0f;
  }
//+ WINOGRAD_FORWARD
#pragma unroll
  for (int i = 0; i < 6; ++i) between[(i * 6 + line) * $together + member] = e[i];
  barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
  for (int i = 0; i < 6; ++i) d[i] = between[(line * 6 + i) * $together + member];
//+ WINOGRAD_FORWARD
#pragma unroll
  for (int i = 0; i < 6; ++i) {
    acc = e[i];
    if (item < $tiles * $slices) $write(0, line * 6 + i, tile, c);
  }
}

//@ WINOGRAD_OUT
__kernel __attribute__((reqd_work_group_size($threads, 1, 1))) void $kernel(PARAMS) {
//+ WINOGRAD_ITEM
#pragma unroll
  for (int i = 0; i < 6; ++i) d[i] = $in0(0, i * 6 + line, tile, c);
//+ WINOGRAD_BACKWARD
#pragma unroll
  for (int i = 0; i < 4; ++i) between[(i * 6 + line) * $together + member] = e[i];
  barrier(CLK_LOCAL_MEM_FENCE);
  if (line < 4 && item < $tiles * $slices && top + line < $height) {
#pragma unroll
    for (int i = 0; i < 6; ++i) d[i] = between[(line * 6 + i) * $together + member];
//+ WINOGRAD_BACKWARD
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      acc = e[i];
      if ($width % 4 == 0 || left + i < $width) $write(n, top + line, left + i, c);
    }
  }
}
