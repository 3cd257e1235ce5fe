"""The cases that are recorded in the real MXNet. Adding an operator means adding a row to one of these modules."""

from tests.mxnet.cases import elementwise, layers, numpy_mode, sequences, tensors

CASES = [*elementwise.CASES, *layers.CASES, *numpy_mode.CASES, *sequences.CASES, *tensors.CASES]
