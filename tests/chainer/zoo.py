"""Verify full-size models of both zoos with seeded weights: `python -m tests.chainer.zoo [NAME...]`."""

import sys
import tempfile
from pathlib import Path

import onnxport
from onnxport._process import workers
from onnxport._process.envs import store
from onnxport.plugin import Job
from onnxport_chainer.child.client import WORKER
from onnxport_chainer.loading.sources import parse_source

FAMILIES = (
    *("mobilenetv2_wd4", "mobilenetv3_small_w1", "shufflenetv2_wd2", "squeezenet_v1_1", "seresnet10"),
    *("efficientnet_b0", "resnext14_16x4d", "densenet121", "inceptionv3", "mnasnet_a1"),
)
MODELS = ["resnet152", "vgg16", "googlenet", *(f"chainercv2:{name}" for name in FAMILIES)]


def save_seeded(source, path, compressed=False):
    request = {**vars(parse_source(Job(source=source))), "path": str(path), "shims": str(WORKER / "shims.py")}
    request["compressed"] = compressed
    workers.call(store.require("chainer"), Path(__file__).with_name("zoo_worker.py"), request)


def export_seeded(source, folder):
    save_seeded(source, folder / "weights.npz")
    options = {"framework": "chainer", "weights": folder / "weights.npz", "verify": "require"}
    return onnxport.export(source, folder / "model.onnx", **options)


def main(sources):
    clean = True
    for source in sources:
        with tempfile.TemporaryDirectory() as folder:
            report = export_seeded(source, Path(folder))
        notes = [problem.message for problem in report.problems + report.warnings]
        print(source, report.status, report.verification.max_error, *notes, flush=True)
        clean = clean and not notes
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or MODELS))
