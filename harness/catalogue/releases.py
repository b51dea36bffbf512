"""What each entry's case did on `webgpu` with the stock releases of ai-edge-litert, on SwiftShader."""

from __future__ import annotations

from ..status import Status

RELEASES = ("2.1.5", "2.1.6", "2.2.0", "2.3.0", "2.4.1")
_PASS, _FAIL, _CRASH, _ERROR = Status.PASS, Status.FAIL, Status.CRASH, Status.ERROR
_UNSUPPORTED = Status.UNSUPPORTED

_DIFFERING = {
    "matmul-constant-adj-y": (_FAIL, _FAIL, _FAIL, _FAIL, _PASS),
    "matmul-adj-x": (_FAIL, _FAIL, _FAIL, _FAIL, _PASS),
    "blocks-batch": (_FAIL, _FAIL, _FAIL, _FAIL, _PASS),
    "matmul-batch-broadcast": (_FAIL, _FAIL, _FAIL, _FAIL, _UNSUPPORTED),
    "int16-scales": (_ERROR, _FAIL, _FAIL, _FAIL, _FAIL),
    "attention-key-heads": (_CRASH, _CRASH, _CRASH, _CRASH, _CRASH),
    "grouped-convolution": (_FAIL, _FAIL, _FAIL, _FAIL, _PASS),
    "bitcast-scalar": (_ERROR, _FAIL, _FAIL, _FAIL, _FAIL),
    "one-hot-rank-3": (_UNSUPPORTED, _UNSUPPORTED, _FAIL, _FAIL, _FAIL),
}
_AS_ON_THE_PIN = """
    padding-lanes transpose-conv-same leaky-relu-alpha softmax-rank-1 max-pool-floor pad-first-axis
    fully-connected-flatten fully-connected-weights constant-batch int32-operands split-batch strided-1x1
    depthwise-multiplier fully-connected-rows cumsum top-k reverse-channels arg-max-lanes
    quantized-broadcast quantized-equal bool-constant select-broadcast pad-int32 constant-of-higher-rank
    softmax-leading-mask pad-value-int32 constant-update run-time-bias operand-twice int16-constant
    dynamic-shape slice-drops-axis rank-5 softmax-beta gather-index-rank variable-tensors
"""


def outcomes_of(entry: str, usual: Status) -> dict[str, Status]:
    """By release. An entry that wasn't tried has none."""
    alike = (usual,) * len(RELEASES) if entry in _AS_ON_THE_PIN.split() else ()
    return dict(zip(RELEASES, _DIFFERING.get(entry, alike), strict=False))
