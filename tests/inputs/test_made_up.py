"""The one maker of random inputs."""

import numpy as np
import onnx
import pytest

from onnxport._inputs.made_up import Style, made_up_feed, made_up_value
from onnxport.plugin import InvalidError, Role, TensorSpec, UsageError


def made(spec, style=None, role=None):
    return made_up_feed([spec], {"n": 50}, np.random.default_rng(0), style or Style(), {"x": role})["x"]


@pytest.mark.parametrize("shape", [(), (3,), ("n", 2)])
@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "uint8", "bool"])
def test_an_input_is_an_array_of_its_own_shape_and_type(shape, dtype):
    array = made(TensorSpec("x", shape, dtype), Style(["large", "ties"], positive_floats=True))
    assert isinstance(array, np.ndarray)
    assert (array.shape, array.dtype) == (tuple(50 if dim == "n" else dim for dim in shape), dtype)


def test_a_role_wins_over_the_style_and_an_index_fits_its_type():
    spec = TensorSpec("x", ("n", 20), "int8")
    assert set(made(spec, Style(integer=1)).flat) == {1}
    indices = made(spec, Style(integer=1), Role("index", 30_000))
    assert indices.min() >= 0
    assert indices.max() > 100


@pytest.mark.parametrize(("shape", "steps"), [((5, "n"), None), ((250,), 5)])
def test_markers_start_every_sequence_at_the_first_step(shape, steps):
    markers = made(TensorSpec("x", shape, "float32"), role=Role("markers", steps)).reshape(5, 50)
    assert not markers[0].any()
    assert set(markers[1:].flat) == {0, 1}


def test_an_input_that_cannot_be_made_is_refused():
    with pytest.raises(InvalidError, match="the test input 'x'"):
        made(TensorSpec("x", (10**6, 10**6), "float32"))
    kind = onnx.helper.make_tensor_type_proto(onnx.TensorProto.BFLOAT16, [2])
    with pytest.raises(UsageError, match="bfloat16 input 'x'"):
        made_up_value("x", kind, {}, np.random.default_rng(0))
