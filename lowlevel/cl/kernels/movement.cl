// Ops that only move elements. Each is written for four channels that stay together. Where they don't,
// BY_LANE calls it once for each channel, and its operands are read through ONE_LANE.

//@ BY_LANE
  const int last = $channels - 1;
  return (float4)($moved(n, y, x, c).x, $moved(n, y, x, c + 1 < last ? c + 1 : last).x,
                  $moved(n, y, x, c + 2 < last ? c + 2 : last).x, $moved(n, y, x, c + 3 < last ? c + 3 : last).x);

//@ ONE_LANE
  const float4 v = $whole(n, y, x, c & ~3);
  return (float4)(c & 2 ? (c & 1 ? v.w : v.z) : (c & 1 ? v.y : v.x));

//@ RESHAPE
  const uint pixel = (n * $height + y) * $width + x, i = pixel * $channels + c;
  const uint from = $channels == $in_channels ? pixel : i / $in_channels;
  return $in0(from / ($in_width * $in_height), from / $in_width % $in_height, from % $in_width,
              $channels == $in_channels ? c : i % $in_channels);

//@ TRANSPOSE
  return $in0($order);

// SLICE, SPLIT and REVERSE_V2 too. A step of 0 broadcasts.
//@ STRIDED_SLICE
  return $in0($start0 + n * $step0, $start1 + y * $step1, $start2 + x * $step2, $start3 + c * $step3);

//@ PAD
  n -= $before0, y -= $before1, x -= $before2, c -= $before3;
  const bool inside = ($batch == $in_batch || INSIDE(n, $in_batch)) &&
                      ($height == $in_height || INSIDE(y, $in_height)) &&
                      ($width == $in_width || INSIDE(x, $in_width)) &&
                      ($channels == $in_channels || INSIDE(c, $in_channels));
  return inside ? keep($in0(n, y, x, c), LANES($in_channels, c), 0.0f) : (float4)0.0f;

// GATHER and its kin. The second operand holds an int32 index for each (n, x).
//@ TAKE
  return $in0(n, y, clamp(as_int($in1(n, 0, x, 0).x), 0, $in_width - 1), c);

// Two operands; more become a tree.
//@ CONCATENATION
  if ($along < $first) return $in0(n, y, x, c);
  $along -= $first;
  return $in1(n, y, x, c);

//@ DEPTH_TO_SPACE
  return $in0(n, y / $block, x / $block, (y % $block * $block + x % $block) * $channels + c);

//@ SPACE_TO_DEPTH
  const int cell = c / $in_channels;
  return $in0(n, y * $block + cell / $block, x * $block + cell % $block, c % $in_channels);

// Spreads the input of a DEPTHWISE_CONV_2D whose depth multiplier is above 1.
//@ REPEAT_CHANNELS
  return $in0(n, y, x, c / $times);

// Coordinates are computed in float, as TFLite does, so that ties fall on the same side.
//@ RESIZE_NEAREST_NEIGHBOR
  const float2 at = ((float2)(y, x) + $centre) * (float2)($scale_y, $scale_x);
  const int2 cell = convert_int2($align_corners ? round(at) : at);
  return $in0(n, min(cell.x, $in_height - 1), min(cell.y, $in_width - 1), c);

//@ RESIZE_BILINEAR
  float fy = (y + $centre) * $scale_y - $centre, fx = (x + $centre) * $scale_x - $centre;
  fy = fy < 0.0f ? 0.0f : fy, fx = fx < 0.0f ? 0.0f : fx;
  const int top = min((int)fy, $in_height - 1), left = min((int)fx, $in_width - 1);
  const int bottom = min(top + 1, $in_height - 1), right = min(left + 1, $in_width - 1);
  fy -= top, fx -= left;
  return ($in0(n, top, left, c) * (1.0f - fx) + $in0(n, top, right, c) * fx) * (1.0f - fy) +
         ($in0(n, bottom, left, c) * (1.0f - fx) + $in0(n, bottom, right, c) * fx) * fy;
