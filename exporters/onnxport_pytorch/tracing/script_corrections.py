"""Mending or refusing the operators that the TorchScript exporter gets wrong on some values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import onnx_ir as ir
import torch

from onnxport.plugin import UnsupportedError
from onnxport_pytorch.libraries import patched
from onnxport_pytorch.tracing.corrections import Writer, atan2, floor_divide, remainder
from onnxport_pytorch.tracing.faults import unsupported, use_of
from onnxport_pytorch.tracing.internals import script_registry

_OPSET_OF_ROUND = _OPSET_OF_HALF_PIXELS = 11
_OPSET_OF_AXES_INPUT = 13
_OPSET_OF_SUMS = _OPSET_OF_ALIGNED_REGIONS = 16
_FLOATS = {torch.float16: ir.DataType.FLOAT16, torch.float32: ir.DataType.FLOAT, torch.float64: ir.DataType.DOUBLE}
_OWN = "own"
"""Among the exporter's translations that a wrapper is given, that of its own operator."""


@contextmanager
def torchscript_corrections(model: torch.nn.Module, opset: int) -> Iterator[None]:
    """This exporter's hook is global, so the translations are taken out again."""
    wrappers: dict[str, Callable[..., Any]] = {
        "aten::atan2": _traced_atan2,
        "aten::floor_divide": _traced_floor_divide,
        "aten::div": _traced_divide,
        "aten::remainder": _traced_remainder,
        "aten::scaled_dot_product_attention": _traced_attention,
        "aten::_pad_packed_sequence": _traced_unpacking,
        "aten::index": _traced_index,
        "aten::cumsum": _traced_running_sum,
        "aten::permute": _traced_permutation,
        "aten::movedim": _traced_permutation,
        "aten::repeat_interleave": _traced_repeats,
        "aten::__interpolate": _traced_interpolation,
        "torchvision::roi_align": _traced_regions,
    }
    wrappers |= {f"aten::{name}": _adding_repeats for name in ("index_add", "scatter_add", "index_put")}
    wrappers |= {f"aten::upsample_{name}": _traced_linear for name in ("linear1d", "bilinear2d", "trilinear3d")}
    for rank in (1, 2, 3):
        wrappers |= {f"aten::{kind}_pool{rank}d": partial(_traced_pooling, rank) for kind in ("max", "avg")}
    groups = {name: script_registry().get_function_group(name) for name in wrappers}
    theirs = {name: group.get(opset) for name, group in groups.items() if group}
    with ExitStack() as undo:
        for name, original in theirs.items():
            if original and original.__module__.startswith(("torch.onnx", "torchvision.")):  # the user's own stays
                torch.onnx.register_custom_op_symbolic(name, _with(wrappers[name], theirs, name), opset)
                if name.startswith("aten::"):
                    undo.callback(torch.onnx.unregister_custom_op_symbolic, name, opset)
                else:  # theirs is a custom one too
                    undo.callback(torch.onnx.register_custom_op_symbolic, name, original, opset)
        for part in model.modules():
            if type(part).__module__ == "torchvision.models.detection.roi_heads":
                undo.enter_context(patched(part.box_coder, "decode", partial(_decode_regions, part.box_coder)))
        yield


def _decode_regions(coder: Any, codes: torch.Tensor, boxes: list[torch.Tensor]) -> Any:
    """torchvision skips its reshapes when no region is proposed. A trace would keep them, and fail on such an image."""
    return coder.decode_single(codes, torch.cat(boxes)).reshape(-1, codes.shape[1] // 4, 4)


def _with(wrapper: Callable[..., Any], theirs: dict[str, Any], name: str) -> Callable[..., Any]:
    """The wrapper returns None to leave a case to the exporter's own translation."""

    def translate(g: Any, *inputs: Any) -> Any:
        result = wrapper(g, {**theirs, _OWN: theirs[name]}, *inputs)
        return theirs[name](g, *inputs) if result is None else result

    return translate


def _traced_floats(g: Any, *values: Any) -> tuple[Any, ...] | None:
    """A writer and the values in one type, if any of them is a float."""
    floats = [v for v in values if isinstance(v.type(), torch.TensorType) and v.type().dtype() in _FLOATS]
    if not floats:
        return None
    dtype = max(floats, key=lambda v: (v.type().dim() != 0, v.type().dtype().itemsize)).type().dtype()
    if all(v.type().dim() == 0 for v in floats) and any(v.type().dim() != 0 for v in values):
        dtype = torch.float32  # a Python number does not make an integer tensor float64
    writer = Writer(
        g.op,
        lambda value: g.op("Constant", value_t=torch.tensor(value, dtype=dtype)),
        lambda a, b: g.op("Mod", a, b, fmod_i=1),
    )
    return writer, *(g.op("Cast", value, to_i=int(_FLOATS[dtype])) for value in values)


def _traced_atan2(g: Any, _theirs: Any, y: Any, x: Any) -> Any:
    return atan2(*operands) if (operands := _traced_floats(g, y, x)) else None


def _traced_floor_divide(g: Any, theirs: Any, a: Any, b: Any) -> Any:
    """The exporter's own `//` rounds towards zero, which is right only for a size."""
    if g.opset >= _OPSET_OF_ROUND and (operands := _traced_floats(g, a, b)):
        return floor_divide(*operands)
    is_size = a.node().kind() == "onnx::Gather" and next(a.node().inputs()).node().kind() == "onnx::Shape"
    return None if is_size else theirs["aten::div"](g, a, b, "floor")


def _traced_divide(g: Any, _theirs: Any, a: Any, b: Any, *mode: Any) -> Any:
    floors = mode and mode[0].node().hasAttribute("value") and mode[0].node().s("value") == "floor"
    if floors and g.opset >= _OPSET_OF_ROUND and (operands := _traced_floats(g, a, b)):
        return floor_divide(*operands)
    return None


def _traced_remainder(g: Any, _theirs: Any, a: Any, b: Any) -> Any:
    return remainder(*operands) if g.opset >= _OPSET_OF_ROUND and (operands := _traced_floats(g, a, b)) else None


def _traced_attention(g: Any, theirs: Any, query: Any, key: Any, value: Any, mask: Any, *rest: Any) -> Any:
    """This exporter is right for a boolean mask, but gives NaN for a row of -inf."""
    if not (operands := _traced_floats(g, mask)):
        return None
    w, mask_values = operands
    result = theirs["aten::scaled_dot_product_attention"](g, query, key, value, mask, *rest)
    if g.opset < 18:
        most = g.op("ReduceMax", mask_values, axes_i=[-1])
    else:
        most = g.op("ReduceMax", mask_values, g.op("Constant", value_t=torch.tensor([-1])))
    return g.op("Where", g.op("Greater", most, w.number(-math.inf)), result, w.number(0))


def _traced_unpacking(g: Any, theirs: Any, data: Any, batch_sizes: Any, batch_first: Any, *rest: Any) -> Any:
    """Without a `total_length`, PyTorch pads to the longest sequence, but the exporter to the input's length."""
    source = rest[-1].node()
    while source.kind() != "onnx::Shape" and (inputs := list(source.inputs())):
        source = inputs[0].node()
    if g.opset < _OPSET_OF_ROUND or source.kind() != "onnx::Shape" or source.input().unique() != batch_sizes.unique():
        return None
    steps, lengths = theirs["aten::_pad_packed_sequence"](g, data, batch_sizes, batch_first, *rest)
    longest = g.op("Cast", g.op("ReduceMax", lengths), to_i=int(ir.DataType.INT64))
    start, axis = (g.op("Constant", value_t=torch.tensor([n])) for n in (0, int(batch_first.node().t("value"))))
    return g.op("Slice", steps, start, longest, axis), lengths


def _traced_index(g: Any, theirs: Any, tensor: Any, listed: Any) -> Any:
    """Several indices become one place in the flattened tensor, where a negative one would lead to the row before."""
    indices = list(listed.node().inputs()) if listed.node().kind() == "prim::ListConstruct" else []
    given = [axis for axis, index in enumerate(indices) if not index.node().mustBeNone()]
    for axis in given if len(given) > 1 else ():
        if indices[axis].type().dtype() not in (torch.bool, torch.uint8):
            index = g.op("Cast", indices[axis], to_i=int(ir.DataType.INT64))
            size = g.op("Gather", g.op("Shape", tensor), g.op("Constant", value_t=torch.tensor(axis)))
            is_negative = g.op("Less", index, g.op("Constant", value_t=torch.tensor(0)))
            indices[axis] = g.op("Where", is_negative, g.op("Add", index, size), index)
    return theirs[_OWN](g, tensor, g.op("prim::ListConstruct", *indices)) if len(given) > 1 else None


def _traced_permutation(g: Any, theirs: Any, tensor: Any, *axes: Any) -> Any:
    """The exporter passes on negative axes, which ONNX does not allow here."""
    result = theirs[_OWN](g, tensor, *axes)
    if (node := result.node()).kind() == "onnx::Transpose" and min(order := getattr(node, "is")("perm")) < 0:
        return g.op("Transpose", tensor, perm_i=[axis % len(order) for axis in order])
    return result


def _traced_running_sum(g: Any, theirs: Any, tensor: Any, *rest: Any) -> Any:
    """PyTorch counts truths as whole numbers."""
    if tensor.type().dtype() != torch.bool:
        return None
    return theirs[_OWN](g, g.op("Cast", tensor, to_i=int(ir.DataType.INT64)), *rest)


def _traced_repeats(g: Any, theirs: Any, tensor: Any, repeats: Any, *rest: Any) -> Any:
    """The exporter inserts an axis after the given one, which for -1 is the first."""
    if not (rest and rest[0].node().hasAttribute("value") and (rank := tensor.type().dim())):
        return None
    axis = g.op("Constant", value_t=rest[0].node().t("value") % rank)
    return theirs[_OWN](g, tensor, repeats, axis, *rest[1:])


def _adding_repeats(g: Any, theirs: Any, *inputs: Any) -> Any:
    """The exporter scatters into zeros and adds those, so that of a repeated index only the last value counts."""
    result = theirs[_OWN](g, *inputs)
    terms = result.node().inputs() if result.node().kind() == "onnx::Add" else ()
    for node in (term.node() for term in terms if term.unique() != inputs[0].unique()):
        if node.kind().startswith("onnx::Scatter"):
            if g.opset < _OPSET_OF_SUMS:
                raise _needs_opset(g, _OPSET_OF_SUMS)
            node.s_("reduction", "add")
    return result


def _traced_linear(g: Any, *_: Any) -> None:
    if g.opset < _OPSET_OF_HALF_PIXELS:
        raise _needs_opset(g, _OPSET_OF_HALF_PIXELS)


def _traced_interpolation(g: Any, _theirs: Any, _tensor: Any, _size: Any, _factor: Any, mode: Any, *_: Any) -> None:
    if mode.node().hasAttribute("value") and mode.node().s("value") != "nearest":
        _traced_linear(g)


def _traced_regions(g: Any, _theirs: Any, *inputs: Any) -> None:
    if g.opset < _OPSET_OF_ALIGNED_REGIONS and inputs[-1].node().t("value"):
        raise _needs_opset(g, _OPSET_OF_ALIGNED_REGIONS)


def _traced_pooling(rank: int, g: Any, theirs: Any, tensor: Any, *rest: Any) -> Any:
    """PyTorch also takes a single sample, with no batch axis."""

    def at_the_start(kind: str, value: Any) -> Any:
        if g.opset < _OPSET_OF_AXES_INPUT:
            return g.op(kind, value, axes_i=[0])
        return g.op(kind, value, g.op("Constant", value_t=torch.tensor([0])))

    is_single = isinstance(tensor.type(), torch.TensorType) and tensor.type().dim() == rank + 1
    return at_the_start("Squeeze", theirs[_OWN](g, at_the_start("Unsqueeze", tensor), *rest)) if is_single else None


def _needs_opset(g: Any, opset: int) -> UnsupportedError:
    return unsupported([use_of(g.original_node, f"needs --opset {opset}")])
