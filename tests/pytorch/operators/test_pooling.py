import pytest
from torch.nn import functional

from tests.pytorch.helpers import graph
from tests.pytorch.operators.comparing import assert_all_agree

pytestmark = pytest.mark.slow


def test_windows_follow_the_sides_of_the_input():
    def variants(x):
        values, indices = functional.adaptive_max_pool2d(x.round(), (3, 2), return_indices=True)
        return {
            "values": values,
            "indices": indices,
            "average_1d": functional.adaptive_avg_pool1d(x[0, 0], 4),
            "average_2d": functional.adaptive_avg_pool2d(x, (None, 7)),
            "average_3d": functional.adaptive_avg_pool3d(x, (3, 1, 2)),
            "maximum_1d": functional.adaptive_max_pool1d(x[0], 1),
            "maximum_3d": functional.adaptive_max_pool3d(x[None], (1, None, 5)),
            "area": functional.interpolate(x, size=(3, x.shape[2]), mode="area"),
        }

    assert_all_agree(variants, "batch,2,h,w", (1, 2, 1, 1), (3, 2, 13, 20), (2, 2, 14, 3), dims={"h": 6, "w": 14})


def test_fixed_windows_that_overlap():
    def variants(x):
        return {"average": functional.adaptive_avg_pool2d(x, (3, 9)), "maximum": functional.adaptive_max_pool2d(x, 3)}

    assert_all_agree(variants, "batch,2,8,5", (3, 2, 8, 5))


def test_even_windows_are_plain_pooling():
    def variants(x):
        return {
            "average": functional.adaptive_avg_pool2d(x, (2, 3)),
            "maximum": functional.adaptive_max_pool2d(x, (2, 3)),
            "mean": functional.adaptive_avg_pool2d(x, 1),
        }

    assert_all_agree(variants, "batch,2,8,6", (3, 2, 8, 6))
    assert [node.op_type for node in graph().node] == ["AveragePool", "MaxPool", "ReduceMean"]
