"""Arrays as people save them give what a clean file gives."""

import argparse
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxport
from onnxport._formats import arrays
from onnxport._inputs.matching import feed_from
from onnxport.plugin import InvalidError, TensorSpec, UsageError
from tests.optimize.models import normal, save
from tests.support.folders import EXAMPLES
from tests.support.running import codes

X = normal(4, 3)
SPEC = TensorSpec("x", ("batch", 3), "int64")

pytestmark = pytest.mark.usefixtures("empty_folder")


@pytest.fixture
def model():
    return save("model.onnx", "g (float[batch, 3] x) => (float[batch, 3] y) { y = Neg (x) }")


def with_torch(make, **options):
    def write(path):
        import torch

        torch.save(make(torch), path, **options)

    return pytest.param(write, marks=pytest.mark.slow)


def npz(write=np.savez, **named):
    def save_as(path):
        with open(path, "wb") as file:
            write(file, **named)

    return save_as


def safetensors(path):
    from safetensors.numpy import save_file

    save_file({"x": X, "count": np.int64([4])}, path)


@pytest.mark.parametrize(
    "write",
    [
        npz(x=X, files=["a", "b", "c", "d"], version="1.0", notes=np.array([{}], object)),
        npz(np.savez_compressed, features=np.asfortranarray(X.astype(">f8")), classes=np.arange(4)),
        safetensors,
        lambda path: onnx.save_tensor(onnx.numpy_helper.from_array(X, "other"), path, format="protobuf"),
        with_torch(lambda torch: torch.tensor(X)),
        with_torch(lambda torch: torch.tensor(np.pad(X, 1).T).T[1:-1, 1:-1], pickle_protocol=4),
        with_torch(lambda torch: torch.nn.Parameter(torch.tensor(X)), _use_new_zipfile_serialization=False),
        with_torch(lambda torch: (torch.tensor(X), torch.arange(4))),
        with_torch(lambda torch: {"x": torch.tensor(X), "args": argparse.Namespace(a=1), "y": [0, 1], "n": np.ones(2)}),
    ],
)
def test_every_command_reads_it_by_its_content(model, write):
    write("data.bin")
    np.testing.assert_array_equal(onnxport.run(model, data="data.bin").raise_for_status().arrays["y"], -X)
    assert onnxport.optimize(model, "simple.onnx", data="data.bin").raise_for_status().samples == 4


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bfloat16", "float16", "float64", "int64", "int8", "uint8", "bool"])
def test_each_type_of_tensor(kind):
    import torch
    from safetensors.torch import save_file

    tensor = (torch.tensor(X).abs() * 3).to(getattr(torch, kind))
    torch.save(tensor, "a.pt")
    save_file({"": tensor}, "a.safetensors")
    for name in ("a.pt", "a.safetensors"):
        np.testing.assert_array_equal(arrays.read_arrays(name)[""], tensor.double().numpy())


def test_no_code_runs_from_a_file_of_torch(model):
    class Writes:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    with zipfile.ZipFile("a.pt", "w") as archive:
        archive.writestr("a/data.pkl", pickle.dumps({"x": Writes()}))
    assert codes(onnxport.run(model, data="a.pt").problems) == ["data_does_not_fit"]
    assert not Path("ran").exists()


@pytest.mark.slow
def test_a_truncated_file_of_torch_is_named_as_one():
    import torch

    torch.save(torch.ones(999), "a.pt")
    Path("a.pt").write_bytes(Path("a.pt").read_bytes()[:2000])
    with pytest.raises(InvalidError, match=r"from torch\.save"):
        arrays.read_arrays("a.pt")


def test_what_is_left_out_is_named(model):
    np.savez("a.npz", x=X, y=np.arange(4), files=list("abcd"))
    (warning,) = onnxport.run(model, data="a.npz").warnings
    assert "does not take y, files" in warning.message


def test_a_large_array_is_mapped(monkeypatch):
    monkeypatch.setattr(arrays, "_MOST_LOADED", 16)
    np.savez("a.npz", first=np.arange(3), x=np.asfortranarray(X))
    found = arrays.read_arrays("a.npz")["x"]
    assert isinstance(found.base, np.memmap)
    np.testing.assert_array_equal(found, X)


def test_onnx_test_data_is_a_recording(model):
    for number, sign in enumerate((-1, 1)):
        Path(folder := f"case/test_data_set_{number}").mkdir(parents=True)
        onnx.save_tensor(onnx.numpy_helper.from_array(X), f"{folder}/input_0.pb")
        onnx.save_tensor(onnx.numpy_helper.from_array(sign * X), f"{folder}/output_0.pb")
    assert onnxport.compare(model, runtimes="onnxruntime", data="case/test_data_set_0").reference == "recorded"
    assert onnxport.compare(model, runtimes="onnxruntime", data="case").status == "mismatch"


@pytest.mark.parametrize("name", ["image", "pixels"])
def test_the_classes_beside_the_samples_give_no_input(no_environments, name):
    with np.load(EXAMPLES / "mxnet/io.npz") as recorded:
        np.savez("a.npz", **{name: recorded["in/image"]}, y=np.arange(16))
    report = onnxport.export(EXAMPLES / "mxnet", "a.onnx", data="a.npz").raise_for_status()
    assert [str(spec) for spec in report.inputs] == ["image [batch, 1, 8, 8] float32"]


@pytest.mark.slow
def test_nor_do_they_for_pytorch():
    import torch

    np.savez("a.npz", features=X, y=np.arange(4))
    assert len(onnxport.export(torch.nn.Linear(3, 2), "a.onnx", data="a.npz").raise_for_status().inputs) == 1


def test_a_lone_array_needs_no_name_and_takes_the_models_type():
    assert feed_from({"": np.ones((2, 3), ">f8")}, [SPEC], "x.npy")["x"].dtype == np.int64


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"train": np.ones((2, 3)), "test": np.ones((1, 3))}, "no array for the input 'x'"),
        ({"x": np.ones((2, 4))}, r"is \[2, 4\], but the model takes \[batch, 3\]"),
        ({"x": np.full((2, 3), 0.5)}, "not int64"),
    ],
)
def test_data_that_does_not_fit(given, cause):
    with pytest.raises(UsageError, match=cause):
        feed_from(given, [SPEC], "io.npz")
