"""The nets that `record.py` runs in Caffe2. Each tries several operators, and every blob named y... is compared."""

from tests.caffe2.cases import detection, elementwise, layers, networks, quantised, tensors

CASES = [*elementwise.CASES, *layers.CASES, *tensors.CASES, *networks.CASES, *quantised.CASES, *detection.CASES]
