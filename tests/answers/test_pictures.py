"""Detections, drawings, label maps and mean images."""

import numpy as np
import onnx
import pytest
from PIL import Image

import onnxport
from onnxport._answers.detections import find_detections
from onnxport._formats.wire import field_header
from tests.optimize.models import save
from tests.support.running import cli, codes

BOXES = np.float32([[1, 2, 5, 6], [0, 0, 4, 4]])
SCORES, CLASSES = np.float32([0.25, 0.75]), np.float32([2, 1])


@pytest.fixture(autouse=True)
def photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = np.zeros((40, 80, 3), np.uint8)
    pixels[:, :40, 0], pixels[:, 40:, 2] = 200, 100
    Image.fromarray(pixels).save("photo.png")


def model(body, inputs="float[1,3,8,8] x", **constants):
    text = f'<ir_version: 8, opset_import: ["" : 18]> g ({inputs}) => (float[a,b,c,d] y) {{ {body} }}'
    made = onnx.parser.parse_model(text)
    made.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
    onnx.save(made, "model.onnx")
    return "model.onnx"


def run(path, **options):
    return onnxport.run(path, image="photo.png", **{"preprocess": "none", **options}).raise_for_status()


@pytest.mark.parametrize(
    "outputs",
    [
        [np.column_stack([[0, 0], CLASSES, SCORES, BOXES])[None, None]],
        [np.vstack([np.column_stack([CLASSES, SCORES, BOXES]), -np.ones(6)])[None]],
        [np.column_stack([BOXES + 0.5, SCORES, CLASSES])],
        [BOXES, CLASSES.astype(np.int64), SCORES],
        [CLASSES[None, :, None], SCORES[None, :, None], BOXES[None]],
    ],
    ids=["SSD", "MXNet", "YOLO", "torchvision", "GluonCV"],
)
def test_each_layout_gives_the_same_detections(outputs):
    found = find_detections(dict(zip("abc", outputs, strict=False)), ["none", "cat", "dog"])
    assert [(d.label, d.score, int(d.box[3])) for d in found] == [("cat", 0.75, 4), ("dog", 0.25, 6)]


def test_seven_probabilities_are_no_detection():
    assert find_detections({"y": np.float32([[0, 0, 1, 0, 0, 0, 0]])}, None) is None


@pytest.mark.slow
def test_boxes_are_listed_and_drawn_in_the_photos_pixels(tmp_path):
    rows = np.float32([[[[0, 1, 0.9, 0.5, 0.5, 1, 1], [0, 1, 0.1, 0, 0, 1, 1]]]])
    (tmp_path / "map.prototxt").write_text('item { name: "/m/1" label: 1 display_name: "thing" }')
    path = model("y = Identity(rows)", rows=rows)
    (found,) = run(path, labels="map.prototxt", resize=8, draw="boxes.png").detections
    assert (found.label, found.box) == ("thing", (40, 20, 60, 40))  # the model saw the central square
    changed = np.argwhere((np.asarray(Image.open("boxes.png")) != np.asarray(Image.open("photo.png"))).any(axis=2))
    assert changed.min(axis=0)[0] == 20
    assert "90.00%  1" in cli("run", path, "--image", "photo.png", "--preprocess", "none").stdout
    assert codes(run(path, min_score=0.95).warnings) == ["low_scores"]


def test_an_empty_line_does_not_shift_a_detectors_labels(tmp_path):
    (tmp_path / "labels.txt").write_text("cat\ndog\n\nbird\nfish")
    path = model("y = Identity(rows)", rows=np.float32([[[[0, 3, 0.9, 0.5, 0.5, 1, 1]]]]))
    report = onnxport.run(path, image="photo.png", preprocess="none", labels="labels.txt")
    assert codes(report.problems) == ["labels_do_not_fit"]


def test_a_segmentation_tints_each_region_in_its_own_colour():
    run(model("y = Concat<axis=1>(x, x)"), draw="parts.png")
    tint = np.asarray(Image.open("parts.png"), int) * 2 - np.asarray(Image.open("photo.png"))
    assert np.abs(tint[38, 5] - [255, 64, 64]).max() <= 2
    assert np.abs(tint[38, 75] - tint[38, 5]).max() > 100


@pytest.mark.parametrize("options", [{}, {"scale": "1/255"}, {"channels": "BGR"}, {"mean": 127.5, "std": 127.5}])
def test_an_image_output_is_saved_in_its_true_colours(options):
    run(model("y = Identity(x)"), draw="same.png", **options)
    assert np.abs(np.asarray(Image.open("same.png"), int)[0, [0, 7]] - [[200, 0, 0], [0, 0, 100]]).max() <= 1


def test_drawing_never_replaces_the_photo():
    report = onnxport.run(model("y = Identity(x)"), image="photo.png", draw="photo.png")
    assert codes(report.problems) == ["output_is_input"]


def test_a_mean_image_is_subtracted_pixel_by_pixel(tmp_path):
    mean = np.arange(3 * 8 * 8, dtype="<f4").reshape(3, 8, 8)
    (tmp_path / "mean.binaryproto").write_bytes(
        bytes([8, 1, 16, 3, 24, 8, 32, 8]) + field_header(5, 768) + mean.tobytes()
    )
    path = model("y = Identity(x)")
    plain, less_mean = (run(path, preprocess="caffe", mean=given).arrays["y"] for given in (0, "mean.binaryproto"))
    assert (plain - less_mean == mean).all()
    assert codes(onnxport.run(path, image="photo.png", mean="photo.png").problems) == ["not_a_model"]


def test_a_photo_also_fills_the_image_info():
    path = model("y = Identity(im_info)", "float[1,3,20,40] x, float[1,1,1,3] im_info")
    assert run(path).arrays["y"].ravel().tolist() == [20, 40, 0.5]


def test_a_style_nets_bgra_pixels():
    pixels = run(model("y = Cast<to=1>(data_bgra)", "uint8[1,8,8,4] data_bgra")).arrays["y"]
    assert pixels[0, 0, 0].tolist() == [0, 0, 200, 255]


def test_scores_above_one_count_only_after_a_suppression():
    rows = {"y": np.column_stack([[0, 0], CLASSES, 10 * SCORES, BOXES])[None, None]}
    assert find_detections(rows, None) is None
    assert [found.score for found in find_detections(rows, None, suppresses=True)] == [7.5, 2.5]


def test_a_table_is_not_drawn_as_a_picture():
    path = model("s = ReduceMean(x) y = Add(s, table)", table=np.ones((1, 1, 30, 6), np.float32))
    assert codes(onnxport.run(path, image="photo.png", preprocess="none", draw="a.png").problems) == ["nothing_to_draw"]


def test_queries_whose_scores_cannot_be_told_ask_for_labels_that_fit():
    text = """g (float[1, 3, 8, 8] x) => (float[1, 9, 3] logits, float[1, 9, 4] pred_boxes) {
        s = ReduceMin <keepdims = 0> (x) logits = Add(s, scores) pred_boxes = Add(s, boxes) }"""
    path = save("model.onnx", text, scores=np.float32([[[2, 1, 0]] * 9]), boxes=np.full((1, 9, 4), 0.5, np.float32))
    assert codes(run(path).warnings) == ["labels_needed"]
    assert run(path, labels=["a", "b"]).detections[0].box == (20, 10, 60, 30)
    assert run(path, labels=["a", "b", "c"]).detections[0].score == pytest.approx(1 / (1 + np.exp(-2)))
    assert codes(onnxport.run(path, image="photo.png", scale=1, labels=["a"]).problems) == ["labels_do_not_fit"]
