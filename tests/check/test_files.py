"""Files that are no ONNX model, and weights that are not where they should be."""

import gzip
import os
import random
import zipfile

import numpy as np
import onnx
import pytest

from onnxport._check.examine import examine
from tests.check.models import DENSE, FIVE_FAULTS, WEIGHTS, assert_clean, build, only_fault, only_warning, save
from tests.support.running import codes

SOUND = build(DENSE, w=WEIGHTS).SerializeToString()
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 4096\n"
PROTOTXT = b'name: "net"\nlayer { name: "data" type: "Input" top: "data" }\n'


@pytest.mark.parametrize(
    ("content", "code", "words"),
    [
        (b"", "empty_file", "empty"),
        (SOUND[: len(SOUND) // 2], "truncated_file", "truncated"),
        (SOUND[:2], "no_graph", "truncated"),
        (SOUND[:-6], "missing_opset", "truncated"),
        (LFS, "lfs_pointer", "git lfs pull"),
        (b"\n<!DOCTYPE html><html></html>", "html_page", "HTML"),
        (gzip.compress(SOUND), "archive", "gzip"),
        (b"Entry not found\n", "not_onnx", "text"),
        (bytes(5000), "not_onnx", "zeros"),
        (b"\x1c\0\0\0TFL3" + bytes(40), "not_onnx", "TensorFlow Lite"),
        (SOUND.replace(b"dense", b"de\xffse"), "corrupt_file", "not text"),
        (PROTOTXT, "other_framework", "onnxport export --from caffe "),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_says_what_the_file_really_is(tmp_path, content, code, words):
    (tmp_path / "model.onnx").write_bytes(content)
    problem = only_fault(examine(str(tmp_path / "model.onnx")), code)
    assert words in problem.message
    assert problem.file == str(tmp_path / "model.onnx")


def test_renamed_pytorch_file_gets_the_export_command(tmp_path):
    with zipfile.ZipFile(tmp_path / "my model.onnx", "w") as archive:
        for name in ("data.pkl", "constants.pkl", "version"):
            archive.writestr(f"model/{name}", b"\x80\x02}.")
    problem = only_fault(examine(str(tmp_path / "my model.onnx")), "other_framework")
    assert problem.message.endswith(f"onnxport export --from pytorch '{tmp_path}/my model.onnx'")


def test_missing_file_and_folder(tmp_path):
    only_fault(examine(str(tmp_path / "absent.onnx")), "missing_file")
    only_fault(examine(str(tmp_path)), "not_a_file")


def with_data(folder, location="model.data", weights=WEIGHTS):
    """A model in `folder` whose weights are said to be at `location`, and are in `model.data`."""
    folder.mkdir(parents=True, exist_ok=True)
    model = build(DENSE, w=weights)
    tensor = model.graph.initializer[0]
    (folder / "model.data").write_bytes(tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, location, 0, len(tensor.raw_data))
    tensor.ClearField("raw_data")
    return str(save(folder / "model.onnx", model))


def test_sound_external_data(tmp_path):
    assert_clean(examine(with_data(tmp_path)))


@pytest.mark.parametrize(
    ("content", "code"), [(None, "external_data_missing"), (bytes(100), "external_data_short"), (LFS, "lfs_pointer")]
)
def test_data_file_that_is_not_whole(tmp_path, content, code):
    model = with_data(tmp_path)
    (tmp_path / "model.data").unlink()
    if content:
        (tmp_path / "model.data").write_bytes(content)
    assert "model.data" in only_fault(examine(model), code).message


def test_data_file_that_is_a_pipe_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    only_fault(examine(with_data(tmp_path, "pipe")), "external_data_missing")


def test_link_to_a_sibling_runs_with_a_warning(tmp_path):
    (tmp_path / "link").symlink_to("model.data")
    result = examine(with_data(tmp_path, "link"))
    only_warning(result, "external_data_symlink")
    assert result.runs


def test_a_second_hard_link_to_the_data_is_a_warning(tmp_path):
    model = with_data(tmp_path)
    (tmp_path / "other").hardlink_to(tmp_path / "model.data")
    assert "onnx.load" in only_warning(examine(model), "external_data_hard_link").message


@pytest.mark.parametrize("location", ["../model.data", "{}/model.data", "link", "up/model.data", "..\\model.data"])
def test_nothing_is_read_from_outside_the_folder(tmp_path, location):
    with_data(tmp_path, weights=WEIGHTS * np.nan)  # reading these would add a fault
    model = with_data(tmp_path / "inner", location.format(tmp_path))
    (tmp_path / "inner/link").symlink_to("../model.data")
    (tmp_path / "inner/up").symlink_to("..")
    result = examine(model)
    only_fault(result, "external_data_outside")
    assert not result.runs


def test_constant_node_cannot_point_outside_either(tmp_path):
    model = build("g () => (float[2] y) { y = Constant <value = float[2] {1, 2}> () }")
    tensor = model.graph.node[0].attribute[0].t
    tensor.ClearField("float_data")
    tensor.data_location = tensor.EXTERNAL
    tensor.external_data.add(key="location", value="../secret")
    only_fault(examine(str(save(tmp_path / "model.onnx", model))), "external_data_outside")


def test_hugging_face_cache_layout(tmp_path):
    with_data(tmp_path / "blobs")
    save(tmp_path / "blobs/single", DENSE, w=WEIGHTS)
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "model.data", "single"):
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{name}")
    assert_clean(examine(str(tmp_path / "snapshot/single")))
    result = examine(str(tmp_path / "snapshot/model.onnx"))
    only_warning(result, "external_data_symlink")
    assert result.runs


@pytest.mark.parametrize("size", [2, 32])
def test_weights_that_do_not_fill_their_shape(tmp_path, size):
    model = build(DENSE.replace("32", str(size)), w=WEIGHTS[:size, :size])
    model.graph.initializer[0].raw_data = model.graph.initializer[0].raw_data[:-4]
    assert "'w'" in only_fault(examine(str(save(tmp_path / "model.onnx", model))), "bad_tensor").message


@pytest.mark.slow
def test_damaged_bytes_never_give_an_internal_error(tmp_path):
    rng = random.Random(0)
    seeds = [build(FIVE_FAULTS).SerializeToString(), build(DENSE, w=WEIGHTS[:4, :4]).SerializeToString()]
    found = set()
    for _ in range(400):
        data = bytearray(rng.choice(seeds))
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 255, rng.randrange(128)])
        (tmp_path / "model.onnx").write_bytes(data)
        found.update(codes(examine(str(tmp_path / "model.onnx"), run=False).problems))
    assert "internal_error" not in found
    assert len(found) > 10
