"""The published .caffemodel of a vision link, under the keys that Chainer gives its parameters."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from onnxport.graph import Array
from onnxport.plugin import InvalidError
from onnxport_caffe.caffemodel import read_blobs

_RESNET = {"conv1": "conv1", "bn_conv1": "bn1", "scale_conv1": "bn1", "fc1000": "fc6"}
_RESNET_BRANCHES = {"2a": 1, "2b": 2, "2c": 3, "1": 4}
_GOOGLENET = {"conv1/7x7_s2": "conv1", "conv2/3x3_reduce": "conv2_reduce", "conv2/3x3": "conv2"}
_GOOGLENET |= {"loss3/classifier": "loss3_fc"}
_GOOGLENET |= {
    f"loss{head}/{theirs}": f"loss{head}_{ours}"
    for head in (1, 2)
    for theirs, ours in {"conv": "conv", "fc": "fc1", "classifier": "fc2"}.items()
}
_INCEPTION = {"1x1": "conv1", "3x3_reduce": "proj3", "3x3": "conv3", "5x5_reduce": "proj5", "5x5": "conv5"}
_INCEPTION |= {"pool_proj": "projp"}


def read_caffemodel(path: Path, link: str) -> dict[str, Array]:
    """A layer that the link does not have keeps its name, and is reported when the keys are matched."""
    rename = _resnet_link if link.startswith("ResNet") else _googlenet_link if link == "GoogLeNet" else str
    arrays: dict[str, Array] = {}
    for layer, blobs in read_blobs(path).items():
        name = rename(layer)
        arrays |= {f"{name}/{key}": array for key, array in _parameters(layer, name, blobs).items()}
    if not arrays:
        raise InvalidError(
            "no_weights", "there are no weights in it. Pass a .npz, HDF5 or .caffemodel file.", file=path
        )
    if link.startswith("ResNet"):
        arrays.setdefault("conv1/b", np.zeros(64, np.float32))  # only ResNet-50 was trained with one
    return arrays


def _parameters(layer: str, link: str, blobs: list[Array]) -> dict[str, Array]:
    """Old files give every blob four axes."""
    vectors = [blob.reshape(-1) for blob in blobs]
    if layer.startswith("scale"):
        return dict(zip(("gamma", "beta"), vectors, strict=False))
    if layer.startswith("bn"):
        factor = vectors[2][0] if len(blobs) > 2 and vectors[2].size else 1  # Caffe keeps sums, and their count
        scaled = [vector / factor if factor else vector * 0 for vector in vectors[:2]]
        return dict(zip(("avg_mean", "avg_var"), scaled, strict=False))
    is_matrix = "fc" in link and blobs[0].shape[:-2] == (1, 1)
    return dict(zip(("W", "b"), [blobs[0][0, 0] if is_matrix else blobs[0], *vectors[1:]], strict=False))


def _resnet_link(layer: str) -> str:
    """`bn4c_branch2a` of ResNet-50 and `bn4b2_branch2a` of the deeper ones are both `res4/b2/bn1`."""
    match = re.fullmatch(r"(res|bn|scale)([2-5])([a-z])([0-9]*)_branch(2a|2b|2c|1)", layer)
    if match is None:
        return _RESNET.get(layer, layer)
    kind, stage, letter, number, branch = match.groups()
    block = "a" if letter == "a" else f"b{number or ord(letter) - ord('a')}"
    return f"res{stage}/{block}/{'conv' if kind == 'res' else 'bn'}{_RESNET_BRANCHES[branch]}"


def _googlenet_link(layer: str) -> str:
    module, _, part = layer.partition("/")
    if module.startswith("inception_") and part in _INCEPTION:
        return f"inc{module.removeprefix('inception_')}/{_INCEPTION[part]}"
    return _GOOGLENET.get(layer, layer)
