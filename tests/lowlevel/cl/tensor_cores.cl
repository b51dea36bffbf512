// A stand-in for NVIDIA's three instructions, from their description in the PTX manual. It works through local memory,
// so all of a work group must call it together.
#define multiply_pair(sums, upper, lower, weights) mma_m16n8k16(lanes, sums, upper, lower, weights)
#define of_column(v, flip) shfl_bfly(lanes, v, flip)

INLINE uint2 halves(float4 v) {
  uint2 bits;
  vstore_half4_rte(v, 0, (__private half*)&bits);
  return bits;
}

INLINE float4 mma_m16n8k16(__local uint* lanes, float4 c, uint2 upper, uint2 lower, uint2 weights) {
  const uint id = get_local_id(0), group = id % 32 / 4, member = id % 4;
  __local uint* own = lanes + id * 6;
  own[0] = upper.x, own[1] = lower.x, own[2] = upper.y, own[3] = lower.y, own[4] = weights.x, own[5] = weights.y;
  barrier(CLK_LOCAL_MEM_FENCE);
  const __local half* warp = (const __local half*)(lanes + id / 32 * 32 * 6);
#pragma nounroll
  for (uint k = 0; k < 16; ++k) {
    const uint holder = k % 8 / 2, a = (group * 4 + holder) * 12 + k / 8 * 4 + k % 2;
    const uint b = (member * 2 * 4 + holder) * 12 + 8 + k / 8 * 2 + k % 2;
    const float2 rows = (float2)(vload_half(a, warp), vload_half(a + 2, warp));
    const float2 columns = (float2)(vload_half(b, warp), vload_half(b + 4 * 12, warp));
    c += rows.xxyy * columns.xyxy;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  return c;
}

INLINE float shfl_bfly(__local uint* lanes, float v, int flip) {
  lanes[get_local_id(0)] = as_uint(v);
  barrier(CLK_LOCAL_MEM_FENCE);
  v = as_float(lanes[get_local_id(0) ^ flip]);
  barrier(CLK_LOCAL_MEM_FENCE);
  return v;
}
