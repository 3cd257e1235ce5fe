"""Tracing a recurrent layer for one token, with marks from which `scanning` makes a loop over any number of them.

For a whole text such a layer loops in Python, or solves chunks with operators that ONNX lacks. Its code for one token
is plain, so that is what is traced. The projections before and after the recurrence stay outside the loop.
"""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Module

from onnxport.plugin import UnsupportedError
from onnxport_pytorch.hub.scanning import DOMAIN, Role
from onnxport_pytorch.hub.states import State
from onnxport_pytorch.libraries import patched


@contextmanager
def finding_mixers(model: Module, cache: Any) -> Iterator[dict[int, Module]]:
    """Notes, for each layer, the module that updates its recurrent state while the block runs."""
    mixers: dict[int, Module] = {}
    update, parts = getattr(cache, "update_recurrent_state", None), set(map(id, model.modules()))

    def noting(states: object, layer_idx: int, *arguments: object, **keywords: object) -> object:
        owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(inspect.currentframe()))
        mixers[layer_idx] = next(owner for owner in owners if owner is not None and id(owner) in parts)
        assert update
        return update(states, layer_idx, *arguments, **keywords)

    with patched(cache, "update_recurrent_state", noting):
        yield mixers


@contextmanager
def token_by_token(mixers: Mapping[int, Module], cache: Any, states: Sequence[State]) -> Iterator[None]:
    """Within the block the mixers have the right shapes, but the right values only for the first token."""
    if mixers and torch.compiler.is_exporting():
        raise UnsupportedError("export_failed", "only TorchScript's tracer can follow a recurrent layer.")
    with ExitStack() as undo:
        for layer, mixer in mixers.items():
            loop = _Loop(layer, mixer, mixer.forward, cache, [state for state in states if state.layer == layer])
            undo.enter_context(patched(mixer, "forward", loop))
        yield


class _StateReached(Exception):
    pass


class _Loop:
    def __init__(self, layer: int, mixer: Module, forward: Callable[..., Any], cache: Any, states: list[State]) -> None:
        self._layer, self._forward, self._cache, self._states = layer, forward, cache, states
        self._linears: list[Module] = [part for part in mixer.modules() if isinstance(part, Linear)]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        text = next(item for item in (*arguments, *keywords.values()) if isinstance(item, Tensor))

        def for_one_token(item: Any) -> Any:
            is_by_token = isinstance(item, Tensor) and item.dim() > 1 and item.shape[:2] == text.shape[:2]
            return self._token_of(item) if is_by_token else item

        early = {part: self._token_of(result) for part, result in self._projections(arguments, keywords).items()}
        self._mark_states("state")
        calls: list[tuple[Module, Tensor, Tensor]] = []
        with ExitStack() as undo:
            for part in self._linears:
                undo.enter_context(
                    part.register_forward_hook(lambda part, given, out: calls.append((part, *given, out)))
                )
            for part, projected in early.items():
                undo.enter_context(patched(part, "forward", partial(lambda projected, _: projected, projected)))
            result = self._forward(*map(for_one_token, arguments), **{k: for_one_token(v) for k, v in keywords.items()})
        self._mark_states("next_state")
        token = result[0] if isinstance(result, tuple) else result
        last, token = next(((part, given) for part, given, out in calls if out is token), (torch.nn.Identity(), token))
        tokens = self._mark("tokens", token[None].expand(text.shape[1], -1, -1, -1), token)
        whole = last(tokens[:, :, 0].transpose(0, 1))
        return (whole, *result[1:]) if isinstance(result, tuple) else whole

    def _projections(self, arguments: Any, keywords: Any) -> dict[Module, Tensor]:
        """The results for the whole text of the dense layers that run before the layer's state is first used."""
        found: dict[Module, Tensor] = {}

        def stop(*_: object, **__: object) -> None:
            raise _StateReached

        with ExitStack() as undo, suppress(_StateReached):
            for part in self._linears:
                undo.enter_context(part.register_forward_hook(lambda part, _, out: found.update({part: out})))
            has_conv = any(state.kind == "conv" for state in self._states)
            for method in ("get_conv_state", "update_conv_state") if has_conv else ("get_recurrent_state",):
                undo.enter_context(patched(self._cache, method, stop))
            self._forward(*arguments, **keywords)
        return found

    def _token_of(self, tensor: Tensor) -> Tensor:
        steps = tensor.transpose(0, 1).unsqueeze(2)
        return self._mark("token", steps[0], steps)

    def _mark_states(self, role: Role) -> None:
        for position, state in enumerate(self._states):
            held = state.held_in(self._cache)
            held[state.index] = self._mark(role, held[state.index], held[state.index], position)

    def _mark(self, role: Role, like: Tensor, source: Tensor, position: int = 0) -> Tensor:
        marked: Tensor = _Mark.apply(like, source, role, self._layer, position)
        return marked


class _Mark(torch.autograd.Function):
    """A place where `source` enters or leaves a loop. Until the loop is made, the result is `like`."""

    @staticmethod
    def forward(_context: object, like: Tensor, *_: object) -> Tensor:
        return like.clone()

    @staticmethod
    def symbolic(g: Any, like: Any, source: Any, role: str, loop: int, position: int) -> Any:
        return g.op(f"{DOMAIN}::{role}", source, loop_i=loop, position_i=position).setType(like.type())
