"""Decides whether bytes are a whole TFLite flatbuffer, before any native code reads them."""

from __future__ import annotations

import mmap
import struct
from typing import TypeAlias

from ...errors import ModelError

FileBytes: TypeAlias = bytes | mmap.mmap | memoryview

# The fields that hold offsets, by vtable slot. A string names a table, a list is a vector of tables,
# and a number is the element size of a vector (1 for text). A union's table is checked as "Table".
_Field = str | int | list[str]
_TABLES: dict[str, dict[int, _Field]] = {
    "Model": {1: ["Code"], 2: ["SubGraph"], 3: 1, 4: ["Buffer"], 5: 4, 6: ["Named"], 7: ["Signature"]},
    "Code": {1: 1},
    "SubGraph": {0: ["Tensor"], 1: 4, 2: 4, 3: ["Operator"], 4: 1},
    "Tensor": {0: 4, 3: 1, 4: "Quantization", 6: "Sparsity", 7: 4, 9: ["Table"]},
    "Quantization": {0: 4, 1: 4, 2: 4, 3: 8, 5: "Table"},
    "Sparsity": {0: 4, 1: 4, 2: ["Level"]},
    "Level": {3: "Named", 5: "Named"},
    "Operator": {1: 4, 2: 4, 4: "Table", 5: 1, 7: 1, 8: 4, 12: "Table"},
    "Buffer": {0: 1},
    "Named": {0: 1},
    "Signature": {0: ["Named"], 1: ["Named"], 2: 1},
    "Table": {},
}
_MAX_TABLES = 1_000_000  # the limit of flatbuffers' own verifier

_LOOKALIKES = (
    (b"version https://git-lfs", "a Git LFS pointer: run `git lfs pull` to fetch the model"),
    (b"<!doctype html", "an HTML page: download the raw file, not the page that shows it"),
    (b"<html", "an HTML page: download the raw file, not the page that shows it"),
    (b"<?xml", "an XML document, perhaps a server's error reply: download the model again"),
    (b"\x1f\x8b", "a gzip archive: unpack it first"),
    (b"\x89hdf", "a Keras HDF5 model: convert it to TFLite first"),
    (b"gguf", "a GGUF model, which TFLite can't run"),
    (b"litertlm", "a LiteRT-LM bundle: extract the .tflite files inside it"),
    (b"\x89png", "a PNG image: pass images with --input"),
    (b"\xff\xd8\xff", "a JPEG image: pass images with --input"),
    (b"\x93numpy", "a NumPy array: pass arrays with --input"),
    (b"{", "a JSON document"),
)


def check_identifier(head: bytes) -> None:
    """Raises `ModelError` unless a file that starts with `head` claims to be a TFLite model."""
    if head[4:8] == b"TFL3":
        return
    if not head:
        raise ModelError("the file is empty")
    raise ModelError(f"not a TFLite model; {_resemblance(head)}")


def _resemblance(head: bytes) -> str:
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for magic, description in _LOOKALIKES:
        if text.startswith(magic):
            return f"it looks like {description}"
    if b"PK\x03\x04" in head[:8]:  # .task bundles pad the zip header so that their members are aligned
        return "it looks like a zip archive such as a .task bundle: unzip it and use the .tflite files inside"
    # A ModelProto opens with ir_version (field 1, small), then a producer name, a version or the graph.
    if len(head) > 2 and head[0] == 0x08 and head[1] < 32 and head[2] in b"\x12\x1a\x22\x28\x32\x3a\x42":
        return "it looks like an ONNX model (or another protobuf): convert it to TFLite first"
    if len(head) < 8:
        return f"it has only {len(head)} bytes, so it was cut short"
    return "the TFL3 identifier is missing"


def verify(data: FileBytes) -> None:
    """Raises `ModelError` if any table, vector or string lies outside `data`."""
    check_identifier(bytes(data[:512]))
    size, visited = len(data), 0

    def read(code: str, at: int) -> int:
        need(at, struct.calcsize(code))
        return int(struct.unpack_from(code, data, at)[0])

    def need(at: int, length: int) -> None:
        if at < 0 or at + length > size:
            raise ModelError(f"the model is cut short or damaged: it points outside its {size:,} bytes")

    def visit(kind: str, table: int) -> None:
        nonlocal visited
        if (visited := visited + 1) > _MAX_TABLES:
            raise ModelError(f"the model is damaged or has more than {_MAX_TABLES:,} parts")
        vtable = table - read("<i", table)
        length = read("<H", vtable)
        need(vtable, length)
        offsets = struct.unpack_from(f"<{length // 2}H", data, vtable)[2:]
        need(table, max(offsets, default=0) + 1)
        for slot, field in _TABLES[kind].items():
            if slot >= len(offsets) or not offsets[slot]:
                continue
            target = table + offsets[slot] + read("<I", table + offsets[slot])
            if isinstance(field, str):
                visit(field, target)
                continue
            count = read("<I", target)
            need(target + 4, count * (field if isinstance(field, int) else 4))
            if isinstance(field, list):
                for at in range(target + 4, target + 4 + 4 * count, 4):
                    visit(field[0], at + read("<I", at))

    visit("Model", read("<I", 0))
