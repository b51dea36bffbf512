"""State that leaves a model as outputs and comes back as inputs, as a decoder's KV cache does."""

from __future__ import annotations

import re

from ...lowlevel.model import Model, Value

# Words that only say which way the state goes, and words that mark a name as that of state.
_DIRECTIONS = re.compile(
    r"past_key_values|(?<![a-z])(in|input|out|output|past|prev|present|new|next|updated)(?![a-z])"
)
_STATE = re.compile("cache|state|key|value|kv")


def fed_back(model: Model) -> dict[int, int]:
    """The position of the output behind each such input. They go by their names in the signature."""
    if not any(signature.subgraph == 0 for signature in model.signatures.values()):
        return {}
    outputs = {state_name(value): position for position, value in enumerate(model.outputs)}
    return {
        i: outputs[state_name(value)] for i, value in enumerate(model.inputs) if state_name(value) in outputs
    }


def state_name(value: Value) -> tuple[object, ...]:
    """What the input and the output of one tensor of state have in common."""
    name = value.name.lower()
    if _STATE.search(name):
        name = " ".join(re.findall("[a-z]+|[0-9]+", _DIRECTIONS.sub("", name)))
    return name, value.shape, value.dtype
