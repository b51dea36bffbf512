"""Access to the TFLite schema's generated object API."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

from ...bindings.wheels import generated_schema


def schema() -> Any:
    return generated_schema("ai_edge_litert", "schema_py_generated.py")


@cache
def enum_names(enum: str) -> dict[int, str]:
    return {value: name for name, value in enum_values(enum).items()}


@cache
def enum_values(enum: str) -> dict[str, int]:
    return {name: value for name, value in vars(getattr(schema(), enum)).items() if isinstance(value, int)}


@cache
def snake_case(attribute: str) -> str:
    """The object API's `strideW` as schema.fbs spells it: `stride_w`."""
    return re.sub("([A-Z])", r"_\1", attribute).lower()


# The fields that mean nothing to liteprobe. Each `other_fields` keeps those that differ from their default.
OTHER_FIELDS = {
    "ModelT": ("externalBufferGroups", "externalBuffers"),
    "SubGraphT": ("debugMetadataIndex",),
    "TensorT": ("variantTensors", "externalBuffer"),
    "QuantizationParametersT": ("min", "max", "detailsType", "details"),
    "OperatorT": ("mutatingVariableInputs", "customOptionsFormat", "debugMetadataIndex"),
}

# Options that a graph holds by name, and the enum of each.
NAMED_OPTIONS = {"padding": "Padding", "fused_activation_function": "ActivationFunctionType"}


INT32 = 2  # TensorType


def type_name(number: int, otherwise: str) -> str:
    """The type that an option names. Zero is also what an option that was never set holds."""
    return enum_names("TensorType").get(number, otherwise).lower() if number else otherwise
