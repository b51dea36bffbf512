"""Joins products that read the same rows, such as a layer's queries, keys and values, into one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from .. import nodes
from ..nodes import Expr, NodeKind, in_order
from .blocking import FEWEST_ROWS, Product
from .products import is_large


def join_siblings(outputs: Sequence[Expr]) -> None:
    """Their readers get a part of the wider result each."""
    ordered = in_order(outputs)
    readers: defaultdict[Expr, list[Expr]] = defaultdict(list)
    families: defaultdict[object, list[Expr]] = defaultdict(list)
    for node in ordered:
        for source in node.inputs:
            readers[source].append(node)
        is_dense = node.section == "CONV_2D" and node.shape[1] == 1 and node.shape[3] % 4 == 0
        if is_dense and node not in outputs:
            families[node.inputs, node.shape[:3], repr(node.params)].append(node)
    parts: dict[Expr, Expr] = {}
    for family in families.values():
        if len(family) > 1 and _pays(family):
            joined = _side_by_side(family)
            ordered.append(joined)
            while (following := _followers(family, readers)) and not any(f in outputs for f in following):
                operands = (
                    [_side_by_side([f.inputs[1] for f in following])] if following[0].inputs[1:] else []
                )
                joined, family = (
                    replace(following[0], shape=joined.shape, inputs=(joined, *operands)),
                    following,
                )
            starts = np.cumsum([0, *(node.shape[3] for node in family)]).tolist()
            parts |= {
                n: nodes.crop_axis(joined, 3, at, n.shape[3]) for n, at in zip(family, starts, strict=False)
            }
    for node in ordered:
        node.inputs = tuple(parts.get(source, source) for source in node.inputs)


def _pays(family: Sequence[Expr]) -> bool:
    """A large product fills the device better, and one of few rows waits for its weights only once."""
    joined = replace(Product.of(family[0]), slices=sum(node.slices for node in family))
    return is_large(joined) or joined.rows < FEWEST_ROWS


def _side_by_side(family: Sequence[Expr]) -> Expr:
    """Of convolutions or of constants, whose data both have the channels last."""
    data = np.concatenate([node.data for node in family if node.data is not None], 3)
    return replace(family[0], shape=(*family[0].shape[:3], data.shape[3]), data=data)


def _followers(family: Sequence[Expr], readers: Mapping[Expr, list[Expr]]) -> list[Expr]:
    """The same op behind each, such as adding a bias, if that is all that reads them."""
    if any(len(readers[node]) != 1 for node in family):
        return []
    following = [readers[node][0] for node in family]
    kinds = {(each.section, repr(each.params), len(each.inputs)) for each in following}
    for node, each in zip(family, following, strict=True):
        if each.kind is not NodeKind.ELEMENTWISE or each.inputs[0] is not node or len(each.inputs) > 2:
            return []
        for other in each.inputs[1:]:
            if (
                other.kind is not NodeKind.CONSTANT
                or other.data is None
                or other.shape != (1, 1, 1, node.shape[3])
            ):
                return []
    return following if len(kinds) == 1 else []
