import numpy as np
import pytest

from onnxport._base.dims import allows, size_of, solve
from onnxport._base.problems import UsageError
from onnxport._base.specs import example_sizes, parse_input
from onnxport._inputs.axes import shapes_of


def samples(**shapes):
    return [dict(zip(shapes, map(np.ones, sample), strict=True)) for sample in zip(*shapes.values(), strict=True)]


def test_formulas():
    assert parse_input("x=1,14*rows,width/2,past+seq").shape == (1, "14*rows", "width/2", "past+seq")
    assert [size_of(dim, {"n": 7}) for dim in ("14*n", "n/2", "2*n+1")] == [98, 4, 15]
    assert (solve("14*n", 98), allows("14*n", 98), allows("14*n", 99)) == ({"n": 7}, True, False)
    assert example_sizes([parse_input("1,3,h,w"), parse_input("1,3,h/3,w")], {})["h"] % 3 == 0


@pytest.mark.parametrize("text", ["0*n", "n/0", "n*m", "n-1", "14*"])
def test_other_arithmetic_is_refused(text):
    with pytest.raises(UsageError, match="14\\*rows or width/2"):
        parse_input(f"1,{text}")


def test_axes_that_change_together_get_a_formula():
    found = samples(frame=[(1, 3, 16, 20), (1, 3, 24, 36)], state=[(1, 2, 8, 10), (1, 2, 12, 18)])
    assert shapes_of(found, dynamic_batch=True) == {
        "frame": ("batch", 3, "height", "width"),
        "state": ("batch", 2, "height/2", "width/2"),
    }


def test_the_model_decides_on_multiples_and_on_sizes_that_are_equal_by_chance():
    def probe(feed):
        return None if feed["x"].shape[2] % 14 or feed["x"].shape[3] % 14 else [feed["x"]]

    found = samples(x=[(1, 3, 28, 28), (1, 3, 56, 56)])
    assert shapes_of(found, dynamic_batch=True, probe=probe) == {"x": ("batch", 3, "14*rows", "14*columns")}


def test_a_batch_of_sequences_is_no_image():
    assert shapes_of(samples(ids=[(2, 5), (3, 7)]), dynamic_batch=True) == {"ids": ("batch", "length")}


@pytest.mark.parametrize(("function", "name"), [(np.negative, "batch"), (lambda x: np.cumsum(x, 0), "length")])
def test_a_first_axis_that_grows_is_a_batch_only_if_its_rows_do_not_mix(function, name):
    found = samples(x=[(2, 1), (3, 1)])
    assert shapes_of(found, dynamic_batch=True, probe=lambda feed: [function(feed["x"])]) == {"x": (name, 1)}
