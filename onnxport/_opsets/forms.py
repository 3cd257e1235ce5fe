"""The changes of operators that their schemas do not show, and what takes the place of a missing operator.

Each function undoes what one opset did to an operator. It gives the tensors that replace the node's outputs, or None
if the node stays. `schemas.fit` then does the rest.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise

import numpy as np
import onnx_ir as ir

from onnxport._opsets.step import NoOlderForm, Step, constant

Result = ir.Value | Sequence[ir.Value] | None
Form = Callable[[Step], Result]
FORMS: dict[tuple[str, int], Form] = {}
_INT64, _FLOAT, _END = ir.DataType.INT64, ir.DataType.FLOAT, 2**63 - 1
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")


def _before(version: int, *op_types: str) -> Callable[[Form], Form]:
    def register(form: Form) -> Form:
        FORMS.update({(op_type, version): form for op_type in op_types})
        return form

    return register


@_before(12, "Constant")
def _constant(s: Step) -> Result:
    if (array := constant(s.node.outputs[0])) is not None:
        s.node.attributes.clear()
        s.set("value", ir.tensor(array))
    return None


@_before(15, "CastLike")
def _cast_like(s: Step) -> Result:
    return s.add("Cast", s.input(), to=s.dtype(1))


@_before(15, "Shape")
def _part_of_shape(s: Step) -> Result:
    start, end = s.attribute("start", 0), s.attribute("end", _END)
    return s.add("Slice", s.add("Shape", s.input()), [start], [end]) if (start, end) != (0, _END) else None


@_before(14, "Reshape")
def _reshape(s: Step) -> Result:
    """A size of 0 used to mean the input's own. With a computed one, the result is still empty, or the run fails."""
    if s.attribute("allowzero") and (sizes := constant(s.input(1))) is not None and not sizes.all():
        return s.value(np.zeros(sizes, s.dtype().numpy()))
    s.drop("allowzero")
    return None


@_before(18, "Split")
def _split_by_count(s: Step) -> Result:
    """The last part could not be shorter."""
    if (count := s.attribute("num_outputs")) is None:
        return None
    s.drop("num_outputs")
    axis = s.attribute("axis", 0)
    if (shape := s.input().shape) is not None and isinstance(size := shape[axis], int):
        part = -(-size // count)
        s.feed(s.input(), [max(0, min(part, size - index * part)) for index in range(count)])
        return None
    whole = s.add("Gather", s.add("Shape", s.input()), [axis])
    usual = s.add("Div", s.add("Add", whole, [count - 1]), [count])
    rest = s.add("Sub", whole, s.add("Mul", usual, [count - 1]))
    s.feed(s.input(), s.add("Concat", *[usual] * (count - 1), rest, axis=0))
    return None


@_before(13, "Split")
def _split_by_computed_sizes(s: Step) -> Result:
    if (sizes := s.optional(1)) is None or constant(sizes) is not None:
        return None
    ends = [s.value([0])]
    for index in range(len(s.node.outputs)):
        ends.append(s.add("Add", ends[-1], s.add("Gather", sizes, [index])))
    return [s.add("Slice", s.input(), start, end, [s.attribute("axis", 0)]) for start, end in pairwise(ends)]


@_before(11, "Slice")
def _slice(s: Step) -> Result:
    if (axes := constant(s.optional(3))) is not None and (axes < 0).any():
        s.node.replace_input_with(3, s.value(axes % s.rank()))
    return None


@_before(11, "Gather")
def _gather(s: Step) -> Result:
    """Indices could not count from the end."""
    axis, shape, indices = s.attribute("axis", 0), s.input().shape, constant(s.input(1))
    if indices is None or (indices >= 0).all():
        return None
    if shape is not None and isinstance(size := shape[axis], int):
        s.feed(s.input(), np.asarray(indices % size))
    else:
        length = s.add("Gather", s.add("Shape", s.input()), np.array(axis % s.rank(), np.int64))
        wraps = s.add("Mul", length, np.asarray(indices < 0, np.int64))
        s.feed(s.input(), s.add("Add", wraps, indices.astype(np.int64)))
    return None


@_before(13, "ReduceSum")
@_before(18, *(f"Reduce{kind}" for kind in _REDUCTIONS))
def _reduction(s: Step) -> Result:
    if (axes := constant(s.optional(1))) is not None and axes.size:
        s.drop("noop_with_empty_axes")
    return None


@_before(13, "Softmax", "LogSoftmax", "Hardmax")
def _along_last_axis(s: Step) -> Result:
    """These flattened every axis from `axis` on, so that axis must be the last."""
    axis = s.attribute("axis", -1)
    if axis == -1 or axis == s.rank() - 1:
        s.set("axis", axis)
        return None
    order = list(range(s.rank()))
    order[axis], order[-1] = order[-1], order[axis]
    moved = s.add("Transpose", s.input(), perm=order)
    return s.add("Transpose", s.add(s.node.op_type, moved, axis=len(order) - 1), perm=order)


@_before(11, "Gemm")
def _gemm(s: Step) -> Result:
    s.feed(s.input(0), s.input(1), s.optional(2) or np.zeros(1, s.dtype().numpy()))
    return None


@_before(13, "Resize")
def _resize_with_every_input(s: Step) -> Result:
    empty = np.zeros(0, np.float32)
    s.feed(s.input(), s.optional(1) or empty, s.optional(2) or empty, *filter(None, [s.optional(3)]))
    return None


@_before(11, "Resize")
def _resize_from_the_corner(s: Step) -> Result:
    """All that runtimes agree on is the nearest pixel, with whole factors."""
    scales, sizes, shape = constant(s.optional(2)), constant(s.optional(3)), s.input().shape
    if sizes is not None and shape is not None and shape.is_static():
        scales = sizes / np.array(shape.numpy())
    settings = [s.attribute(name) for name in ("coordinate_transformation_mode", "nearest_mode")]
    is_nearest = s.attribute("mode", "nearest") == "nearest" and settings == ["asymmetric", "floor"]
    if not is_nearest or scales is None or not scales.size or (scales % 1).any():
        raise NoOlderForm("resizes only to the nearest pixel, by fixed whole factors")
    s.node.attributes.clear()
    s.set("mode", "nearest")
    s.feed(s.input(), scales.astype(np.float32))
    return None


@_before(10, "Resize")
def _upsample(s: Step) -> Result:
    if (scales := constant(s.input(1))) is None or (scales < 1).any():
        raise NoOlderForm("can only enlarge, by fixed factors")
    s.node.op_type = "Upsample"
    return None


@_before(16, "RoiAlign")
def _roi_align(s: Step) -> Result:
    if s.attribute("coordinate_transformation_mode") != "output_half_pixel":
        raise NoOlderForm("lacks its half_pixel coordinates")
    s.drop("coordinate_transformation_mode")
    return None


@_before(20, "GridSample")
def _grid_sample(s: Step) -> Result:
    if s.rank() != 4:
        raise NoOlderForm("has it only for two dimensions")
    mode = s.attribute("mode", "linear")
    s.set("mode", mode if mode == "nearest" else f"bi{mode}")
    return None


@_before(20, "DFT")
def _fourier_axis(s: Step) -> Result:
    """Its default was another."""
    if s.optional(2) is None:
        s.set("axis", s.rank() - 2)
    return None


@_before(13, "QuantizeLinear", "DequantizeLinear")
def _one_scale(s: Step) -> Result:
    if (shape := s.input(1).shape) is None or any(size != 1 for size in shape):
        raise NoOlderForm("lacks a scale for each channel")
    s.drop("axis")
    return None


@_before(11, "DepthToSpace")
def _depth_to_space(s: Step) -> Result:
    """It had only one order of the channels."""
    shape, area = s.input().shape, s.attribute("blocksize") ** 2
    if s.attribute("mode") == "CRD" and shape is not None and isinstance(channels := shape[1], int):
        s.drop("mode")
        s.feed(s.add("Gather", s.input(), np.arange(channels, dtype=np.int64).reshape(-1, area).T.flatten(), axis=1))
    return None


@_before(12, "Dropout")
def _dropout(s: Step) -> Result:
    if (training := s.optional(2)) is not None and ((flag := constant(training)) is None or flag):
        raise NoOlderForm("lacks its input training_mode")
    s.feed(s.input())
    return None


@_before(12, "Pow")
def _power(s: Step) -> Result:
    if s.dtype(0).is_floating_point() and s.dtype(1) != s.dtype(0):
        s.feed(s.input(), s.add("Cast", s.input(1), to=s.dtype(0)))
    return None


@_before(12, "Max", "Min")
def _extreme_integer(s: Step) -> Result:
    if s.dtype().is_floating_point():
        return None
    wins = "Greater" if s.node.op_type == "Max" else "Less"
    return reduce(lambda a, b: s.add("Where", s.add(wins, a, b), a, b), filter(None, s.node.inputs))


@_before(14, "Relu")
def _relu_of_integers(s: Step) -> Result:
    return None if s.dtype().is_floating_point() else s.add("Max", s.input(), 0)


@_before(11, "Clip")
@_before(12, "Clip")
def _clip(s: Step) -> Result:
    """It took no integers, and before that only bounds that fit a float32 attribute."""
    bounds = {kind: bound for kind, bound in (("Max", s.optional(1)), ("Min", s.optional(2))) if bound}
    has_fixed_bounds = s.dtype() != ir.DataType.DOUBLE and all(constant(b) is not None for b in bounds.values())
    if s.dtype().is_floating_point() and (s.version == 12 or has_fixed_bounds):
        return None
    return reduce(lambda x, kind: s.add(kind, x, bounds[kind]), bounds, s.input())


@_before(11, "Equal")
def _equal(s: Step) -> Result:
    if not s.dtype().is_floating_point():
        if s.dtype() not in (ir.DataType.BOOL, ir.DataType.INT32, _INT64):
            s.feed(*(s.add("Cast", value, to=_INT64) for value in s.node.inputs))
        return None
    a, b = s.node.inputs
    reasons = s.add("Less", a, b), s.add("Greater", a, b), s.add("IsNaN", a), s.add("IsNaN", b)
    return s.add("Not", reduce(lambda x, y: s.add("Or", x, y), reasons))


@_before(12, "GreaterOrEqual", "LessOrEqual")
def _or_equal(s: Step) -> Result:
    strictly = s.add(s.node.op_type.removesuffix("OrEqual"), *s.node.inputs)
    return s.add("Or", strictly, s.add("Equal", *s.node.inputs))


@_before(11, "Range")
def _range(s: Step) -> Result:
    start, limit, delta = s.node.inputs
    span, stride = (s.add("Cast", value, to=_FLOAT) for value in (s.add("Sub", limit, start), delta))
    count = s.add("Cast", s.add("Relu", s.add("Ceil", s.add("Div", span, stride))), to=_INT64)
    ones = s.add("ConstantOfShape", s.add("Reshape", count, [1]), value=ir.tensor(np.ones(1, np.float32)))
    steps = s.add("Cast", s.add("Squeeze", s.add("NonZero", ones), [0]), to=s.dtype())
    return s.add("Add", s.add("Mul", steps, delta), start)


@_before(14, "Trilu")
def _triangle(s: Step) -> Result:
    zero, one, sizes = np.array(0, np.int64), np.array(1, np.int64), s.add("Shape", s.input())
    rows, columns = (s.add("Range", zero, s.add("Gather", sizes, np.array(n, np.int64)), one) for n in (-2, -1))
    diagonals = s.add("Sub", columns, s.add("Unsqueeze", rows, [1]))
    is_cut = s.add("Less" if s.attribute("upper", 1) else "Greater", diagonals, s.optional(1) or zero)
    if s.dtype() == ir.DataType.BOOL:  # ONNX Runtime has no Where for it
        return s.add("And", s.add("Not", is_cut), s.input())
    return s.add("Where", is_cut, 0, s.input())


@_before(17, "LayerNormalization")
def _layer_normalization(s: Step) -> Result:
    axis, is_narrow = s.attribute("axis", -1), s.dtype().bitwidth < _FLOAT.bitwidth
    axes = list(range(axis, 0 if axis < 0 else s.rank()))
    x = s.add("Cast", s.input(), to=_FLOAT) if is_narrow else s.input()
    two, epsilon = (np.array(n, np.float32) if is_narrow else n for n in (2, s.attribute("epsilon", 1e-5)))
    centred = s.add("Sub", x, s.add("ReduceMean", x, axes))
    variance = s.add("ReduceMean", s.add("Pow", centred, two), axes)
    normal = s.add("Div", centred, s.add("Sqrt", s.add("Add", variance, epsilon)))
    scaled = s.add("Mul", s.add("Cast", normal, to=s.dtype()) if is_narrow else normal, s.input(1))
    return s.add("Add", scaled, s.input(2)) if s.optional(2) else scaled


@_before(20, "Gelu")
def _gelu(s: Step) -> Result:
    x = s.input()
    if s.attribute("approximate") == "tanh":
        cubic = s.add("Add", x, s.add("Mul", s.add("Pow", x, 3), 0.044715))
        gate = s.add("Tanh", s.add("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        gate = s.add("Erf", s.add("Div", x, math.sqrt(2)))
    return s.add("Mul", s.add("Mul", x, s.add("Add", gate, 1)), 0.5)


@_before(14, "HardSwish")
def _hard_swish(s: Step) -> Result:
    return s.add("Mul", s.input(), s.add("HardSigmoid", s.input(), alpha=1 / 6, beta=0.5))


@_before(18, "Mish")
def _mish(s: Step) -> Result:
    return s.add("Mul", s.input(), s.add("Tanh", s.add("Softplus", s.input())))


@_before(12, "Celu")
def _celu(s: Step) -> Result:
    alpha = s.attribute("alpha", 1.0)
    return s.add("Mul", s.add("Elu", s.add("Div", s.input(), alpha), alpha=1.0), alpha)
