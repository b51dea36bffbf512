"""Language models with prefill and decode signatures, and what LiteRT-LM feeds each of their steps."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...lowlevel.model import Model, Value
from ...lowlevel.model.graph import Array
from ..reference.numbers import to_stored
from .generate import Recipe, generate_one
from .state import fed_back, state_name
from .uses import Uses

PREFILL, DECODE = "prefill", "decode"  # how the signatures' keys begin
USUAL_TOKENS = 8

_TOKENS, _POSITIONS, _SPAN, _LOGITS = (
    ("tokens", "token_ids"),
    ("input_pos", "positions"),
    "param_tensor",
    "logits",
)
_MASKS = ("mask", "attn_mask", "local_mask", "attn_mask_local", "local_attn_mask")
_MASKED = -1e4  # fp16 holds it, even where a model adds two masks


@dataclass(frozen=True)
class Phase:
    """One signature of a decoder. A cache is a mapping from the `state_name` of each of its tensors."""

    key: str
    model: Model

    @cached_property
    def caches(self) -> dict[object, tuple[int, int]]:
        """The position of each among the inputs, and among the outputs."""
        pairs = fed_back(self.model).items()
        return {state_name(self.model.inputs[entry]): (entry, out) for entry, out in pairs}

    @cached_property
    def logits(self) -> int | None:
        return _position(self.model.outputs, [_LOGITS])

    @cached_property
    def tokens(self) -> int | None:
        """None where another model turns the tokens into embeddings."""
        return _position(self.model.inputs, _TOKENS)

    @cached_property
    def positions(self) -> int | None:
        return _position(self.model.inputs, _POSITIONS)

    @property
    def length(self) -> int:
        """The tokens that one run takes, or 0 if it has no place for their positions."""
        return 0 if self.positions is None else (1, *self.model.inputs[self.positions].shape)[-1]

    @property
    def is_usable(self) -> bool:
        return bool(self.caches and self.length) and not self.model.carries_state

    def extent(self, position: int | None) -> int | None:
        """How many entries an input of indices has to choose from."""
        extents = None if position is None else Uses(self.model, position).extents()
        return None if extents is None else int(np.min(extents))

    def empty_cache(self) -> dict[object, Array]:
        values = {name: self.model.inputs[entry] for name, (entry, _) in self.caches.items()}
        return {name: np.broadcast_to(to_stored(v, np.zeros(())), v.shape) for name, v in values.items()}

    def cache_in(self, outputs: Sequence[Array]) -> dict[object, Array]:
        return {name: outputs[out] for name, (_, out) in self.caches.items()}

    def inputs(self, start: int, tokens: Array, cache: Mapping[object, Array], seed: int) -> list[Array]:
        """For `tokens`, [batch, count], from the position `start`. Zeros pad a run that has room for more."""
        count, places = tokens.shape[-1], np.arange(self.length)
        held = {entry: cache[name] for name, (entry, _) in self.caches.items()}

        def make(position: int, value: Value) -> Array:
            if position == self.tokens:
                return np.resize(np.pad(tokens, ((0, 0), (0, self.length - count))), value.shape)
            if position == self.positions:
                return np.where(places < count, start + places, 0)
            if value.name == _SPAN and value.size >= 3:
                return np.pad([start, start + count, start + count], (0, value.size - 3)).reshape(value.shape)
            if value.name in _MASKS and value.shape[-2:-1] == (self.length,):
                seen = (np.arange(value.shape[-1]) <= start + places[:, None]) & (places[:, None] < count)
                return seen if value.dtype == "bool" else to_stored(value, np.where(seen, 0.0, _MASKED))
            return generate_one(self.model, position, Recipe(seed, 0, step=start))

        return [
            held[i] if i in held else np.broadcast_to(make(i, value), value.shape).astype(value.dtype)
            for i, value in enumerate(self.model.inputs)
        ]


@dataclass(frozen=True)
class Decoder:
    """`source` holds both signatures. `given` is the user's prompt, if there is one."""

    source: Model
    prefill: Phase
    decode: Phase
    given: Array | None = None

    @cached_property
    def vocabulary(self) -> int:
        assert self.decode.logits is not None
        scores = self.decode.model.outputs[self.decode.logits].shape[-1]
        return min(scores, self.decode.extent(self.decode.tokens) or scores)

    @cached_property
    def capacity(self) -> int | None:
        """The tokens that the cache has room for."""
        widths = [v.shape[-1] for v in self.decode.model.inputs if v.name in _MASKS and v.shape]
        return max(widths) if widths else self.decode.extent(self.decode.positions)

    def steps(self, asked: int | None) -> int:
        """How many tokens to decode. The prompt keeps half of the cache, or as much as it needs."""
        wanted, room = asked or USUAL_TOKENS, self.capacity
        return wanted if room is None else max(min(wanted, room - min(self.prefill.length, room // 2)), 1)

    def prompt(self, steps: int, seed: int) -> Array:
        """[batch, count]. Its last token is for the first decode step."""
        assert self.decode.logits is not None
        count = self.prefill.length
        if self.capacity is not None:
            count = max(min(count, self.capacity - steps), 1)
        if self.given is not None and self.prefill.length > 1:
            return np.asarray(self.given.reshape(-1, self.prefill.length)[:, : count + 1], np.int64)
        scores = self.decode.model.outputs[self.decode.logits]
        rng = np.random.default_rng(seed % 2**64)
        return rng.integers(self.vocabulary, size=(scores.size // scores.shape[-1], count + 1))


def find_decoders(source: Model, signatures: Mapping[str, Model]) -> list[Decoder]:
    """Each decode signature, with the shortest prefill signature that fills the same cache."""
    phases = [Phase(key, model) for key, model in signatures.items() if key.startswith((PREFILL, DECODE))]
    phases = sorted((phase for phase in phases if phase.is_usable), key=lambda phase: phase.length)
    found = []
    for decode in phases:
        if decode.key.startswith(DECODE) and decode.length == 1 and decode.logits is not None:
            fitting = [
                p for p in phases if p.key.startswith(PREFILL) and p.caches.keys() == decode.caches.keys()
            ]
            found += [Decoder(source, prefill, decode) for prefill in fitting[:1]]
    return found


def _position(values: Sequence[Value], names: Collection[str]) -> int | None:
    return next((i for i, value in enumerate(values) if value.name in names and value.size), None)
