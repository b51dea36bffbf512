// The frame of a GPU kernel whose work items cooperate.
//
// A work group takes its pixels through a chain of stages: a convolution, a reduction, a softmax or a map.
// A result that a later stage reads is held in local memory. Every stage is written as up to three steps,
// `gather`, `merge` and `finish`, with a barrier after each. Chains that don't depend on each other share a
// launch, each with its own range of work groups.

// The barriers stay outside the branches: PoCL 3.1 miscompiles them inside, uniform or not.
//@ CHAINS
__kernel __attribute__((reqd_work_group_size($threads, 1, 1))) void $kernel(MEMORY) {
  __local float4 scratch[$scratch];
  const uint chunk = 0;
$stages
}

//@ CHUNKS
#pragma nounroll
  for (uint chunk = 0; chunk < $chunks; ++chunk) {
$steps
  }

//@ BRANCH
  if ((uint)get_group_id(0) - $start < $groups) $step(ARGS, chunk);

//@ BARRIER
  barrier(CLK_LOCAL_MEM_FENCE);

// This work group's share of a stage: `$tile` pixels from `first` but short of `end`, and the band of `$band`
// slices numbered `band`. Tiles stay within runs of `$span` pixels, such as the rows of one matrix.
// Of a `$whole` stage, every work group computes all pixels. Of one that isn't `$split`, all slices.
//@ SHARE
  const uint group = get_group_id(0) - $start, turn = $whole ? 0 : group / $bands, band = $split ? group % $bands : 0;
  const uint section = $span == $pixels ? 0 : turn / $tiles;
  const uint first = section * $span + (turn - section * $tiles) * $tile, end = (section + 1) * $span;

//@ LOAD_HELD
//+ SHARE
  return scratch[$held_at + ((n * $height + y) * $width + x - first) * $slices + (uint)c / 4];

// A result that is both held and stored must be the same in both places, or a maximum won't equal its element.
//@ AS_STORED_IN_HALF
  ushort4 bits;
  vstore_half4(v, 0, (__private half*)&bits);
  v = vload_half4(0, (const __private half*)&bits);

//@ HOLD
  {
//+ SHARE
    scratch[$held_at + ((n * $height + y) * $width + x - first) * $slices + (uint)c / 4] = v;
  }

// Of the work groups that computed the same values, one stores them.
//@ STORE_ONCE
  const uint own = get_group_id(0) - $start;
  if (($whole ? own : own % $bands) != 0) return;

//@ MAP_STEPS
INLINE void $finish(PARAMS, uint chunk) {
//+ SHARE
  const float4 acc = 0.0f;
  for (uint i = get_local_id(0); i < $tile * $band; i += $threads) {
    const uint pixel = first + i / $band, c = (band * $band + i % $band) * 4;
    if (pixel < end && c < $channels) $write(pixel / ($width * $height), pixel / $width % $height, pixel % $width, c);
  }
}
