"""Softmax, and the loss heads, which give their predictions outside training."""

from __future__ import annotations

import numpy as np

from onnxport.graph import Builder, Op, Softmax, Unsupported, Value
from onnxport_mxnet.ops.table import dtype_of, ops
from onnxport_mxnet.upgrades import AXES_IN_DOUBT

_FOR_TRAINING = (
    *("grad_scale", "ignore_label", "use_ignore", "normalization", "out_grad", "smooth_alpha", "valid_thresh"),
    *("margin", "regularization_coefficient", "use_linear", "sparseness_target", "penalty", "momentum"),
    *("src_dist_path", "label_length", "input_length"),
)


@ops.register("softmax", "log_softmax", "softmin")
def softmax(b: Builder, op: Op) -> Value:
    """With `use_length`, the positions past each length give 0."""
    axis, temperature, is_masked = op.integer("axis", -1), op.number("temperature", 1), op.flag("use_length", False)
    x = op.take(2 if is_masked else 1)[0]
    x = b.div(b.cast(x, dtype_of(op, x.dtype)), -temperature if op.type == "softmin" else temperature)
    kind: Softmax = "LogSoftmax" if op.type == "log_softmax" else "Softmax"
    if not is_masked:
        return b.softmax(x, axis, kind)
    axis = x.axis(axis)
    lengths = b.unsqueeze(b.cast(op.inputs[1], np.int64), [axis])
    is_valid = b.compare(b.align(b.positions(x.shape[axis]), x.rank, axis), "<", lengths)
    return b.where(is_valid, b.softmax(b.where(is_valid, x, float(np.finfo(np.float32).min)), axis, kind), 0)


@ops.register("SoftmaxActivation")
def softmax_activation(b: Builder, op: Op) -> Value:
    """Over the channels, or in `instance` mode over the last axis."""
    axis = 1 if op.choice("mode", ("instance", "channel")) == "channel" else -1
    return b.softmax(op.take(1)[0], axis)


@ops.register("SoftmaxOutput", "Softmax")
def softmax_output(b: Builder, op: Op) -> Value:
    """Over all axes but the first together; axis 1 with `multi_output`; the last with `preserve_shape`."""
    op.ignore(*_FOR_TRAINING)
    per_position, keeps_shape = op.flag("multi_output", False), op.flag("preserve_shape", False)
    (x,) = op.take(1)
    if per_position or keeps_shape:
        return b.softmax(x, 1 if per_position else -1)
    # A softmax over a last axis of size 1 gives only ones, so no real model meant that.
    if op.flag(AXES_IN_DOUBT, False) and x.shape[-1:] != (1,) and any(size != 1 for size in x.shape[1:-1]):
        raise Unsupported(
            "the file's age does not tell which axes it covers. Add to the node's settings"
            ' "preserve_shape": "True" for the last axis, as until July 2016, or "False" for all but the first'
        )
    return b.softmax_from(x, 1)


@ops.register("WarpCTC")
def warp_ctc(b: Builder, op: Op) -> Value:
    """A plugin's head, which gives the softmax of each row."""
    op.ignore(*_FOR_TRAINING)
    return b.softmax(op.take(1)[0], -1)


@ops.register("LogisticRegressionOutput")
def logistic_output(b: Builder, op: Op) -> Value:
    """The sigmoid of the scores."""
    op.ignore(*_FOR_TRAINING)
    return b.op("Sigmoid", *op.take(1))


@ops.register(
    "LinearRegressionOutput",
    "MAERegressionOutput",
    "SVMOutput",
    "MoonOutput",
    "MakeLoss",
    "make_loss",
    "IdentityAttachKLSparseReg",
)
def plain_output(b: Builder, op: Op) -> Value:
    """The input, unchanged."""
    op.ignore(*_FOR_TRAINING)
    return op.take(1, 2)[0]
