"""ResNet-152 and ResNet-20 with their training heads, as CNTK saves them."""

from functools import partial
from pathlib import Path

from benchmarks.case import Case, Command
from onnxport._process.envs.store import require
from tests.cntk.real import call

# CNTK's exporter refuses the heads, and writes invalid convolutions under a sequence axis, so the peer prunes both.
PEER = """
import cntk, onnx

model = cntk.Function.load("model.cntk")
z = cntk.combine([output for output in model.outputs if output.name == "z"])
(features,) = z.arguments
z = z.clone("share", {features: cntk.input_variable(features.shape, name="features")})
z.save("peer.onnx", format=cntk.ModelFormat.ONNX)
onnx.checker.check_model(onnx.load("peer.onnx"))
"""


def build(network: str, folder: Path) -> None:
    call("classifiers", {"paths": {network: str(folder.absolute() / "model.cntk")}, "shrink": 1})


def peer() -> Command:
    """CNTK as its own users run it, without onnxport's settings for the memory allocator."""
    interpreter = require("cntk")
    return Command([str(interpreter.python), "-c", PEER], {**interpreter.variables, "GLIBC_TUNABLES": ""})


CASES = [
    Case(
        name=f"{network}-cntk",
        build=partial(build, network),
        weights="model.cntk",
        arguments=["model.cntk"],
        peer=peer,
        least_speedup=speedup,
        most_memory=memory,
        least_verified_speedup=verified,
    )
    for network, speedup, memory, verified in (("resnet152", 1.5, 0.55, 0.6), ("resnet20", None, None, None))
]
