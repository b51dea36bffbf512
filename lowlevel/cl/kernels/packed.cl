// A quantized constant that stays packed, four channels to a word or half of one. Each block of its elements
// has an entry in the tables of scales and zero points. convolution.cl has the macros.
//@ PACKED
  const int slice = ((n * $height + y) * $width + x) * $slices + c / 4;
  const int at = n / $block_n * $sn + y / $block_y * $sy + x / $block_x * $sx + c / $block_c;
  const __global $type *scales = (const __global $type*)$scales, *zeros = (const __global $type*)$zeros;
  float4 v = READ_$stored(4, (const __global FOUR_$stored*)$steps + slice);
  if ($shifted) v -= $block_c == 1 ? GET4$half(zeros + at) : (float4)GET$half(zeros, at);
  return v * ($block_c == 1 ? GET4$half(scales + at) : (float4)GET$half(scales, at));
