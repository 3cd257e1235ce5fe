"""Upsampling, resizing and cropping."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnxport.graph import Builder, Dim, InvalidNode, Op, Unsupported, Value
from onnxport_keras.ops.arguments import arguments, as_sizes, operator, tensor
from onnxport_keras.ops.layout import has_channels_last, says_channels_last, spatial_rank, with_channels_first
from onnxport_keras.ops.table import floats, input_of, is_training, ops, per_axis, writer_of

_METHODS = ("bilinear", "nearest")


@ops.register("UpSampling1D", "UpSampling2D", "UpSampling3D")
def upsampling(b: Builder, op: Op) -> Value:
    """Nearest or bilinear. The latter aligns the pixels' centres, except in the Keras that ran on several backends."""
    count, writer = spatial_rank(op), writer_of(op)
    factors, is_nearest = per_axis(op, "size", count), op.choice("interpolation", _METHODS[::-1]) == "nearest"
    is_centred = not is_nearest and not writer.is_standalone
    if not is_nearest and writer.backend == "theano":
        raise Unsupported("Theano's bilinear upsampling")

    def compute(x: Value) -> Value:
        return b.resize(
            x, "nearest" if is_nearest else "linear", "half_pixel" if is_centred else "asymmetric", scales=factors
        )

    return with_channels_first(b, input_of(b, op, count + 2), has_channels_last(op), compute)


def _resized(b: Builder, x: Value, sizes: Sequence[Dim], method: str) -> Value:
    """As `tf.image.resize`, which finds the nearest pixel in float32."""
    if method == "bilinear":
        return b.resize(x, "linear", "half_pixel", sizes=sizes)
    for axis, size in enumerate(sizes, 2):
        old, new = (floats(b, b.shape_tensor([dim])) for dim in (x.shape[axis], size))
        x = b.gather(x, b.mul(b.add(b.positions(size, np.float32), 0.5), b.div(old, new)), axis)
    return x


def _centre(b: Builder, x: Value, sizes: Sequence[int]) -> Value:
    margins = [
        b.combine_sizes(b.combine_sizes(old, "Sub", new), "Div", 2) for old, new in zip(x.shape[2:], sizes, strict=True)
    ]
    return b.crop(x, dict(enumerate(zip(margins, sizes, strict=True), 2)))


def _to_aspect_ratio(b: Builder, x: Value, height: int, width: int) -> Value:
    rows, columns = x.sizes(2)
    return _centre(b, x, [max(1, min(rows, columns * height // width)), max(1, min(columns, rows * width // height))])


@ops.register("Resizing", "CenterCrop", "RandomCrop")
def resizing(b: Builder, op: Op) -> Value:
    """Nearest or bilinear, without antialiasing. Cropping needs a fixed size."""
    op.ignore("fill_mode", "fill_value", "bounding_box_format")
    (height,), (width,) = (per_axis(op, key, 1) for key in ("height", "width"))
    method, crops = op.choice("interpolation", _METHODS), op.flag("crop_to_aspect_ratio", op.type != "Resizing")
    if (
        op.flag("antialias", False)
        or op.flag("pad_to_aspect_ratio", False)
        or (op.type == "RandomCrop" and is_training(op))
    ):
        raise Unsupported("antialiasing, padding to the aspect ratio, or a crop that stays random")
    are_last = says_channels_last(op)

    def compute(x: Value) -> Value:
        if op.type == "CenterCrop" and x.size(2) >= height and x.size(3) >= width:
            return _centre(b, x, [height, width])
        if op.type == "RandomCrop" and x.sizes(2) != [height, width] and not (2, 7) <= writer_of(op).versions[0] < (3,):
            raise Unsupported("a change of size, which this version's RandomCrop makes in another way at inference")
        return _resized(b, _to_aspect_ratio(b, x, height, width) if crops else x, [height, width], method)

    return with_channels_first(b, input_of(b, op, 4), are_last, compute)


@operator("image.resize", "", "Resize")
def resize_operator(b: Builder, op: Op) -> Value:
    """Nearest or bilinear, without antialiasing."""
    op.ignore("fill_mode", "fill_value")
    x, size, method = arguments(op, "images", "size", method="bilinear", names={"method": "interpolation"})
    flags = ("antialias", "preserve_aspect_ratio", "crop_to_aspect_ratio", "pad_to_aspect_ratio")
    if method not in _METHODS or any(op.flag(flag, False) for flag in flags):
        raise Unsupported(f"the method {method!r:.20}, antialiasing, or keeping the aspect ratio")
    are_last = says_channels_last(op)
    return with_channels_first(b, _image(b, x), are_last, lambda y: _resized(b, y, _two_sizes(b, op, size), method))


@operator("compat.v1.image.resize_bilinear", "ResizeBilinear", "")
def resize_bilinear(b: Builder, op: Op) -> Value:
    x, size = arguments(op, "images", "size")
    corners, centres = op.flag("align_corners", False), op.flag("half_pixel_centers", False)

    def compute(y: Value) -> Value:
        sizes = _two_sizes(b, op, size)
        return b.resize(
            y, "linear", "align_corners" if corners else "half_pixel" if centres else "asymmetric", sizes=sizes
        )

    return with_channels_first(b, _image(b, x), True, compute)


@operator("", "ResizeNearestNeighbor", "")
def resize_nearest(b: Builder, op: Op) -> Value:
    """Between the pixels' centres, as `tf.image.resize` calls it."""
    x, size = arguments(op, "images", "size")
    if op.flag("align_corners", False) or not op.flag("half_pixel_centers", False):
        raise Unsupported("TensorFlow 1's way to find the nearest pixel")
    return with_channels_first(b, _image(b, x), True, lambda y: _resized(b, y, _two_sizes(b, op, size), "nearest"))


@operator("nn.depth_to_space compat.v1.nn.depth_to_space", "DepthToSpace", "")
@operator("nn.space_to_depth compat.v1.nn.space_to_depth", "SpaceToDepth", "")
def move_blocks(b: Builder, op: Op) -> Value:
    kind = "DepthToSpace" if op.type.lower().endswith("space") else "SpaceToDepth"
    (x,), size = arguments(op, "input"), per_axis(op, "block_size", 1)[0]
    are_last = op.choice("data_format", ("NHWC", "NCHW")) == "NHWC"
    return with_channels_first(b, _image(b, x), are_last, lambda y: b.op(kind, y, blocksize=size))


def _image(b: Builder, x: object) -> Value:
    if (image := floats(b, tensor(b, x))).rank != 4:
        raise Unsupported("an image that does not have four axes")
    return image


def _two_sizes(b: Builder, op: Op, size: object) -> list[Dim]:
    if len(sizes := as_sizes(b, op, size)) != 2:
        raise InvalidNode("the size of an image needs two numbers")
    return sizes
