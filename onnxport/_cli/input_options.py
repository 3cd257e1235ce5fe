"""The options that say what to feed a model. This module is loaded for `--help`, so it imports little."""

from __future__ import annotations

import click

from onnxport._cli.options import FILE, F, export_option, one_input, together

PRESETS = click.Choice(["torchvision", "caffe", "inception", "none"])


def input_options(function: F) -> F:
    option = click.option
    return together(
        option(
            "--image",
            type=FILE,
            multiple=True,
            callback=lambda ctx, param, photos: list(photos) or None,
            metavar="PHOTO",
            help="A photo as the input.",
        ),
        one_input("--data", "IO.npz", "Arrays as the inputs, from NumPy, PyTorch or ONNX."),
        option("--dim", "dims", multiple=True, metavar="NAME=N", help="The size of a dynamic axis of random input."),
        option("--labels", type=FILE, help="Class names, as lines, JSON or a label map.  [default: the model's own]"),
        option("--preprocess", type=PRESETS, help="How the photo is prepared.  [default: the model's own way]"),
        pixel_options,
        option("--mean", metavar="A[,B,C]|FILE", help="Then subtract this, or Caffe's mean.binaryproto."),
        option("--std", metavar="A[,B,C]", help="Then divide by this."),
    )(function)


def pixel_options(function: F) -> F:
    """The steps of a photo's preparation that come before the mean is subtracted."""
    option = click.option
    return together(
        option("--resize", metavar="N|HxW", help="Resize the shorter side, or both sides, before cropping."),
        option("--size", metavar="N|HxW", help="The size of the centre crop."),
        export_option("interpolation"),
        option("--channels", type=click.Choice(["RGB", "BGR"], case_sensitive=False), help="The channel order."),
        option("--scale", metavar="X", help="Multiply pixels, which run from 0 to 255, by this: 1/255."),
    )(function)
