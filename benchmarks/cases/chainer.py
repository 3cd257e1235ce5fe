"""ResNet-152 from its .npz, plain and compressed, against the exporter that ships with Chainer."""

from dataclasses import replace
from pathlib import Path

from benchmarks.case import Case, Command
from onnxport._process.envs.store import require
from onnxport_chainer.child.client import WORKER
from tests.chainer.zoo import save_seeded

# onnx_chainer reads two tables from onnx.mapping, which is gone. It runs onnx's checker itself.
PEER = """
import runpy, sys, types
runpy.run_path(sys.argv[1])["install"]()
import numpy as np, onnx

onnx.mapping = sys.modules["onnx.mapping"] = types.ModuleType("onnx.mapping")
dtypes = map(np.dtype, ("float32", "float64", "int32", "int64", "bool"))
onnx.mapping.NP_TYPE_TO_TENSOR_TYPE = {dtype: onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in dtypes}
kinds = onnx.mapping.NP_TYPE_TO_TENSOR_TYPE.values()
onnx.mapping.STORAGE_TENSOR_TYPE_TO_FIELD = {kind: onnx.helper.tensor_dtype_to_field(kind) for kind in kinds}
import chainer, onnx_chainer

model = chainer.links.ResNet152Layers("ResNet-152-model.npz")
onnx_chainer.export(model, np.zeros((1, 3, 224, 224), np.float32), "peer.onnx", opset_version=11)
"""


def build(folder: Path) -> None:
    save_seeded("resnet152", folder.absolute() / "ResNet-152-model.npz")


def build_compressed(folder: Path) -> None:
    """As `save_npz` writes it by default."""
    save_seeded("resnet152", folder.absolute() / "ResNet-152-model.npz", compressed=True)


def peer() -> Command:
    interpreter = require("chainer")
    return Command([str(interpreter.python), "-c", PEER, str(WORKER / "shims.py")], interpreter.variables)


PLAIN = Case(
    name="resnet152-chainer",
    build=build,
    weights="ResNet-152-model.npz",
    arguments=["--from", "chainer", "resnet152", "--weights", "ResNet-152-model.npz"],
    peer=peer,
    least_speedup=1.3,
    most_memory=0.7,
    least_verified_speedup=1.0,
    most_verified_memory=1.0,
)
CASES = [PLAIN, replace(PLAIN, name="resnet152-chainer-compressed", build=build_compressed, least_speedup=2.5)]
