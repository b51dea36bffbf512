"""Access to the TFLite schema's generated object API."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from functools import cache
from typing import Any

from ..errors import UnavailableError


@cache
def schema() -> Any:
    """The generated module, loaded by its path.

    Importing its package would load libLiteRt.so into the global symbol scope, where it could take
    over calls inside the library under test.
    """
    package = importlib.util.find_spec("ai_edge_litert")
    for folder in (package and package.submodule_search_locations) or ():
        path = os.path.join(folder, "schema_py_generated.py")
        spec = importlib.util.spec_from_file_location(f"{__name__}_generated", path)
        if spec and spec.loader and os.path.exists(path):
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    raise UnavailableError("the TFLite schema is missing: pip install ai-edge-litert")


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
OTHER_MODEL_FIELDS = ("externalBufferGroups", "externalBuffers")
OTHER_SUBGRAPH_FIELDS = ("debugMetadataIndex",)
OTHER_TENSOR_FIELDS = ("variantTensors", "externalBuffer")
OTHER_QUANTIZATION_FIELDS = ("min", "max", "detailsType", "details")
OTHER_OPERATOR_FIELDS = ("mutatingVariableInputs", "customOptionsFormat", "debugMetadataIndex")

# Options that a graph holds by name, and the enum of each.
NAMED_OPTIONS = {"padding": "Padding", "fused_activation_function": "ActivationFunctionType"}


INT32 = 2  # TensorType


def type_name(number: int, otherwise: str) -> str:
    """The type that an option names. Zero is also what an option that was never set holds."""
    return enum_names("TensorType").get(number, otherwise).lower() if number else otherwise
