"""Mixtures of experts, in a form that an exporter can follow.

Transformers' own forms either choose the experts in Python, or copy an expert's weights for each token. Here the tokens
are sorted by expert and split, so each matrix is read once and an idle expert costs nothing.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor


def make_exportable(model: torch.nn.Module) -> None:
    """Outside an export the layers run as before, so that Transformers' own code remains the reference."""
    for part in model.modules():
        if hasattr(part, "has_gate") and hasattr(part, "is_transposed"):  # the marks of its interface for experts
            part.forward = partial(_forward, part, part.forward)


def _forward(experts: Any, own: Callable[..., Tensor], *arguments: Tensor, **keywords: Tensor) -> Tensor:
    if torch.jit.is_tracing() or torch.compiler.is_exporting():
        return _grouped(experts, *inspect.signature(own).bind(*arguments, **keywords).args)
    return own(*arguments, **keywords)


def _grouped(experts: Any, tokens: Tensor, choices: Tensor, shares: Tensor) -> Tensor:
    """`choices` and `shares` have a row for each token."""
    (chosen, order), number = choices.reshape(-1).sort(), experts.num_experts
    counts = (chosen[:, None] == torch.arange(number)).sum(0)

    def project(rows: Tensor, name: str) -> Tensor:
        weights = getattr(experts, name)
        parts = _Split.apply(rows, counts, number) if torch.jit.is_tracing() else rows.split(counts.tolist())
        matrices = (weights[n] if experts.is_transposed else weights[n].t() for n in range(len(parts)))
        rows = torch.cat([part @ matrix for part, matrix in zip(parts, matrices, strict=True)])
        return rows + getattr(experts, f"{name}_bias")[chosen] if experts.has_bias else rows

    rows = tokens[torch.div(order, choices.shape[1], rounding_mode="trunc")]
    rows = project(rows, "gate_up_proj" if experts.has_gate else "up_proj")
    rows = experts._apply_gate(rows) if experts.has_gate else experts.act_fn(rows)
    rows = project(rows, "down_proj")
    if getattr(experts, "has_post_expert_norm", False):
        rows = experts._apply_post_expert_norm(rows, chosen)
    rows = rows[order.sort()[1]].reshape(-1, choices.shape[1], rows.shape[1])
    return (rows * shares[..., None]).sum(1).to(tokens.dtype)


class _Split(torch.autograd.Function):
    """The tracer would freeze the sizes of the parts."""

    @staticmethod
    def forward(_context: object, rows: Tensor, counts: Tensor, _number: int) -> tuple[Tensor, ...]:
        trace, set_trace = torch._C._get_tracing_state(), vars(torch._C)["_set_tracing_state"]
        set_trace(None)
        try:
            return tuple(part.clone() for part in rows.split(counts.tolist()))
        finally:
            set_trace(trace)

    @staticmethod
    def symbolic(g: Any, rows: Any, counts: Any, number: int) -> Any:
        parts = g.op("Split", rows, counts, axis_i=0, outputs=number)
        for part in parts:
            part.setType(rows.type().with_sizes([None, None]))
        return parts
