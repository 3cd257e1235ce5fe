"""Loads v1 files and runs them."""

import os
import tempfile

import cntk as C
import numpy as np


def main(request):
    return [_run(**item) for item in request]


def _run(file, feeds, outputs):
    """Inputs and outputs are [batch, sequence, ...]."""
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model")
        file.tofile(path)
        model = C.Function.load(path)
    function = C.combine([output for name in outputs for output in model.outputs if output.name == name])
    answers = [function.forward({function.arguments[0]: list(feed)}, function.outputs)[1] for feed in feeds]
    return [{output.name: np.array(array) for output, array in answer.items()} for answer in answers]
