"""A chain of dense layers with seeded weights, as large as asked."""

import cntk as C
import numpy as np


def main(request):
    width, rng = request["width"], np.random.default_rng(0)
    x = C.input_variable(width, name="x")
    for _ in range(request["layers"]):
        weight = rng.standard_normal((width, width), np.float32) * np.float32(width**-0.5)
        x = C.tanh(C.times(x, C.parameter(init=weight)))
    C.alias(x, "y").save(request["path"])
