"""Runs networks with fork layers in OpenCV, whose Caffe importer went with its version 4."""

import cv2


def main(request):
    return [[_run(case, feed) for feed in case["feeds"]] for case in request]


def _run(case, feed):
    net = cv2.dnn.readNetFromCaffe(case["prototxt"].copy(), case["caffemodel"].copy())
    net.enableFusion(False)
    for name, array in feed.items():
        net.setInput(cv2.Mat(array.copy(), wrap_channels=False), name)
    y = net.forward()
    if "DetectionOutput" in net.getLayerTypes():  # OpenCV fills up to keep_top_k with rows of zeros
        y = y[:, :, y[0, 0].any(axis=1)]
    return {"y": y}
