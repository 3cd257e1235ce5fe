import math

import numpy as np
import onnx
import pytest

from onnxport._verify.logits import only_saturation
from onnxport._verify.measure import only_rounding, relative_error

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize(
    ("got", "want", "error"),
    [
        ([1e-9, 3e-9], [1e-9, 2e-9], 0.5),
        ([0, 0], [0, 0], 0),
        ([1e-20, 0], [0, 0], INF),
        ([NAN, -INF, 3], [NAN, -INF, 2], 0.5),
        ([NAN, 2], [1, 2], INF),
        ([1, 2], [NAN, 2], INF),
        ([INF], [-INF], INF),
        ([[1, 2]], [1, 2], INF),
        ([], [], 0),
    ],
)
def test_the_error_is_a_share_of_the_largest_value(got, want, error):
    assert relative_error(np.array(got), np.array(want)) == pytest.approx(error)


@pytest.mark.parametrize(("places", "step", "excused"), [(10, 1, True), (11, 1, False), (1, 2, False)])
def test_rounding_excuses_only_a_few_single_steps(places, step, excused):
    want = np.full(1000, 5, np.uint8)
    got = want.copy()
    got[:places] -= step
    assert only_rounding(got, want) == excused


@pytest.mark.parametrize(
    ("op", "off", "excused"), [("Sigmoid", 1e-7, True), ("Sigmoid", 1e-6, False), ("Exp", 1e-7, False)]
)
def test_saturation_excuses_only_the_error_of_the_runtimes_sigmoid(op, off, excused):
    graph = onnx.parser.parse_graph(f"g (float[1] x) => (float[1] y) {{ y = {op}(x) }}")
    assert only_saturation(graph, "y", np.array([1e-5 + off]), np.array([1e-5])) == excused
