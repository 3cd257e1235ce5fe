import random
from pathlib import Path

import pytest

from onnxport._formats.wire import encode_varint, field_header
from tests.caffe.building import (
    SMALL,
    SMALL_BLOBS,
    SMALL_LAYERS,
    SMALL_WEIGHTS,
    caffemodel,
    declare,
    field,
    layer,
    noise,
)
from tests.caffe.record import LAYERS
from tests.support.fixtures import load_fixtures
from tests.support.running import codes

IMAGE = declare(x=(1, 2, 4, 4))


def assert_refused(report, status, code, *words):
    assert (report.status, report.problems[0].code) == (status, code), report.problems
    said = " ".join(f"{problem.op} {problem.where} {problem.message}" for problem in report.problems)
    assert all(word in said for word in words), said
    assert not Path("net.onnx").exists()


@pytest.mark.parametrize(
    ("saved", "code", "words"),
    [
        (SMALL_WEIGHTS[:-9], "truncated_file", ["truncated"]),
        (field_header(100, 2**60), "truncated_file", ["missing"]),
        (b"version https://git-lfs.github.com/spec/v1\n", "lfs_pointer", ["git lfs pull"]),
        (b"\x89HDF\r\n\x1a\n", "corrupt_file", ["HDF5"]),
        (SMALL.encode(), "not_a_caffemodel", ["prototxt"]),
        (b"\x08\x01", "missing_weights", [".solverstate"]),
        (caffemodel(other=[noise(2)]), "missing_weights", ["another network", "other", "conv, fc"]),
        (caffemodel(conv=SMALL_BLOBS["conv"]), "missing_weights", ["1 layer", "fc", "--output conv"]),
        (caffemodel(conv=[noise((4, 3, 3, 3)), noise(4)]), "does_not_fit", ["'conv'", "[4, 3, 3, 3]", "[2, 3, 3, 3]"]),
        (caffemodel(conv=SMALL_BLOBS["conv"][:1]), "does_not_fit", ["needs 2 blobs"]),
        (caffemodel(conv=[field(7, field(1, encode_varint(2**30)))]), "corrupt_file", ["holds 0 numbers"]),
        (caffemodel(conv=[field(7, field(1, encode_varint(2**50)))]), "limit_exceeded", []),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_weights(export, saved, code, words):
    assert_refused(export(SMALL, saved), "invalid", code, *words)


def test_weights_that_are_not_named(export):
    assert_refused(export(SMALL), "usage", "no_weights", "--weights FILE", "--weights none")
    Path("other.caffemodel").write_bytes(SMALL_WEIGHTS)
    Path("another.caffemodel").write_bytes(SMALL_WEIGHTS)
    assert_refused(export(SMALL), "usage", "no_weights", "another.caffemodel, other.caffemodel")


@pytest.mark.parametrize("options", [{}, {"weights": "net.prototxt"}, {"framework": "caffe"}])
def test_a_caffemodel_with_no_graph_points_to_the_prototxt(export, options):
    report = export(SMALL, SMALL_WEIGHTS, source="net.caffemodel", **options)
    assert_refused(report, "usage", "not_a_prototxt", "net.prototxt --weights net.caffemodel")


def test_a_solver_as_the_source(export):
    assert_refused(export('net: "train.prototxt"\nbase_lr: 0.01'), "usage", "not_a_prototxt", "solver")


@pytest.mark.parametrize(
    ("options", "status", "code", "words"),
    [
        ({"inputs": "1,3,8,8"}, "invalid", "does_not_fit", ["'fc'", "[3, 8]", "[3, 72]", "input shapes"]),
        ({"inputs": "1,1,4,4"}, "invalid", "does_not_fit", ["'conv'", "[1, 1, 4, 4]"]),
        ({"inputs": "1,3,2,2"}, "invalid", "does_not_fit", ["smaller than the window"]),
        ({"inputs": "1,3,height,width"}, "unsupported", "unsupported_attribute", ["fixed size"]),
        ({"inputs": "1,3,4,4:uint8"}, "usage", "bad_input", ["float32"]),
        ({"inputs": "image=1,3,4,4"}, "usage", "unknown_input", ["data"]),
        ({"outputs": "conv1"}, "usage", "unknown_output", ["Did you mean conv"]),
        ({"outputs": "data"}, "usage", "bad_output", ["input"]),
    ],
)
def test_options_that_do_not_fit(export, options, status, code, words):
    assert_refused(export(SMALL, SMALL_WEIGHTS, **options), status, code, *words)


def test_a_missing_shape_gives_the_option_to_add(export):
    pooling = layer("Pooling", "kernel_size: 2 stride: 2", "image", "data")
    report = export('layer { type: "Data" top: "image" }' + pooling + SMALL_LAYERS, SMALL_WEIGHTS)
    assert_refused(report, "usage", "missing_input", "--input image=batch,3,8,8")


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        (SMALL.replace('"relu"', '"relu'), "syntax_error", ["line 3"]),
        (SMALL[:-3], "syntax_error", ["line 4", "truncated"]),
        (SMALL + 'layers { type: RELU bottom: "fc" top: "fc" }', "syntax_error", ["line 5", "mixed"]),
        (SMALL.replace('"ReLU"', "RELU"), "syntax_error", ["line 3", "quotes"]),
        (SMALL.replace("num_output: 2", "num_output: 2.5"), "does_not_fit", ["line 2", "num_output"]),
        (SMALL.replace('bottom: "data"', 'bottom: "image"'), "undefined_tensor", ["'image'"]),
        (SMALL.replace('name: "fc"', 'name: "conv"'), "does_not_fit", ["same name"]),
        (IMAGE + layer("Pooling", "kernel_size: 2", tops="a") + layer("Eltwise", "", "x a"), "does_not_fit", []),
        (IMAGE + layer("DummyData", "shape { dim: [99999, 99999] }", ""), "limit_exceeded", []),
        (declare(x=(), p=(1, 2, 4)) + layer("DetectionOutput", "num_classes: 2", "x x p"), "does_not_fit", []),
        (IMAGE + layer("Tile", "tiles: 99999999999"), "limit_exceeded", []),
    ],
    ids=lambda value: "" if len(value) > 20 else None,
)
def test_a_faulty_prototxt(export, text, code, words):
    assert_refused(export(text, SMALL_WEIGHTS), "invalid", code, *words)


def test_a_huge_untrained_layer_is_not_allocated(export):
    report = export(IMAGE + layer("InnerProduct", "num_output: 100000000"), weights="none")
    assert_refused(report, "invalid", "limit_exceeded")


def test_everything_unsupported_is_reported_at_once_by_name(export):
    text = (
        IMAGE
        + layer("ReLU", tops="a")
        + layer("Mystery", "depth { of: [1, 2] }", "a", "b", name="first")
        + layer("Mystery", "", "b", "c")
        + layer("Python", 'module: "proposal"', "c", "d")
        + layer("Pooling", "kernel_size: 2 hole: 2", "a", "e")
        + layer("TanH", "", "a", "f", extra="quantization_param { bits: 8 }")
    )
    report = export(text)
    assert_refused(report, "unsupported", "unsupported_operator", "'first'", "hole", "quantization_param", "--output a")
    counts = {problem.op: problem.count for problem in report.problems if problem.op}
    assert counts == {"Mystery": 2, "Python": 1, "Pooling": 1, "TanH": 1}


@pytest.mark.parametrize(
    ("layers", "word"),
    [
        (layer("Pooling", "kernel_size: 1 stride: 2"), "padding"),
        (layer("Pooling", "kernel_size: 2 pool: STOCHASTIC"), "stochastic"),
        (layer("Dropout", extra="phase: TRAIN"), "random"),
        (layer("BN", "var_eps: 0.1"), "forks"),
        (layer("ReLU", tops="a") + layer("Eltwise", "", "a x", "a"), "overwrites its input"),
        (layer("Split", tops="a b") + layer("ReLU", "", "a", "a") + layer("Concat", "", "a b"), "read later"),
        (layer("Flatten", tops="a") + layer("ReLU", "", "a", "a") + layer("TanH"), "read later"),
    ],
    ids=lambda value: "" if len(value) > 20 else None,
)
def test_what_has_no_sound_conversion_is_refused(export, layers, word):
    assert_refused(export(IMAGE + layers), "unsupported", "unsupported_attribute", word)


@pytest.mark.slow
def test_damaged_models_end_in_a_result_or_a_clear_error(export):
    rng = random.Random(0)
    odd = ["0", "-1", "-7", "1e30", "nan", "4294967296", "[]", "[1, 1]", '"x"', "WORD", "{ }", "true"]
    statuses = set()
    for fixture in load_fixtures(LAYERS):
        words = fixture.files["net.prototxt"].decode().split(" ")
        values = [index + 1 for index, word in enumerate(words) if word.endswith(":")]
        words[rng.choice(values)] = rng.choice(odd)
        saved = bytearray(fixture.files.get("net.caffemodel", SMALL_WEIGHTS))
        if rng.random() < 0.3:
            saved[rng.randrange(len(saved))] = rng.randrange(256)
        report = export(" ".join(words), saved)
        assert not {"internal_error", "checker_failed"} & set(codes(report.problems)), (" ".join(words), report)
        statuses.add(report.status)
    assert {"ok", "invalid"} <= statuses
