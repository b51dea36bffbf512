// softmax(f(queries × keysᵀ)) × values, whose scores never reach global memory. The operands are the queries, the keys
// and the values, each with a token in a row, and f as a function of `acc`.
//
// A work group takes `$tile` queries through the keys, `$block` at a time. A work item holds `$run` queries' scores
// for four keys, and their sums for `$wide` slices. Whenever a row's peak rises, its sums so far are scaled down.

// This work item's part of the next block of keys or values is on its way while it multiplies.
//@ NEXT_KEYS
#pragma unroll
    for (int load = 0; load < $key_loads; ++load)
#pragma unroll
      for (int lane = 0; lane < 4; ++lane) {
        const uint i = id + load * $threads, token = min(start + i / $in_slices * 4 + lane, (uint)($keys - 1)), c = i % $in_slices * 4;
        if (i < $columns * $in_slices) next[load * 4 + lane] = keep($in1(n, y, token, c), LANES($in_channels, c), 0.0f);
      }

//@ OWN_QUERIES
  const uint matrix = get_group_id(0) / $tiles, first = get_group_id(0) % $tiles * $tile;
  const int n = matrix / $height, y = matrix % $height;
//+ NO_SUMS
  float peak[$run], total[$run];
#pragma unroll
  for (int r = 0; r < $run; ++r) peak[r] = -INFINITY, total[r] = 0.0f;

//@ SCORE
      const float4 s = key < $keys ? keep($in3(n, y, min((int)first + row, $width - 1), key), LANES($keys, key), -INFINITY) : (float4)-INFINITY;

// The row's peak becomes `higher`. While all of its keys are masked, it has no peak to subtract.
//@ FADE
      const float base = higher == -INFINITY ? 0.0f : higher, fading = exp((peak[r] - base) * $beta);
      peak[r] = higher, total[r] *= fading;
#pragma unroll
      for (int j = 0; j < $wide; ++j) sum[r][j] *= fading;

//@ WRITE_ROW
#pragma unroll
    for (int j = 0; j < $wide; ++j) {
      const int x = first + r * $lines + line, c = (j * $columns + column) * 4;
      acc = sum[r][j] / whole;
      if (x < $width && c < $channels) $write(n, y, x, c);
    }

//@ ATTENTION
__kernel __attribute__((reqd_work_group_size($threads, 1, 1))) void $kernel(PARAMS) {
  __local float4 queries[$tile * $pitch], block[$block_slices], shares[$tile * ($columns + 1)];
  __local float4 exchange[$tile * $columns / 4];
  const uint id = get_local_id(0), member = id;
//+ LINE_AND_COLUMN
//+ OWN_QUERIES
  float4 next[4 * $key_loads > $value_loads ? 4 * $key_loads : $value_loads];
  const __local float4 *own_queries = queries + line * $pitch, *own_keys = block + column, *own_shares = shares + line * ($columns + 1);
  {
    const uint start = 0;
//+ NEXT_KEYS
  }
  for (uint i = id; i < $tile * $in_slices; i += $threads) {
    const uint x = min(first + i / $in_slices, (uint)($width - 1)), c = i % $in_slices * 4;
    queries[i / $in_slices * $pitch + i % $in_slices] = keep($in0(n, y, x, c), LANES($in_channels, c), 0.0f);
  }

#pragma nounroll
  for (uint done = 0; done < $keys; done += $block) {
// The keys are transposed on the way, so that both products have the same form.
#pragma unroll
    for (int load = 0; load < $key_loads; ++load) {
      const uint i = id + load * $threads;
      const float4 k0 = next[load * 4], k1 = next[load * 4 + 1], k2 = next[load * 4 + 2], k3 = next[load * 4 + 3];
      __local float4* to = block + i % $in_slices * ($block + 1) + i / $in_slices;
      if (i < $columns * $in_slices) {
        to[0] = (float4)(k0.x, k1.x, k2.x, k3.x), to[$columns] = (float4)(k0.y, k1.y, k2.y, k3.y);
        to[2 * $columns] = (float4)(k0.z, k1.z, k2.z, k3.z), to[3 * $columns] = (float4)(k0.w, k1.w, k2.w, k3.w);
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
    for (int load = 0; load < $value_loads; ++load) {
      const uint i = id + load * $threads, token = done + i / $slices;
      next[load] = token < $keys ? $in2(n, y, token, i % $slices * 4) : (float4)0.0f;
    }
    float4 score[$run];
#pragma unroll
    for (int r = 0; r < $run; ++r) score[r] = 0.0f;
#pragma unroll $unrolled
    for (int s = 0; s < $in_slices; ++s) {
      const __local float4* key = own_keys + s * ($block + 1);
      const float4 k0 = key[0], k1 = key[$columns], k2 = key[2 * $columns], k3 = key[3 * $columns];
#pragma unroll
      for (int r = 0; r < $run; ++r) {
        const float4 q = own_queries[r * $lines * $pitch + s];
        score[r] = score[r] + q.x * k0 + q.y * k1 + q.z * k2 + q.w * k3;
      }
    }
#pragma unroll
    for (int r = 0; r < $run; ++r) {
      const int row = r * $lines + line, key = done + column * 4;
      acc = score[r];
//+ SCORE
      ((__local float*)exchange)[row * $columns + column] = fmax(fmax(s.x, s.y), fmax(s.z, s.w));
      score[r] = s;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

#pragma unroll
    for (int load = 0; load < $value_loads; ++load)
      if (id + load * $threads < $block * $slices) block[id + load * $threads] = next[load];
    {
      const uint start = done + $block;
//+ NEXT_KEYS
    }
#pragma unroll
    for (int r = 0; r < $run; ++r) {
      const int row = r * $lines + line;
      float4 most = peak[r];
#pragma unroll
      for (int i = 0; i < $columns / 4; ++i) most = fmax(most, exchange[row * $columns / 4 + i]);
      const float higher = fmax(fmax(most.x, most.y), fmax(most.z, most.w));
//+ FADE
      const float4 share = exp((score[r] - base) * $beta);
      shares[row * ($columns + 1) + column] = share;
      total[r] += share.x + share.y + share.z + share.w;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

#pragma unroll $unrolled
    for (int s = 0; s < $columns; ++s) {
      float4 v[4][$wide];
#pragma unroll
      for (int lane = 0; lane < 4; ++lane)
#pragma unroll
        for (int j = 0; j < $wide; ++j) v[lane][j] = (block + min((uint)j * $columns + column, (uint)($slices - 1)))[(s * 4 + lane) * $slices];
#pragma unroll
      for (int r = 0; r < $run; ++r) {
        const float4 share = own_shares[r * $lines * ($columns + 1) + s];
#pragma unroll
        for (int j = 0; j < $wide; ++j) sum[r][j] = sum[r][j] + share.x * v[0][j] + share.y * v[1][j] + share.z * v[2][j] + share.w * v[3][j];
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }

#pragma unroll
  for (int r = 0; r < $run; ++r) ((__local float*)exchange)[(r * $lines + line) * $columns + column] = total[r];
  barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
  for (int r = 0; r < $run; ++r) {
    const int row = r * $lines + line;
    float4 totals = 0.0f;
#pragma unroll
    for (int i = 0; i < $columns / 4; ++i) totals += exchange[row * $columns / 4 + i];
    const float whole = totals.x + totals.y + totals.z + totals.w;
//+ WRITE_ROW
  }
}
