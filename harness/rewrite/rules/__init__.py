"""The rules for single ops, in the order in which they are tried: those that change least come first."""

from __future__ import annotations

from ..rule import RewriteRule
from . import (
    control,
    elementwise,
    general,
    indexing,
    logic,
    movement,
    products,
    quantization,
    ranks,
    reductions,
    windows,
)

RULES: tuple[RewriteRule, ...] = (
    *(general.fold_constants, general.copy_output, general.distinct_operands, general.lowest_op_version),
    *(
        control.inline_calls,
        control.by_definition,
        movement.as_reshape,
        quantization.stay_in_floats,
    ),
    *(quantization.scale_for_each_channel, quantization.int64_bias, elementwise.product_as_square),
    # Another form of the same op.
    *(indexing.gather_as_slice, products.matmul_by_fully_connected, products.constant_on_the_right),
    *(products.batch_into_rows, products.bias_by_adding, products.rows_as_image, products.matmul_at_rank_4),
    *(
        windows.valid_then_crop,
        windows.stride_by_slicing,
        windows.repeat_channels,
        windows.one_group_at_a_time,
    ),
    *(logic.int32_index, logic.select_with_broadcasting, elementwise.leaky_relu_from_halves),
    *(ranks.elementwise_at_rank_4, ranks.plain_slice, ranks.pad_at_rank_4, ranks.tile_at_rank_4),
    *(
        ranks.concatenate_at_rank_4,
        ranks.reduce_at_rank_4,
        ranks.rows_at_rank_4,
        reductions.cumsum_by_doubling,
    ),
    *(ranks.axis_as_width, ranks.gather_at_rank_4, ranks.reverse_at_rank_4, movement.transpose_at_rank_4),
    *(general.unfuse_activation, elementwise.larger_operand_first, ranks.expand_operands),
    *(elementwise.power_by_products, elementwise.fill_padding_lanes, products.adjoints_by_transposing),
    *(
        reductions.beta_as_factor,
        reductions.finite_logits,
        reductions.softmax_from_the_top,
        quantization.requantize_through_floats,
    ),
    # Other ops.
    *(movement.pack_by_concatenation, movement.split_by_slices, movement.concatenate_in_stages),
    *(movement.tile_by_concatenation, movement.pad_by_adding, movement.pad_by_concatenation),
    *(movement.mirror_by_gathering, movement.blocks_by_transpose, movement.space_to_batch_by_transpose),
    *(movement.batch_to_space_by_transpose, movement.transpose_by_swaps, movement.swap_by_slices),
    *(indexing.gather_by_flat_index, indexing.gather_without_batch, indexing.gather_by_lookup),
    *(indexing.gather_by_slices, indexing.one_hot_by_comparing, indexing.update_by_concatenation),
    *(
        indexing.update_by_selecting,
        logic.booleans_as_floats,
        logic.not_by_subtracting,
        logic.cast_by_comparing,
    ),
    *(elementwise.relu_by_clamping, elementwise.hard_swish_spelled_out, elementwise.elu_spelled_out),
    *(elementwise.gelu_by_logistic, elementwise.square_by_product, elementwise.square_of_difference),
    *(elementwise.subtract_by_adding, elementwise.negate_by_product, elementwise.absolute_by_maximum),
    *(elementwise.root_then_reciprocal, elementwise.ceil_by_floor, elementwise.sign_by_floor),
    *(reductions.sum_by_product, reductions.one_axis_at_a_time, reductions.reduce_by_pooling),
    *(reductions.reduce_by_halving, reductions.softmax_spelled_out, reductions.arg_min_by_negating),
    *(products.product_by_matmul, products.product_by_convolution, windows.volume_by_images),
    *(windows.one_item_at_a_time, windows.pool_by_maxima, windows.nearest_by_gathering),
    # Those that cost room or time.
    general.densify_weights,
    *(quantization.widen_weights, quantization.weights_as_fp16_steps, general.unpack_operands),
    *(
        ranks.expand_constants,
        general.fold_large_constants,
        indexing.lookup_by_gather,
        quantization.in_floats,
    ),
    *(movement.concatenate_by_padding, windows.spread_then_convolve, windows.convolve_by_taps),
    products.matmul_by_sum,
    # Those that hold only under a condition.
    *(
        control.unroll_recurrence,
        logic.int64_as_int32,
        logic.integers_as_floats,
        logic.compare_by_floor,
        logic.select_by_arithmetic,
    ),
    *(logic.mask_by_dividing, indexing.gather_by_product, indexing.scatter_by_product),
    *(
        indexing.segments_by_product,
        reductions.top_k_in_rounds,
        reductions.arg_max_by_comparing,
        windows.bilinear_by_gathering,
    ),
)
# For an op that is wrong in every form.
TO_THE_CPU = (quantization.convert_on_the_cpu, control.keep_on_the_cpu)
