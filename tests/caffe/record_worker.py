"""Gives networks random weights and runs them in the real Caffe, each in a child process, since a fault aborts."""

import os
import pickle
import tempfile

import numpy as np


def main(request):
    os.environ["GLOG_minloglevel"] = "2"  # noqa: SIM112 (glog spells it so)
    import caffe

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        return [_in_child(caffe, case) for case in request]


def _in_child(caffe, case):
    """None if Caffe refuses the network."""
    child = os.fork()
    if child == 0:
        try:
            with open("result", "wb") as file:
                pickle.dump(_record(caffe, case), file)
            os._exit(0)
        finally:
            os._exit(1)
    if os.waitpid(child, 0)[1]:
        return None
    with open("result", "rb") as file:
        return pickle.load(file)


def _record(caffe, case):
    with open("net.prototxt", "w") as file:
        file.write(case["text"])
    net = caffe.Net("net.prototxt", caffe.TEST)
    rng = np.random.RandomState(case["seed"])
    for layer in net.layers:
        for index, blob in enumerate(layer.blobs):
            values = rng.standard_normal(blob.data.shape) / np.sqrt(np.prod(blob.data.shape[1:]))
            positive = layer.type == "BatchNorm" and index > 0
            blob.data[...] = np.round(np.abs(values) * 32 + 16 if positive else values * 32) / 32
    net.save("net.caffemodel")
    outputs = []
    for feed in case["feeds"]:
        if not (outputs and case["is_stream"]):
            net = caffe.Net("net.prototxt", caffe.TEST, weights="net.caffemodel")
        for name, array in feed.items():
            net.blobs[name].reshape(*array.shape)
            net.blobs[name].data[...] = array
        outputs.append({name: array.copy() for name, array in net.forward().items()})
    return {"caffemodel": np.fromfile("net.caffemodel", np.uint8), "outputs": outputs}
