"""Reading, checking, building and writing TFLite models, in Python alone."""

from .builder import GraphBuilder
from .graph import Graph, Op, Quantization, Value
from .model import Model

__all__ = ["Graph", "GraphBuilder", "Model", "Op", "Quantization", "Value"]
