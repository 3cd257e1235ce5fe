"""The printed callers run without onnxport, and answer as `run` does."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import onnxport
from tests.optimize.models import normal, save
from tests.support.running import cli, codes

MODULES = Path(__file__).with_name("node_modules")
NO_ONNXPORT = "import runpy, sys; sys.modules['onnxport'] = None; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
LABELS = ['a "quoted" \\ name', "café 🐈", "`${process.exit(9)}`", "##[error]", "'''", "%settings"]

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("empty_folder")]


@pytest.fixture(params=["python", "javascript"])
def call(request):
    """Writes the caller for a model, and gives its lines on an input."""
    if request.param == "javascript" and not MODULES.exists():
        stop = pytest.fail if os.environ.get("ONNXPORT_TEST_LIVE") else pytest.skip
        stop("needs `npm install --prefix tests/snippets --ignore-scripts`")

    def run(model, file):
        printed = cli("inspect", model, "--snippet", request.param)
        assert printed.returncode == 0, printed.stderr
        assert printed.stdout.isascii()
        assert "##[" not in printed.stdout
        script = Path("caller.py" if request.param == "python" else "caller.mjs")
        script.write_text(printed.stdout)
        start = [sys.executable, "-Xutf8", "-c", NO_ONNXPORT] if request.param == "python" else ["node"]
        variables = {**os.environ, "NODE_PATH": str(MODULES)}
        done = subprocess.run([*start, script, file], env=variables, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run


def classifier(shape, kind="float", ending="Identity"):
    """Every pixel counts, so that another crop or resize gives other scores."""
    count = int(np.prod(shape[1:]))
    text = f"""g ({kind}[{", ".join(map(str, shape))}] x) => (float[{shape[0]}, 6] y) {{
        floats = Cast <to = 1> (x)
        flat = Flatten (floats)
        scores = MatMul (flat, w)
        y = {ending} (scores)
    }}"""
    return save("plain.onnx", text, w=normal(count, 6, scale=(0.01 if kind == "uint8" else 2) / np.sqrt(count)))


def photo(name, size=(47, 34), mode="RGB", **options):
    pixels = np.random.default_rng(0).integers(0, 256, (*size[::-1], 4), np.uint8)
    Image.fromarray(pixels).convert(mode).save(name, **options)
    return name


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return photo("turned.jpg", exif=exif, subsampling=0)


def mean_image():
    np.save("mean.npy", normal(3, 14, 14, scale=0.3))
    return "mean.npy"


CASES = {
    "a crop of the shorter side": (("batch", 3, 12, 12), {"preprocess": "torchvision"}, lambda: photo("a.png")),
    "bicubic and upright": ((1, 3, 12, 10), {"preprocess": "inception", "interpolation": "bicubic"}, turned),
    "grey and enlarged": (
        (1, 1, 16, 16),
        {"scale": "1/255", "interpolation": "lanczos"},
        lambda: photo("a.png", (9, 7)),
    ),
    "transparent, in a fixed batch": (
        (2, 9, 9, 3),
        {"scale": "1/255", "channels": "BGR"},
        lambda: photo("a.png", mode="RGBA"),
    ),
    "nearest": ((1, 3, 9, 11), {"scale": "1/255", "interpolation": "nearest"}, lambda: photo("a.gif", mode="P")),
    "a mean image": ((1, 3, 11, 11), {"scale": "1/255", "resize": "14x14", "mean": mean_image}, lambda: photo("a.png")),
}


def assert_answers(lines, report):
    found = [re.fullmatch(r" *([\d.]+)%  (\d+)(?:  (.*))?", line).groups() for line in lines]
    assert [(int(index), label) for _, index, label in found] == [(x.index, x.label) for x in report.top]
    assert [float(chance) / 100 for chance, *_ in found] == pytest.approx([x.probability for x in report.top], abs=2e-4)


@pytest.mark.parametrize("case", CASES)
def test_a_photo_gets_the_answer_of_run(call, case):
    shape, options, make = CASES[case]
    options = {key: value() if callable(value) else value for key, value in options.items()}
    onnxport.optimize(classifier(shape), "model.onnx", labels=LABELS, **options).raise_for_status()
    wanted = onnxport.run("plain.onnx", image=(image := make()), labels=LABELS, **options).raise_for_status()
    assert onnxport.run("model.onnx", image=image).top == wanted.top
    assert_answers(call("model.onnx", image), wanted)


def odd_photos():
    for orientation in range(2, 9):
        (exif := Image.Exif())[0x0112] = orientation
        yield photo(f"{orientation}.png", exif=exif)
    yield photo("xmp.jpg", xmp=b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>', subsampling=0)
    yield photo("ink.jpg", mode="CMYK")
    yield photo("tags.jpg", exif=b"Exif\0\0nonsense", subsampling=0)


def test_photos_as_cameras_and_printers_save_them(call):
    onnxport.optimize(classifier((1, 3, 12, 12)), "model.onnx", scale="1/255").raise_for_status()
    for image in odd_photos():
        assert_answers(call("model.onnx", image), onnxport.run("model.onnx", image=image).raise_for_status())


def test_whole_pixels_with_alpha_and_independent_scores(call):
    model = classifier((1, 8, 8, 4), "uint8", "Sigmoid")
    assert_answers(call(model, photo("a.png")), onnxport.run(model, image="a.png").raise_for_status())


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_arrays_give_each_output(call, write):
    text = "g (float[n, 2] x, int64[n] ids) => (float[n, 2] y, int64[n] z) { y = Relu (x) z = Neg (ids) }"
    write("in.npz", ids=np.int32([7]), x=np.float64([[-1, 2.5]]), note="text")
    assert call(save("model.onnx", text), "in.npz") == ["y [1, 2] 0 2.5", "z [1] -7"]


def test_a_photo_of_unknown_preparation_is_not_guessed_at(call):
    report = onnxport.inspect(model := classifier((1, 3, 4, 4)), snippet="python")
    assert codes(report.warnings) == ["missing_preprocessing"]
    np.save("x.npy", normal(1, 3, 4, 4))
    name, _, _, *values = call(model, "x.npy")[0].split()
    assert list(map(float, values)) == pytest.approx(onnxport.run(model, data="x.npy").arrays[name][0], abs=1e-5)


def test_probabilities_are_the_classes_although_a_box_comes_first(call):
    text = """g (float[batch, 3, 4, 4] x) => (float[batch, 4] box, float[batch, 2] face) {
        flat = Flatten (x)
        box = MatMul (flat, to_box)
        scores = MatMul (flat, to_face)
        face = Softmax (scores)
    }"""
    plain = save("plain.onnx", text, to_box=normal(48, 4), to_face=normal(48, 2, scale=0.2))
    onnxport.optimize(plain, "model.onnx", scale="1/255").raise_for_status()
    report = onnxport.run("model.onnx", image=photo("a.png"))
    assert report.top_output == "face"
    assert [x.probability for x in report.top] == sorted(report.arrays["face"][0].tolist(), reverse=True)
    assert_answers(call("model.onnx", "a.png"), report)
    shown = cli("run", "model.onnx", "--image", "a.png").stdout
    assert "read from the output face" in shown
    assert re.search(r"output +box +\[1, 4\] float32", shown)
