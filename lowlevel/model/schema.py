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
def generated_module(path: str, if_missing: str) -> Any:
    """A file inside an installed package, such as "package/file.py", loaded without importing the package."""
    name, _, file = path.partition("/")
    package = importlib.util.find_spec(name)
    for folder in (package and package.submodule_search_locations) or ():
        location = os.path.join(folder, file)
        spec = importlib.util.spec_from_file_location(f"{__name__}_of_{name}", location)
        if spec and spec.loader and os.path.exists(location):
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    raise UnavailableError(if_missing)


def schema() -> Any:
    """Importing its package would load libLiteRt.so globally, where it could take over TFLite's calls."""
    missing = "the TFLite schema is missing: pip install ai-edge-litert"
    return generated_module("ai_edge_litert/schema_py_generated.py", missing)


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
