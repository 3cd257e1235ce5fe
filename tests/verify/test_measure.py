import math

import numpy as np
import pytest

from onnxport._verify.measure import relative_error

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
