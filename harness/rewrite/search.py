"""Finds, for each op of one graph that is in trouble, a form whose ops are all out of it."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations

from ...lowlevel.model import Graph, GraphEditor, Op
from ...lowlevel.model.edit import Node
from .rule import RewriteRule
from .rules import RULES, TO_THE_CPU
from .rules.general import fold_constants
from .scope import Scope, only_computes
from .shapes import Shapes
from .tidy import tidy
from .troubles import Knowledge, Step, Trail, Trouble, place_of

_DEEPEST = 9  # rules, one within another
_MOST_PASSES = 24
# These mostly vanish once their neighbours have been rewritten too, so they wait for a later pass.
_TURNS = {"RESHAPE": 1, "CAST": 2, "QUANTIZE": 2, "DEQUANTIZE": 2}


class Search:
    """`edit` holds the graph, `trails` how each new op came about, and `steps` all that was done."""

    def __init__(self, graph: Graph, graphs: list[Graph], knowledge: Knowledge) -> None:
        self.edit, self._knowledge = GraphEditor(graph), knowledge
        self.scope = Scope(self.edit, graphs)
        self.trails: dict[Op, Trail] = {}
        self.steps: list[Step] = []
        self._hopeless: set[object] = set()
        self.shapes = Shapes(self.edit)

    def fork(self, graphs: list[Graph]) -> Search:
        """One that starts from here, and leaves this one as it is."""
        other = copy.copy(self)
        other.edit, other.scope = self.edit.fork(), copy.copy(self.scope)
        other.trails, other.steps, other.scope.graphs = dict(self.trails), list(self.steps), graphs
        other.scope.look_at(other.edit)
        return other

    def run(self) -> None:
        # Folding comes first, since the rules for the other ops depend on which operands are constant.
        fixed = [node for node in self.working_nodes() if self.scope.reads_only_constants(node)]
        if troubled := [node for node in fixed if self.troubles(node)]:
            self.apply(fold_constants, troubled, self.troubles(troubled[0])[0])
        turn = 0
        for _ in range(_MOST_PASSES):
            if self._pass(turn):
                self.tidy()
                turn = 0
            elif (turn := turn + 1) > max(_TURNS.values()):
                break

    def troubles(self, node: Node, trail: Trail | None = None) -> list[Trouble]:
        if node.op in self.scope.on_cpu:
            return []
        trail = self.trails.get(node.op, ()) if trail is None else trail
        return self._knowledge.troubles(self.scope.likeness(node), place_of(node, trail))

    def working_nodes(self) -> list[Node]:
        """An op that unpacks a constant goes with the op that reads it."""
        return [node for node in self.edit.nodes if not self._unpacks(node)]

    def record(self, step: Step, nodes: Collection[Node]) -> None:
        """Takes note of a change that spans several ops, and of the ops that it has made."""
        self.steps.append(step)
        for node in nodes:
            self.trails[node.op] = (*self.trails.get(node.op, ()), step)

    def apply(self, rule: RewriteRule, nodes: Sequence[Node], trouble: Trouble) -> bool:
        """Uses one rule on those of these ops that it fits, whatever the backends say of the new ones."""
        forms = {}
        for node in filter(self.shapes.allow, nodes):
            for _, form in self._rewritten(
                node, self.trails.get(node.op, ()), [rule], trouble, any_change=True
            ):
                forms[node] = form
                self.steps.append(self.trails[form[0].op][-1])
        if forms:
            self.edit.nodes = [each for node in self.edit.nodes for each in forms.get(node, [node])]
            self.tidy()
        return bool(forms)

    def tidy(self) -> None:
        self.scope.look_at(self.edit)
        tidy(self.edit, self.scope, self.trails)
        self.shapes = Shapes(self.edit)

    def _unpacks(self, node: Node) -> bool:
        return (
            bool(node.outputs and self.scope.unpackers(node.outputs[0]))
            and node.outputs[0] not in self.scope.returned
        )

    def _pass(self, turn: int) -> bool:
        """From the last op to the first, so that one that is no longer read is never worked on."""
        needed, done, changed = set(self.edit.outputs), list[Node](), False
        for node in reversed(self.edit.nodes):
            if (
                only_computes(node)
                and needed.isdisjoint(node.outputs)
                and (changed or node.op in self.trails)
            ):
                continue
            form = [node]
            if _TURNS.get(node.name, 0) == turn and not self._unpacks(node) and self.shapes.allow(node):
                form = self._settled(node)
            changed |= form != [node]
            needed.update(value for each in form for value in each.operands)
            done += reversed(form)
        self.edit.nodes = done[::-1]
        return changed

    def _settled(self, node: Node) -> list[Node]:
        """Right comes before whole, and a backend that takes the op keeps it if any form allows."""
        trail = self.trails.get(node.op, ())
        troubles, backends = self.troubles(node), self._knowledge.backends
        if not troubles:
            return [node]
        harmful = [trouble for trouble in troubles if not trouble.is_harmless]
        losers = [b for b in backends if harmful or any(trouble.backend == b for trouble in troubles)]
        subsets = (combinations(losers, count) for count in range(min(len(losers) + 1, len(backends))))
        forms = (
            self._form(node, trail, frozenset(excused), len(trail)) for sets in subsets for excused in sets
        )
        form = next(filter(None, forms), None)
        if form is None and harmful:
            form = next((nodes for _, nodes in self._rewritten(node, trail, TO_THE_CPU, harmful[0])), None)
        self.steps += dict.fromkeys(
            step for each in form or () for step in self.trails.get(each.op, ())[len(trail) :]
        )
        return form or [node]

    def _form(self, node: Node, trail: Trail, excused: frozenset[str], start: int) -> list[Node] | None:
        """None if there is none. The `excused` backends may leave ops to the CPU."""
        troubles = [t for t in self.troubles(node, trail) if not (t.is_harmless and t.backend in excused)]
        if not troubles or self._unpacks(node):
            return [node]
        likeness = self.scope.likeness(node)
        is_blamed = place_of(node, trail) in self._knowledge.inside
        sources = tuple(source and source.name for source in map(self.scope.producers.get, node.operands))
        if (likeness, sources, excused) in self._hopeless or (is_blamed and self._knowledge.is_out_of_checks):
            return None
        if len(trail) - start >= _DEEPEST or (
            any(step.likeness == likeness for step in trail) and not is_blamed
        ):
            return None
        cures = [rule for rule in RULES if any(trouble.cure == rule.rewrite.name for trouble in troubles)]
        worst = min(troubles, key=lambda trouble: trouble.is_harmless)
        for rule, nodes in self._rewritten(node, trail, [*cures, *RULES], worst):
            if form := nodes if rule.opens else self._forms_of(nodes, node, excused, start):
                return self._without_detour(node, trail, form, excused, start) or form
        self.scope.note([node])
        if len(trail) == start and not is_blamed:
            self._hopeless.add((likeness, sources, excused))
        return None

    def _forms_of(
        self, nodes: list[Node], parent: Node, excused: frozenset[str], start: int
    ) -> list[Node] | None:
        form: list[Node] = []
        for each in nodes:
            waits = each.name in _TURNS and each.name != parent.name
            if (found := [each] if waits else self._form(each, self.trails[each.op], excused, start)) is None:
                return None
            form += found
        return form

    def _without_detour(
        self, node: Node, trail: Trail, form: list[Node], excused: frozenset[str], start: int
    ) -> list[Node] | None:
        """If the op still needed another rule after the first, that one may do alone."""
        later = (step for each in form for step in self.trails[each.op][len(trail) + 1 :][:1])
        if (step := next((step for step in later if step.op == node.name), None)) is None:
            return None
        for _, nodes in self._rewritten(
            node,
            trail,
            [rule for rule in RULES if rule.rewrite is step.rewrite],
            self.trails[form[0].op][len(trail)].trouble,
        ):
            same = [each for each in nodes if each.name == node.name]
            if not any(map(self.troubles, same)) and (direct := self._forms_of(nodes, node, excused, start)):
                return direct
        self.scope.note(form)
        return None

    def _rewritten(
        self,
        node: Node,
        trail: Trail,
        rules: Sequence[RewriteRule],
        trouble: Trouble,
        any_change: bool = False,
    ) -> Iterator[tuple[RewriteRule, list[Node]]]:
        likeness, used = self.scope.likeness(node), {(step.rewrite, step.op) for step in trail[-3:]}
        place = place_of(node, trail)
        for rule in dict.fromkeys(rules):
            is_banned = not self._knowledge.banned.isdisjoint(
                [(likeness, rule.rewrite), (place, rule.rewrite)]
            )
            if (
                is_banned
                or (rule.rewrite, node.name) in used
                or (nodes := rule.apply(node, self.scope)) is None
            ):
                continue
            self.scope.note(nodes)
            is_same = len(nodes) == 1 and self.scope.likeness(nodes[0]) == likeness
            if (any_change or not is_same) and self.shapes.allow_form(node, nodes):
                step = Step(rule.rewrite, trouble, node.origins, node.name, likeness, place)
                nodes = self.shapes.carried_over(node, nodes)
                self.trails.update((each.op, (*trail, step)) for each in nodes)
                yield rule, nodes
            self.scope.note([node])
