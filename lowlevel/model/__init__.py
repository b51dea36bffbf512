"""Reading, checking, building, editing and writing TFLite models, in Python alone."""

from .builder import GraphBuilder
from .edit import GraphEditor
from .graph import Graph, Op, Quantization, Value
from .model import Model

__all__ = ["Graph", "GraphBuilder", "GraphEditor", "Model", "Op", "Quantization", "Value"]
