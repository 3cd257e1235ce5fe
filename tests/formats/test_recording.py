import io

import numpy as np
import pytest

from onnxport._formats.recording import Recording, feed_from, read_recording, write_recording
from onnxport.plugin import InvalidError, TensorSpec, UsageError

SPEC = TensorSpec("x", ("batch", 3), "int64")


def test_round_trip(tmp_path):
    with open(tmp_path / "io.npz", "wb") as file:
        write_recording(file, Recording({"a/b": np.arange(3)}, {"file": np.ones((2, 2), np.float32)}))
    recording = read_recording(tmp_path / "io.npz")
    assert recording.inputs["a/b"].tolist() == [0, 1, 2]
    assert recording.outputs["file"].dtype == np.float32


def test_a_lone_array_needs_no_name_and_takes_the_models_type(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((2, 3), ">f8"))
    assert feed_from(read_recording(tmp_path / "x.npy").inputs, [SPEC], "x.npy")["x"].dtype == np.int64


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"a": np.ones((2, 3)), "b": np.ones(1)}, "no array for the input 'x'"),
        ({"x": np.ones((2, 4))}, r"is \[2, 4\], but the model takes \[batch, 3\]"),
        ({"x": np.full((2, 3), 0.5)}, "not int64"),
    ],
)
def test_data_that_does_not_fit(arrays, cause):
    with pytest.raises(UsageError, match=cause):
        feed_from(arrays, [SPEC], "io.npz")


def test_pickles_are_not_loaded(tmp_path):
    np.savez(tmp_path / "io.npz", x=np.array([{}], object))
    with pytest.raises(InvalidError, match="holds object"):
        read_recording(tmp_path / "io.npz")


@pytest.mark.parametrize(("shape", "cause"), [((10**12,), "pass the limit"), ((10**8,), "truncated")])
def test_a_declared_size_is_not_allocated(tmp_path, shape, cause):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    (tmp_path / "x.npy").write_bytes(header.getvalue())
    with pytest.raises(InvalidError, match=cause):
        read_recording(tmp_path / "x.npy")
