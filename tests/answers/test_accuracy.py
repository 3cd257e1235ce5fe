"""`--truth`. The models tell numbers apart at a threshold, so the right figures can be counted by hand."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import onnxport
from onnxport._optimize import sampling
from tests.optimize.models import normal, save
from tests.support.folders import EXAMPLES
from tests.support.running import cli, codes

LEVELS = np.arange(601, dtype=np.float32)[:, None] + 0.5
HIGH = (LEVELS[:, 0] > 300).astype(int)
ENDINGS = {
    "scores": ("float[{0}, 2]", "y = Identity (scores)"),
    "a label": ("int64[{0}]", "y = ArgMax <axis = 1, keepdims = 0> (scores)"),
    "a logit": ("float[{0}, 1]", "y = MatMul (scores, second)"),
    "a probability": ("float[{0}, 1]", "z = MatMul (scores, second) y = Sigmoid (z)"),
}

pytestmark = pytest.mark.usefixtures("empty_folder")


def threshold(path, at, batch="batch", ending="scores", **metadata):
    kind, last = ENDINGS[ending]
    text = f"g (float[{batch}, 1] x) => ({kind.format(batch)} y) {{ scores = Gemm (x, w, b) {last} }}"
    weights = {"w": np.float32([[-1, 1]]) / 64, "b": np.float32([at, -at]) / 64, "second": np.float32([[0], [1]])}
    return save(path, text, metadata={f"onnxport.{key}": value for key, value in metadata.items()}, **weights)


def ramp(classes, **metadata):
    """Its class is the photo's grey level."""
    nodes = "f = Flatten (x) d = Sub (f, at) a = Abs (d) y = Neg (a)"
    text = f"g (float[1, 1, 1, 1] x) => (float[1, {classes}] y) {{ {nodes} }}"
    stored = {f"onnxport.{key}": value for key, value in metadata.items()}
    return save("ramp.onnx", text, metadata=stored, at=np.arange(classes, dtype=np.float32))


def photos(**folders):
    for folder, levels in folders.items():
        Path("val", folder).mkdir(parents=True)
        for number, level in enumerate(levels):
            Image.new("L", (1, 1), level).save(f"val/{folder}/{number}.png")
    return {"image": "val", "truth": "folders", "preprocess": "none"}


@pytest.mark.parametrize(("batch", "ending"), [*(("batch", ending) for ending in ENDINGS), (64, "scores")])
def test_every_sample_counts(batch, ending):
    np.savez("val.npz", x=LEVELS, y=HIGH)
    stages, model = [], threshold("a.onnx", 330, batch, ending)
    found = onnxport.run(model, data="val.npz", truth="y", progress=stages.append).raise_for_status().accuracy
    assert (found.samples, found.original, found.result) == (601, None, 571 / 601)
    assert any("of 601 samples" in stage for stage in stages)


@pytest.mark.parametrize("truth", [HIGH[:, None] * 1.0, np.eye(2)[HIGH], np.array(["low", "high"])[HIGH], "y.npy"])
def test_the_truth_as_people_keep_it(truth):
    np.save("y.npy", HIGH)
    np.savez("val.npz", x=LEVELS, **({} if isinstance(truth, str) else {"y": truth}))
    model = threshold("a.onnx", 330, labels='["Low", "High"]')
    report = onnxport.run(model, data="val.npz", truth=truth if isinstance(truth, str) else "y")
    assert (report.raise_for_status().accuracy.result, report.warnings) == (571 / 601, [])


@pytest.mark.parametrize(
    ("truth", "cause"),
    [
        (HIGH + 1, "from 1 to 2"),
        (HIGH[:9], "has 9 entries"),
        (HIGH / 2, "gives no classes"),
        (None, "neither an array"),
    ],
)
def test_a_truth_that_does_not_fit(truth, cause):
    np.savez("val.npz", x=LEVELS, **({} if truth is None else {"y": truth}))
    report = onnxport.run(threshold("a.onnx", 330), data="val.npz", truth="y")
    assert (report.status, cause in report.problems[0].message) == ("usage", True), report


def test_folders_match_labels_by_name():
    model = ramp(3, labels='["tabby, tabby cat", "Golden retriever", "ant"]')
    assert onnxport.run(model, **photos(golden_retriever=[1, 1, 2], tabby=[0])).accuracy.result == 0.75


@pytest.mark.parametrize(
    ("text", "folders"),
    [
        ("n00000003 red\nn00000001 green\nn00000002 blue\n", ("n00000003", "n00000002")),
        ("3: blue\n1: red\n2: green", "13"),
    ],
)
def test_folders_match_the_synsets_or_numbers_of_the_labels(text, folders):
    Path("labels.txt").write_text(text)
    options = photos(**{folders[0]: [0], folders[1]: [2]})
    assert onnxport.run(ramp(3), labels="labels.txt", **options).raise_for_status().accuracy.result == 1


def test_the_truth_chooses_its_part_of_the_data():
    np.savez("all.npz", x_train=LEVELS, y_train=1 - HIGH, x_test=LEVELS[::-1], y_test=HIGH[::-1])
    assert onnxport.run(threshold("a.onnx", 300), data="all.npz", truth="y_test").accuracy.result == 1


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"labels": ["dark", "black"]}, {"mean": -1}])
def test_each_side_goes_by_its_own_labels_and_preparation(change):
    onnxport.optimize(ramp(2), "a.onnx", labels=["black", "dark"], preprocess="none").raise_for_status()
    photos(black=[0, 0, 0], dark=[1])
    onnxport.optimize("a.onnx", "b.onnx", **change).raise_for_status()
    compared = onnxport.compare("a.onnx", "b.onnx", image="val", truth="folders")
    for report in (compared, onnxport.optimize("a.onnx", "c.onnx", images="val", truth="folders", **change)):
        assert "accuracy_drop" in codes(report.problems)
        assert (report.accuracy.original, report.accuracy.result) == (1, 0 if "labels" in change else 0.25)
        assert vars(report.accuracy.changed[0]) == {
            "sample": "val/black/0.png",
            "truth": "black",
            "original": "black",
            "result": "dark",
        }


def test_a_misspelt_folder_is_not_numbered_in_its_place():
    report = onnxport.run(ramp(3, labels='["dog", "cat", "ant"]'), **photos(dog=[0], cat=[1], aunt=[2]))
    assert "no label 'aunt'" in report.problems[0].message


def test_too_few_folders_cannot_be_numbered():
    assert codes(onnxport.run(ramp(3), **photos(a=[0], c=[2])).problems) == ["bad_truth"]


@pytest.mark.parametrize(("order", "words"), [(str, "sorted order"), (int, "numbers")])
def test_numbered_folders_are_read_as_the_model_was_trained(order, words):
    names = sorted(map(str, range(12)), key=order)
    found = onnxport.run(ramp(12), **photos(**{name: [index] for index, name in enumerate(names)})).accuracy
    assert found.result == 1
    assert words in found.truth


@pytest.mark.parametrize("names", [("a/images", "b/images"), ("test/a", "val/b"), ("val/a", "val/b")])
def test_nested_folders(names):
    assert onnxport.run(ramp(2), **photos(**{names[0]: [0, 0], names[1]: [1]})).accuracy.result == 1


def test_a_guessed_preparation_gives_no_accuracy():
    options = photos(a=[0], b=[1]) | {"preprocess": None}
    assert codes(onnxport.run(ramp(2), **options).problems) == ["missing_preprocessing"]


@pytest.mark.slow
def test_compare_names_the_samples_that_changed_and_gates_the_drop():
    np.savez("val.npz", x=LEVELS, y=HIGH)
    files, options = (threshold("a.onnx", 300), threshold("b.onnx", 312)), {"data": "val.npz", "truth": "y"}
    stages = []
    report = onnxport.compare(*files, tolerance=100, progress=stages.append, **options)
    assert (report.status, codes(report.problems), report.samples) == ("mismatch", ["accuracy_drop"], 601)
    assert (report.accuracy.original, report.accuracy.result) == (1, 589 / 601)
    assert [vars(x) for x in report.accuracy.changed] == [
        {"sample": f"val.npz[{row}]", "truth": 1, "original": 1, "result": 0} for row in range(300, 312)
    ]
    assert any("of 601 samples" in stage for stage in stages)
    assert onnxport.compare(*files, tolerance=100, max_accuracy_drop=0.02, **options).ok
    shown = cli("compare", *files, "--data", "val.npz", "--truth", "y")
    assert "100.00% -> 98.00% on 601 samples" in shown.stdout
    assert "differs from a.onnx" in shown.stderr
    assert "the accuracy on 601 samples falls" in shown.stderr


@pytest.mark.live("openvino")
def test_another_runtime():
    np.savez("val.npz", x=LEVELS, y=HIGH)
    report = onnxport.run(threshold("a.onnx", 330), data="val.npz", truth="y", runtime="openvino")
    assert report.raise_for_status().accuracy.result == 571 / 601


def dense():
    text = "g (float[batch, 32] x) => (float[batch, 16] y) { y = MatMul (x, w) }"
    return save("a.onnx", text, w=normal(32, 16))


@pytest.mark.slow
def test_optimize_calibrates_on_some_and_is_judged_on_all():
    x = normal(3000, 32)
    np.savez("val.npz", x=x, y=(x @ normal(32, 16)).argmax(1))
    options = {"precision": "int8", "data": "val.npz", "truth": "y"}
    report = onnxport.optimize(dense(), "b.onnx", max_accuracy_drop=0, **options)
    assert (codes(report.problems), report.samples, report.accuracy.original) == (["accuracy_drop"], 3000, 1)
    assert report.calibration_samples <= 512
    assert not Path("b.onnx").exists()
    found = onnxport.optimize("a.onnx", "b.onnx", max_accuracy_drop=0.1, **options).raise_for_status().accuracy
    assert len(found.changed) == round(3000 * (1 - found.result)) > 0


@pytest.mark.slow
def test_a_sample_that_the_search_did_not_hold_still_counts(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_HELD", 16)
    x = normal(400, 32)
    x[399] *= 3e4  # it overflows float16
    text = "g (float[batch, 32] x) => (float[batch, 16] y) { y = MatMul (x, w) }"
    report = onnxport.optimize(save("a.onnx", text, w=normal(32, 16)), "b.onnx", precision="fp16", data=x)
    assert report.raise_for_status().similarity > 0.999
    assert np.isfinite(onnxport.run("b.onnx", data=np.save("x.npy", x) or "x.npy").arrays["y"]).all()


def test_export_takes_the_original_from_a_recording_of_the_samples(no_environments):
    with np.load(EXAMPLES / "cntk/io.npz") as recorded:
        truth = recorded["out/prob"].argmax(1)
        truth[:4] = (truth[:4] + 1) % 10
        np.savez("io.npz", **recorded, y=truth)
        np.savez("val.npz", x=recorded["in/image"], y=truth)
    source = EXAMPLES / "cntk/digits.model"
    found = onnxport.export(source, "a.onnx", expect="io.npz", truth="y").raise_for_status().accuracy
    assert (found.samples, found.original, found.result) == (16, 0.75, 0.75)
    alone = onnxport.export(source, "a.onnx", data="val.npz", truth="y")
    assert (alone.accuracy.original, alone.accuracy.result) == (None, 0.75)
    assert "accuracy_not_compared" in codes(alone.warnings)
    assert onnxport.export(source, "a.onnx", data="val.npz", truth="y", max_accuracy_drop=0.1).status == "unavailable"
