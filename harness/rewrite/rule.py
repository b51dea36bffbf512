"""What a rule is: the ops that it is for, when it holds, and what it writes in their place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from ...lowlevel.errors import UnsupportedError
from ...lowlevel.model import Value, ops
from ...lowlevel.model.edit import Node
from .patch import Patch, is_quantized
from .scope import Scope

# Takes a patch and the op's operands. A result may come in any shape that has the right elements.
Write: TypeAlias = Callable[..., Value | Sequence[Value]]
AT_RANK_4 = "at-rank-4"  # the family of rules that keep the op, and give it the rank that GPU kernels have


class Types(Enum):
    """What an op's data and results must be for a rule to apply."""

    FLOAT = auto()
    ALIKE = auto()  # of one type and on the same steps, so that elements can move between them
    ANY = auto()


@dataclass(frozen=True)
class Rewrite:
    """A change, as a report names it. One with a `condition` is equal only where that holds."""

    name: str
    summary: str
    condition: str | None = None


@dataclass(frozen=True)
class RewriteRule:
    rewrite: Rewrite
    write: Write
    ops: frozenset[str]  # none stands for any
    types: Types
    opens: bool  # it only brings out ops that were there, which count as the model's own from then on

    def apply(self, node: Node, scope: Scope) -> list[Node] | None:
        """The ops that can take the node's place, or None if the rule doesn't apply to it."""
        if (self.ops and node.name not in self.ops) or not _has_types(node, self.types):
            return None
        if self.ops and any(0 in value.shape for value in node.values):
            return None
        patch = Patch(node, scope)
        try:
            written = self.write(patch, *node.inputs)
            results = [written] if isinstance(written, Value) else written
            patch.outputs = [
                patch.reshape(new, old.shape) for new, old in zip(results, node.outputs, strict=True)
            ]
        except UnsupportedError:
            return None
        return patch.in_place_of(node)


def rewrites(
    *names: str, types: Types = Types.FLOAT, condition: str | None = None, opens: bool = False, name: str = ""
) -> Callable[[Write], RewriteRule]:
    """Makes a rule of a function. Reports show its name or its family's, and its docstring's first line."""

    def decorate(write: Write) -> RewriteRule:
        summary = (write.__doc__ or "").partition("\n")[0]
        rewrite = Rewrite(name or write.__name__.replace("_", "-"), summary, condition)
        return RewriteRule(rewrite, write, frozenset(names), types, opens)

    return decorate


def named(traits: ops.Trait) -> list[str]:
    """The builtin ops with any of these traits."""
    return [name for name, each in ops.DEFINITIONS.items() if each.traits & traits and not each.custom]


def _has_types(node: Node, types: Types) -> bool:
    if types is Types.ANY:
        return True
    site = node.site
    tensors = [*(site.values[index] for index in site.having(ops.Role.DATA)), *node.outputs]
    if types is Types.FLOAT:
        return all(value.dtype == "float32" for value in tensors)
    forms = {(value.dtype, value.quantization if is_quantized(value) else None) for value in tensors}
    return len(forms) == 1 and all(grid is None or len(grid.scale) == 1 for _, grid in forms)
