"""Which of our functions stands in for which of PyTorch's, and at which stage of the export.

Each is written in PyTorch, and may return `NotImplemented` to leave a call to PyTorch.
"""

from __future__ import annotations

import re
import sys
import sysconfig
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from types import ModuleType
from typing import Any

import torch

from onnxport_pytorch.libraries import patched
from onnxport_pytorch.operators import matrices, normalisation, pooling, quantisation, resizing, sizes, spectra
from onnxport_pytorch.tracing.faults import is_users
from onnxport_pytorch.tracing.internals import FUNCTION_HOLDERS, decomposing

aten = torch.ops.aten
_INSTALLED = re.compile(rf"-packages|^{re.escape(sysconfig.get_path('stdlib'))}")
Table = dict[Any, Callable[..., Any]]

_REPLACEMENTS: Table = {
    aten.istft.default: spectra.istft,
    aten.hamming_window.default: spectra.hamming_window,
    aten.hann_window.default: spectra.hann_window,
    aten.adaptive_avg_pool1d.default: partial(pooling.average, 1),
    aten.adaptive_max_pool1d.default: partial(pooling.maximum, 1),
    aten.adaptive_max_pool2d.default: partial(pooling.maximum, 2),
    aten.adaptive_max_pool3d.default: partial(pooling.maximum, 3),
    aten.scaled_dot_product_attention.default: sizes.attention,
    aten.fake_quantize_per_tensor_affine.default: quantisation.per_tensor,
    aten.fake_quantize_per_channel_affine.default: quantisation.per_channel,
}
"""`torch.export` would fail on these or fix their sizes, so their Python functions are replaced while it runs."""

_MATRICES: Table = {
    aten.linalg_inv.default: partial(matrices.without_info, matrices.inverse),
    aten.linalg_inv_ex.default: matrices.inverse,
    aten.linalg_solve.default: partial(matrices.without_info, matrices.solve),
    aten.linalg_solve_ex.default: matrices.solve,
}
_DECOMPOSITIONS: Table = {
    aten.stft.default: spectra.stft,
    aten.angle.default: spectra.angle,
    aten.istft.default: spectra.istft,
    aten._adaptive_avg_pool2d.default: partial(pooling.average, 2),
    aten._adaptive_avg_pool3d.default: partial(pooling.average, 3),
    aten.adaptive_max_pool2d.default: partial(pooling.maximum, 2),
    aten.adaptive_max_pool3d.default: partial(pooling.maximum, 3),
    aten.diagonal_scatter.default: matrices.with_diagonal,
    aten.group_norm.default: normalisation.group_norm,
    aten.instance_norm.default: normalisation.instance_norm,
    **_MATRICES,
}
"""These are applied to the captured program, so they also reach the calls that PyTorch's own functions make."""

LIMITS = dict.fromkeys(_MATRICES, matrices.LIMIT)
"""Why a call of one of these operators can be left without a conversion."""


@contextmanager
def own_operators(model: torch.nn.Module, translated: Collection[object] = ()) -> Iterator[None]:
    """For the time of an export. The `translated` operators are left to the user's own converters."""
    users = _users_modules(model)
    with ExitStack() as undo:
        undo.enter_context(quantisation.settled(model))
        undo.enter_context(decomposing({op: ours for op, ours in _DECOMPOSITIONS.items() if op not in translated}))
        named = {op.overloadpacket.__name__: ours for op, ours in _REPLACEMENTS.items() if op not in translated}
        for name, ours in {**named, "interpolate": resizing.interpolate}.items():
            theirs = next(vars(holder)[name] for holder in FUNCTION_HOLDERS if name in vars(holder))
            for holder in (*FUNCTION_HOLDERS, *users):  # a file may have imported the function by name
                for alias in [alias for alias, item in vars(holder).items() if item is theirs]:
                    undo.enter_context(patched(holder, alias, _or_else(ours, theirs)))
        for module in users:
            if "len" not in vars(module):
                undo.enter_context(patched(module, "len", sizes.length))
        yield


def _users_modules(model: torch.nn.Module) -> list[ModuleType]:
    """Those of the project, and those of installed libraries that define a part of the model."""
    own = {type(part).__module__ for part in model.modules()}
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    chosen = (name for name, file in files.items() if isinstance(file, str) and is_users(file))
    return [sys.modules[name] for name in chosen if name in own or not _INSTALLED.search(str(files[name]))]


def _or_else(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(theirs)
    def function(*arguments: Any, **options: Any) -> Any:
        result = ours(*arguments, **options)
        return theirs(*arguments, **options) if result is NotImplemented else result

    return function
