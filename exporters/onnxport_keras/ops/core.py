"""Dense layers, embeddings, and the layers that do nothing at inference."""

from __future__ import annotations

import re

import numpy as np

from onnxport.graph import DTYPES, BadAttribute, Builder, InvalidNode, Op, Unsupported, Value
from onnxport_keras.ops.activations import activation
from onnxport_keras.ops.table import (
    any_true,
    floats,
    give_mask,
    input_of,
    is_training,
    keep_mask,
    ops,
    optional_weight,
    require_no_dropout,
    tensors_of,
    unchanged,
    weight,
    writer_of,
)

_AUGMENTATIONS = (
    *("Brightness", "ColorDegeneration", "ColorJitter", "Contrast", "ElasticTransform", "Erasing", "Flip"),
    *("GaussianBlur", "Grayscale", "Height", "Hue", "Invert", "Perspective", "Rotation", "Saturation"),
    *("Sharpness", "Shear", "Translation", "Width", "Zoom"),
)


def linear(b: Builder, x: Value, kernel: Value, bias: Value | None) -> Value:
    """Over the last axis."""
    if x.rank == 2:
        return b.gemm(x, kernel, bias)
    y = b.op("MatMul", x, kernel)
    return y if bias is None else b.add(y, bias)


@ops.register("Dense", "TimeDistributedDense")
def dense(b: Builder, op: Op) -> Value:
    keep_mask(b, op)
    units, activate = op.integer("units"), activation(b, op)
    x = input_of(b, op)
    kernel = weight(b, op, "kernel", [x.shape[x.axis(-1)], units])
    return activate(linear(b, x, kernel, optional_weight(b, op, "bias", [units])))


@ops.register("EinsumDense")
def einsum_dense(b: Builder, op: Op) -> Value:
    op.ignore("output_shape", "bias_axes")
    equation, activate = op.text("equation").replace(" ", ""), activation(b, op)
    if not re.fullmatch(r"[a-zA-Z.]+,[a-zA-Z]+->[a-zA-Z.]+", equation):
        raise BadAttribute(f"{equation!r:.40} is not an equation of two operands")
    y = einsum(b, equation, [input_of(b, op), weight(b, op, "kernel", None)])
    if (bias := optional_weight(b, op, "bias", None)) is not None:
        y = b.add(y, bias)
    return activate(y)


def einsum(b: Builder, equation: str, operands: list[Value]) -> Value:
    """ONNX infers only the result's rank, so its sizes are worked out here."""
    b.require_opset(12, "Einsum")
    left, arrow, result = equation.partition("->")
    terms = left.split(",")
    if not arrow or len(terms) != len(operands):
        raise Unsupported(f"the equation {equation!r:.40}")
    sizes: dict[str, tuple[int | str, ...]] = {}
    for term, x in zip((term.replace("...", ".") for term in terms), operands, strict=True):
        spare, dims = x.rank - len(term) + 1, iter(x.shape)
        if spare < 0 or ("." not in term and spare != 1) or term.count(".") > 1:
            raise InvalidNode(f"{x} does not fit the equation {equation!r:.40}")
        for letter in term:
            own = tuple(next(dims) for _ in range(spare if letter == "." else 1))
            if (earlier := sizes.setdefault(letter, own)) != own and all(type(n) is int for n in (*earlier, *own)):
                raise InvalidNode(f"the axis {letter!r} of {equation!r:.40} has the sizes {earlier} and {own}")
    if not set(result) <= sizes.keys():
        raise BadAttribute(f"the result of {equation!r:.40} has an axis that no operand has")
    shape = [size for letter in result.replace("...", ".") for size in sizes[letter]]
    return b.op("Einsum", *operands, equation=equation, shape=shape)


@ops.register("Highway")
def highway(b: Builder, op: Op) -> Value:
    """Keras 1 and early Keras 2."""
    op.ignore("transform_bias")
    activate, x = activation(b, op), input_of(b, op, 2)

    def product(prefix: str) -> Value:
        kernel = weight(b, op, f"{prefix}kernel", [x.shape[1]] * 2)
        return b.gemm(x, kernel, optional_weight(b, op, f"{prefix}bias", x.shape[1:]))

    return b.add(x, b.mul(b.op("Sigmoid", product("carry_")), b.sub(activate(product("")), x)))


@ops.register("MaxoutDense")
def maxout_dense(b: Builder, op: Op) -> Value:
    """Keras 1 and early Keras 2."""
    pieces, units = op.integer("nb_feature"), op.integer("units")
    x = input_of(b, op, 2)
    y = b.op("MatMul", x, weight(b, op, "kernel", [pieces, x.shape[1], units]))
    bias = optional_weight(b, op, "bias", [pieces, units])
    return b.reduce("Max", y if bias is None else b.add(y, b.unsqueeze(bias, [1])), [0], keep=False)


@ops.register("Embedding")
def embedding(b: Builder, op: Op) -> Value:
    """Ids may be floats, as Keras takes them. With `mask_zero`, every id of 0 is masked."""
    op.ignore("sparse")
    require_no_dropout(op, "dropout")
    table = weight(b, op, "embeddings", [op.integer("input_dim"), op.integer("output_dim")])
    (ids,) = tensors_of(op)
    if op.flag("mask_zero", False):
        give_mask(op, b.cast(ids, np.bool_))
    return b.gather(table, ids)


@ops.register("CategoryEncoding")
def category_encoding(b: Builder, op: Op) -> Value:
    """One-hot, multi-hot or counted."""
    op.ignore("sparse")
    mode, (ids,) = op.choice("output_mode", ("multi_hot", "one_hot", "count")), tensors_of(op)
    ids = b.squeeze(ids, [-1]) if mode == "one_hot" and ids.rank > 1 and ids.shape[-1] == 1 else ids
    hot = one_hot(b, ids, op.integer("num_tokens"))
    return hot if mode == "one_hot" else b.reduce("Sum" if mode == "count" else "Max", hot, [-2], keep=False)


def one_hot(b: Builder, ids: Value, depth: int) -> Value:
    return floats(b, b.compare(b.unsqueeze(b.cast(ids, np.int64), [-1]), "==", b.positions(depth)))


@ops.register("Masking")
def masking(b: Builder, op: Op) -> Value:
    """A step whose values all equal `mask_value` is masked, and set to zero."""
    value, x = op.number("mask_value", 0), input_of(b, op)
    mask = any_true(b, b.compare(x, "!=", value), [-1])
    give_mask(op, mask)
    return b.where(b.unsqueeze(mask, [-1]), x, 0)


@ops.register("InputLayer")
def nested_input(b: Builder, op: Op) -> Value:
    """From TensorFlow 2, a nested model casts what it is given to its input's type."""
    op.ignore(*op.unread())
    x, dtype = unchanged(b, op), op.text("type")
    if writer_of(op).is_standalone or op.has("is_implied") or dtype not in DTYPES:
        return x
    return b.cast(x, np.float32 if "float" in dtype else dtype)


@ops.register("Dropout", "SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D", "AlphaDropout", "GaussianDropout")
def dropout(b: Builder, op: Op) -> Value:
    """Left out. If the model calls it with `training=True`, export asks."""
    op.ignore("noise_shape", "data_format")
    require_no_dropout(op, "rate")
    return unchanged(b, op)


@ops.register("ActivityRegularization", "Identity")
def identity(b: Builder, op: Op) -> Value:
    """Left out."""
    op.ignore("l1", "l2")
    drops_mask = op.type == "Identity" and writer_of(op).generation != "keras3"
    return tensors_of(op)[0] if drops_mask else unchanged(b, op)


@ops.register("GaussianNoise", *(f"Random{name}" for name in _AUGMENTATIONS))
def noise(b: Builder, op: Op) -> Value:
    """Left out, since it acts only in training."""
    op.ignore(*op.unread())
    if is_training(op):
        raise Unsupported("the model calls it with training=True, so its result is random")
    return floats(b, unchanged(b, op)) if op.type == "GaussianNoise" else input_of(b, op)
