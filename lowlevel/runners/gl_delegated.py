"""A model on Google's GL delegate, with the checks that the delegate itself leaves out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from ...bindings import gles
from ..errors import UnsupportedError
from ..gl import GlContext
from ..gl.api import CheckedGles
from ..handle import Handle
from ..identity import identity_of
from ..model import Model, Value
from ..tensor.layout import bhwc
from ..tflite.delegates import GlDelegate
from ..tflite.interpreter import Interpreter
from ..tflite.plan import Delegation
from ..tflite.renderer import presented_as
from .base import RunnerInfo
from .spec import IDENTITY, Key, Spec, choice, flag

KEYS = {
    "precision": choice("fp32", "fp16"),
    "io": choice("host", "ssbo"),
    "objects": choice("fastest", "buffer", "texture"),
    "dynamic_batch": flag(None),
    "inline_parameters": flag(False),
    "device": Key(),
    "as": IDENTITY,
}

# Held here so that the garbage collector never ends a delegate by itself, away from its context.
_resident: set[ExitStack] = set()


class DelegatedModel(Handle):
    """Create it, and use its `interpreter`, with the context current. It can be closed from anywhere.

    `buffers` gives the SSBO for each input and output, by tensor index; without them I/O is on the host.
    """

    def __init__(self, gl: GlContext, model: Model, spec: Spec, buffers: Mapping[int, int]) -> None:
        wanted = spec["dynamic_batch"]
        batched = any(map(is_batched, model.inputs)) if wanted is None else wanted
        identity = identity_of(spec["as"]) if spec["as"] else None
        with ExitStack() as stack, _drawing_state_kept(gl.api), presented_as(identity):
            delegation = self._apply(stack, model, spec, buffers, batched)
            # The delegated part can have a batch that the model's inputs don't show.
            if (
                wanted is None
                and not batched
                and any(is_batched(model.graph.values[i]) for i in delegation.outputs)
            ):
                stack.close()
                delegation = self._apply(stack, model, spec, buffers, True)
            if buffers:
                self._check_border(model, delegation)
            self.interpreter.allocate()
            gl.native.check("building the model on the GL delegate")
            built, native = stack.pop_all(), gl.native
        _resident.add(built)
        super().__init__(built, lambda built: native.post(_end, built), (gl,))
        name = f"{gl.device.renderer}, presented as {identity}" if identity else gl.device.renderer
        notes = [identity.note] if identity else []
        self.info = RunnerInfo.delegated(name, spec["precision"], delegation, notes, gl.device.software)

    def _apply(
        self, stack: ExitStack, model: Model, spec: Spec, buffers: Mapping[int, int], batched: bool
    ) -> Delegation:
        fp16 = spec["precision"] == "fp16"
        delegate = stack.enter_context(GlDelegate(fp16, spec["objects"], batched, spec["inline_parameters"]))
        self.interpreter = stack.enter_context(Interpreter(model))
        for index, name in buffers.items():
            delegate.bind(name, index)
        if buffers:
            self.interpreter.allow_buffer_handle_output()
        return self.interpreter.apply(delegate)

    def _check_border(self, model: Model, delegation: Delegation) -> None:
        """The delegate ignores a buffer outside its part, and ops on the CPU never see one."""
        graph = model.graph
        on_cpu = [graph.ops[index] for index in delegation.cpu_ops]
        for side, indices, values, border in (
            ("input", graph.inputs, model.inputs, delegation.inputs),
            ("output", graph.outputs, model.outputs, delegation.outputs),
        ):
            for index, value in zip(indices, values, strict=True):
                users = [op.name for op in on_cpu if index in (*op.inputs, *op.outputs)]
                unused = side == "input" and index not in graph.consumers and index not in graph.outputs
                if users or not (index in border or unused):
                    why = f"{users[0]} uses it on the CPU" if users else "no delegated op touches it"
                    raise UnsupportedError(
                        f"the {side} {value.name!r} can't be bound to an SSBO: "
                        f"it is outside the delegated part, since {why} "
                        f"({delegation.delegated_ops} of {delegation.total_ops} ops are delegated); "
                        "use gl:io=host"
                    )


def is_batched(value: Value) -> bool:
    return bhwc(value.shape)[0] > 1


def check_bindable(model: Model) -> None:
    """Refuses now what the delegate would refuse only when it is invoked."""
    for value in (*model.inputs, *model.outputs):
        _, height, width, channels = bhwc(value.shape)
        if value.dtype != "float32":
            raise UnsupportedError(
                f"the GL delegate binds only float32 SSBOs, and {value.name!r} is {value.dtype}"
            )
        if is_batched(value) and not (channels == 4 or (height == width == 1 and channels % 4 == 0)):
            raise UnsupportedError(
                f"the GL delegate can't convert a bound SSBO with a batch above 1 unless it has 4 channels, "
                f"and {value.name!r} is {list(value.shape)}: use gl:io=host"
            )


def _end(built: ExitStack) -> None:
    _resident.discard(built)
    built.close()


@contextmanager
def _drawing_state_kept(gl: CheckedGles) -> Iterator[None]:
    """The delegate binds a framebuffer and a texture of its own, and sets a viewport of 4 by 4."""
    viewport = (gles.GLint * 4)()
    gl.glGetIntegerv(gles.GL_VIEWPORT, viewport)
    with ExitStack() as stack:
        raw = gles.Gles.get()  # an error that the delegate leaves behind is not one of these calls'
        stack.callback(raw.glViewport, *viewport)
        stack.callback(raw.glBindTexture, gles.GL_TEXTURE_2D, gl.integer(gles.GL_TEXTURE_BINDING_2D))
        stack.callback(
            raw.glBindFramebuffer, gles.GL_DRAW_FRAMEBUFFER, gl.integer(gles.GL_DRAW_FRAMEBUFFER_BINDING)
        )
        stack.callback(
            raw.glBindFramebuffer, gles.GL_READ_FRAMEBUFFER, gl.integer(gles.GL_READ_FRAMEBUFFER_BINDING)
        )
        yield
