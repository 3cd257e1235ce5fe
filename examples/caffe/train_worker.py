"""Train digits.caffemodel in Caffe. Run through ../train.py."""

import os
import tempfile
from typing import Any, Dict

import caffe
from caffe.proto import caffe_pb2
from google.protobuf import text_format

FOLDER = os.path.dirname(__file__)
DEPLOY, WEIGHTS = os.path.join(FOLDER, "deploy.prototxt"), os.path.join(FOLDER, "digits.caffemodel")


def make_solver(request: Dict[str, Any]) -> Any:
    """The deployed net, with labels and with a loss in place of its softmax."""
    solver = caffe_pb2.SolverParameter(
        base_lr=request["rate"], momentum=request["momentum"], lr_policy="fixed", random_seed=0
    )
    with open(DEPLOY) as deploy:
        layers = text_format.Parse(deploy.read(), solver.net_param).layer
    batch = request["labels"].shape[1]
    layers[0].input_param.shape[0].dim[0] = batch
    layers[0].top.append("label")
    layers[0].input_param.shape.add(dim=[batch])
    del layers[-1]
    layers.add(name="loss", type="SoftmaxWithLoss", bottom=["fc", "label"], top=["loss"])
    with tempfile.NamedTemporaryFile("w") as file:
        print(solver, file=file, flush=True)
        return caffe.SGDSolver(file.name)


def main(request: Dict[str, Any]) -> Any:
    solver = make_solver(request)
    for images, labels in zip(request["images"], request["labels"]):
        solver.net.blobs["image"].data[...] = images
        solver.net.blobs["label"].data[...] = labels
        solver.step(1)

    solver.net.save(WEIGHTS)
    return caffe.Net(DEPLOY, caffe.TEST, weights=WEIGHTS).forward_all(image=request["test"])["prob"]
