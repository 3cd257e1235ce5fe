"""`run` on several photos, on unusual ones, and with a graph that normalises them itself."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import onnxport
from onnxport._formats.onnx_file import read_onnx
from onnxport._formats.recording import read_recording
from onnxport._inputs.own_scaling import own_readings
from onnxport._inputs.photo_reading import open_photo
from tests.optimize.models import save
from tests.support.running import cli, codes

pytestmark = pytest.mark.usefixtures("empty_folder")
COLOURS = {"labels": ["red", "green", "blue"], "scale": 0.01}
IMAGENET = np.float32([123.675, 116.28, 103.53]).reshape(3, 1, 1)
RAMP = np.linspace(0, 1, 48).reshape(4, 4, 3)


def colours(start="a = Identity(x)", **weights):
    text = f"g (float[n, 3, 4, 4] x) => (float[n, 3] y) {{ {start} p = GlobalAveragePool(a) y = Flatten(p) }}"
    return save("model.onnx", text, **{name: np.float32(value) for name, value in weights.items()})


def photo(colour):
    Path("photos").mkdir(exist_ok=True)
    Image.new("RGB", (9, 7), colour).save(path := f"photos/{colour}.png")
    return path


def test_each_photo_has_its_answer_and_a_damaged_one_stops_no_other():
    given = [photo("red"), Image.new("RGB", (5, 5), "blue"), photo("green")]
    report = onnxport.run(colours(), image=given, save="io.npz", **COLOURS).raise_for_status()
    assert [(x.photo, x.top[0].label) for x in report.photos] == [
        (given[0], "red"),
        ("image[1]", "blue"),
        (given[2], "green"),
    ]
    assert [int(run.outputs["y"].argmax()) for run in read_recording("io.npz").runs] == [0, 2, 1]
    Path("photos/lost.png").write_text("not found")
    report = onnxport.run("model.onnx", image="photos", **COLOURS)
    assert (report.status, [x.status for x in report.photos]) == ("invalid", ["ok", "invalid", "ok"])


@pytest.mark.slow
def test_the_command_line_drops_no_input():
    words = [colours(), "--image", photo("red"), "--image", photo("blue"), "--scale", "0.01"]
    lines = cli("run", *words, "--top", "1").stdout.splitlines()
    assert (lines[0], lines[2].split()[-1], lines[4], lines[6].split()[-1]) == (words[2], "0", words[4], "2")
    for refused in (
        ["bench", *words],
        ["run", *words, "--draw", "a.png"],
        ["run", words[0], "--data", "a", "--data", "b"],
    ):
        assert cli(*refused).returncode == 2


@pytest.mark.parametrize("image", [np.zeros((4, 4, 3)), b"bytes", [], 7])
def test_anything_else_is_a_usage_error(image):
    assert onnxport.run(colours(), image=image).status == "usage"


def test_the_least_score_holds_for_classes_and_is_refused_where_it_has_no_use():
    def labels(least):
        report = onnxport.run(colours(), image=photo("orange"), min_score=least, **COLOURS).raise_for_status()
        return [best.label for best in report.top], codes(report.warnings)

    assert labels(0.2) == (["red", "green"], [])
    assert labels(0.9) == ([], ["low_scores"])
    assert codes(onnxport.run("model.onnx", min_score=0.5).problems) == ["unused_option"]


@pytest.mark.parametrize("name", ["turned.png", "turned.tiff"])
def test_a_photo_is_turned_upright_once_however_it_is_given(name):
    upright = Image.fromarray(np.uint8(255 * RAMP))
    (exif := Image.Exif())[274] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(name, exif=exif)
    for image in (name, Image.open(name), [name, Image.open(name)]):
        onnxport.run(colours(), image=image, preprocess="none", save="io.npz").raise_for_status()
        for run in read_recording("io.npz").runs:
            np.testing.assert_array_equal(run.inputs["x"][0].transpose(1, 2, 0), upright)


def test_an_image_that_is_closed_or_empty_is_named_as_the_cause():
    with Image.open(photo("red")) as closed:
        pass
    for image in (closed, Image.new("RGB", (0, 0))):
        assert codes(onnxport.run(colours(), image=image, **COLOURS).problems) == ["bad_image"]


@pytest.mark.parametrize(
    ("values", "settings"),
    [
        (np.float32(RAMP[..., 0]), {"byteorder": ">", "compression": "zlib"}),
        (np.float32(1 - RAMP[..., 0]), {"photometric": "miniswhite"}),
        (np.uint16(65535 * (1 - RAMP[..., 0])), {"photometric": "miniswhite"}),
        (np.uint16([65535 * RAMP[..., 0]] * 3), {"photometric": "rgb", "planarconfig": "separate"}),
    ],
)
def test_the_tiffs_that_pillow_misreads(values, settings):
    tifffile.imwrite("deep.tiff", values, **settings)
    assert np.abs(np.asarray(open_photo("deep.tiff")) - RAMP[..., :1] * 255).max() <= 0.7


def test_an_embedding_is_no_ranking_and_a_pixel_mask_is_ones():
    text = """g (int64[n, h, w] pixel_mask, float[n, 3, h, w] x) => (float[n, 3] pooler_output) {
        m = Cast <to = 1> (pixel_mask) a = Mul(x, m) p = GlobalAveragePool(a) pooler_output = Flatten(p) }"""
    report = onnxport.run(save("model.onnx", text), image=photo("red"), preprocess="none").raise_for_status()
    assert (report.top, report.answer.embedding) == ([], [255, 0, 0])


@pytest.mark.parametrize("white", [1, 255])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("layout", ["grey", "colour", "planes"])
def test_a_tiff_of_floats_is_scaled_as_a_viewer_scales_it(white, dtype, layout):
    values = {"grey": RAMP[..., 2], "colour": RAMP, "planes": np.moveaxis(RAMP, -1, 0)}[layout]
    settings = {"photometric": "rgb", "planarconfig": "separate" if layout == "planes" else "contig"}
    tifffile.imwrite("ramp.tiff", (values * white).astype(dtype), **{} if layout == "grey" else settings)
    want = RAMP[..., 2:] if layout == "grey" else RAMP
    assert np.abs(np.asarray(open_photo("ramp.tiff")) - want * 255).max() <= 0.7


@pytest.mark.parametrize("values", [RAMP * 4000, RAMP - 0.5, RAMP * 3, RAMP * np.nan])
def test_floats_of_another_range_are_refused(values):
    tifffile.imwrite("odd.tiff", np.float32(values[..., 0]))
    assert codes(onnxport.run(colours(), image="odd.tiff", **COLOURS).problems) == ["bad_image"]


@pytest.mark.parametrize(
    ("start", "weights", "readings"),
    [
        ("s = Sub(x, m) a = Div(s, d)", {"m": IMAGENET, "d": 58}, ["1 RGB"]),
        ("a = Add(m, x)", {"m": -IMAGENET[::-1]}, ["1 BGR"]),
        ("s = Div(x, d) a = Sub(s, m)", {"d": 255, "m": IMAGENET / 255}, ["1 RGB"]),
        ("s = Sub(x, m) a = Div(s, d)", {"m": IMAGENET / 255, "d": 0.22}, ["1/255 RGB"]),
        ("a = Mul(x, d)", {"d": 1 / 255}, ["1 RGB", "1 BGR"]),
        ("s = Mul(x, d) a = Sub(s, m)", {"d": 1 / 127.5, "m": 1}, ["1 RGB", "1 BGR"]),
        ("a = BatchNormalization(x, v, v, m, v)", {"v": [9] * 3, "m": IMAGENET.ravel()}, ["1 RGB"]),
        ("a = BatchNormalization(x, v, v, m, v)", {"v": [1] * 3, "m": [0.4] * 3}, []),
        ("a = Mul(x, d)", {"d": 1 / 128}, []),
        ("a = Sub(m, x)", {"m": IMAGENET}, []),
        ("s = Sub(x, m) a = Add(s, x)", {"m": IMAGENET}, []),
    ],
)
def test_the_first_nodes_tell_which_pixels_a_graph_wants(start, weights, readings):
    file = read_onnx(colours(start, **weights))
    assert [" ".join(reading.values()) for reading in own_readings(file, {})] == readings
    assert own_readings(file, {"preprocess": "caffe"}) == []


def test_such_a_graph_gets_raw_pixels_and_an_open_order_of_channels_is_asked_for():
    report = onnxport.run(colours("a = Sub(x, m)", m=IMAGENET), image=photo("red")).raise_for_status()
    np.testing.assert_allclose(report.arrays["y"][0], [255, 0, 0] - IMAGENET.ravel(), rtol=1e-5)
    assert codes(report.warnings) == ["preprocessing_from_graph"]
    assert onnxport.run(colours("a = Div(x, d)", d=255), image=photo("green")).top[0].score == pytest.approx(128 / 255)
    (problem,) = onnxport.run("model.onnx", image=photo("red")).problems
    assert [line.split()[3::2][:2] for line in problem.details] == [["RGB", "0"], ["BGR", "2"]]
