"""Small models for the sweep, the fuzzer and the tests.

ops/ holds a generator for each op, and picked/ the cases that were chosen for what they might break.
"""

from . import ops
from .draft import Draft, Wire
from .generator import GENERATORS
from .quantize import finished

__all__ = ["GENERATORS", "Draft", "Wire", "finished", "ops"]
