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
  own[0] = upper.x, own[1] = upper.y, own[2] = lower.x, own[3] = lower.y, own[4] = weights.x, own[5] = weights.y;
  barrier(CLK_LOCAL_MEM_FENCE);
  // Four neighbours hold the 16 terms of a row of the left matrix, of the row 8 further down, and of a column of the right.
  const __local half* warp = (const __local half*)(lanes + id / 32 * 32 * 6);
  for (uint holder = 0; holder < 4; ++holder) {
    const float8 rows = vload_half8(0, warp + (group * 4 + holder) * 12);
    const float4 even = vload_half4(2, warp + (member * 8 + holder) * 12), odd = vload_half4(2, warp + (member * 8 + 4 + holder) * 12);
    c += (float4)(dot(rows.lo, even), dot(rows.lo, odd), dot(rows.hi, even), dot(rows.hi, odd));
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
