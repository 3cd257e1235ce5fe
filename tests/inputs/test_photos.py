"""From a photo to the array that the model gets."""

import numpy as np
import pytest
from PIL import Image

from onnxport._base.problems import OnnxportError
from onnxport._formats.metadata import Metadata, Preprocessing, write_metadata
from onnxport._formats.onnx_file import read_onnx
from onnxport._inputs.feeding import load_feed
from onnxport._inputs.photo_reading import open_photo
from tests.check.models import build, save
from tests.support.running import codes

COLOUR = (200, 100, 50)
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (301, 402, 3), np.uint8))


@pytest.fixture
def feed(tmp_path):
    def load(kind="float[batch, 3, 4, 4]", photo=None, metadata=None, **options):
        model = build(f"g ({kind} x) => ({kind} y) {{ y = Identity(x) }}")
        write_metadata(model, metadata or Metadata())
        (photo or Image.new("RGB", (8, 6), COLOUR)).save(tmp_path / "photo.png")
        return load_feed(read_onnx(save(tmp_path / "model.onnx", model)), {"image": tmp_path / "photo.png", **options})

    return load


@pytest.mark.parametrize(
    ("photo", "name", "expected"),
    [
        (Image.new("L", (4, 4), 70), "grey.png", (70, 70, 70)),
        (Image.new("I;16", (4, 4), 70 * 257), "deep.png", (70, 70, 70)),
        (Image.new("RGBA", (4, 4), (*COLOUR, 255)), "opaque.png", COLOUR),
        (Image.new("RGBA", (4, 4), (*COLOUR, 0)), "clear.png", (255, 255, 255)),
        (Image.new("LA", (4, 4), (70, 255)), "grey-alpha.png", (70, 70, 70)),
        (Image.new("RGB", (4, 4), COLOUR).quantize(), "palette.gif", COLOUR),
        (Image.new("RGB", (4, 4), COLOUR).convert("CMYK"), "print.jpg", COLOUR),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_kind_of_photo_becomes_rgb(tmp_path, photo, name, expected):
    photo.save(tmp_path / name)
    assert open_photo(tmp_path / name).getpixel((1, 1)) == pytest.approx(expected, abs=2)


def test_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    NOISE.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    assert open_photo(tmp_path / "turned.png").tobytes() == NOISE.tobytes()


def test_files_that_are_no_photo(tmp_path):
    NOISE.save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:2000])
    (tmp_path / "text.jpg").write_text("hello")
    (tmp_path / "page.jpg").write_text("<html>")
    for name, code in (("cut", "bad_image"), ("text", "bad_image"), ("page", "html_page"), ("absent", "missing_file")):
        with pytest.raises(OnnxportError) as caught:
            open_photo(tmp_path / f"{name}.jpg")
        assert codes(caught.value.problems) == [code]


def test_torchvision_preset_is_what_torchvision_does(feed):
    presets = pytest.importorskip("torchvision.transforms._presets")
    expected = presets.ImageClassification(crop_size=224)(NOISE).numpy()
    got = feed("float[batch, 3, 224, 224]", NOISE, preprocess="torchvision").arrays["x"]
    np.testing.assert_allclose(got[0], expected, atol=1e-5)


def test_caffe_preset_crops_from_256(feed):
    pixels = np.asarray(NOISE.resize((256, 256), Image.Resampling.BILINEAR), np.float32)[14:241, 14:241]
    got = feed("float[1, 3, 227, 227]", NOISE, preprocess="caffe").arrays["x"]
    np.testing.assert_array_equal(got[0], (pixels[..., ::-1] - (104, 117, 123)).transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"preprocess": "none"}, COLOUR),
        ({"preprocess": "inception"}, np.array(COLOUR) / 127.5 - 1),
        ({"preprocess": "caffe", "mean": "1,2,3"}, (49, 98, 197)),
        ({"scale": "1/50", "mean": 1, "std": (1, 2, 4), "channels": "BGR"}, (0, 0.5, 0.75)),
        ({"metadata": Metadata(preprocessing=Preprocessing(scale=0.1, mean=[5]))}, (15, 5, 0)),
        ({"metadata": Metadata(preprocessing=Preprocessing(scale=0.1, mean=[5])), "mean": 0}, (20, 10, 5)),
        ({"metadata": Metadata(preprocessing=Preprocessing(scale=0.1)), "preprocess": "none"}, COLOUR),
    ],
)
def test_presets_metadata_and_overrides(feed, options, expected):
    loaded = feed(**options)
    assert loaded.arrays["x"][0, :, 2, 2] == pytest.approx(expected, abs=1e-5)
    assert loaded.assumed_preset is None


def test_a_guess_is_marked(feed):
    loaded = feed(metadata=Metadata(framework="caffe2"))
    assert loaded.assumed_preset == "caffe"
    assert loaded.preprocessing.channels == "BGR"


@pytest.mark.parametrize(
    ("kind", "shape", "corner"),
    [
        ("float[n, 5, 4, 3]", (1, 5, 4, 3), 200),
        ("uint8[1, 5, 4, 3]", (1, 5, 4, 3), 200),
        ("float16[10, 3, 5, 4]", (10, 3, 5, 4), 200),
        ("float[n, 1, 5, 4]", (1, 1, 5, 4), 124),
        ("float[n, 5, 4]", (1, 5, 4), 124),
        ("float[3, 5, 4]", (3, 5, 4), 200),
        ("float[n, c, h, w]", (1, 3, 6, 8), 200),
    ],
)
def test_layouts(feed, kind, shape, corner):
    array = feed(kind, preprocess="none").arrays["x"]
    assert (array.shape, array.flat[0]) == (shape, corner)
    assert array.dtype == {"float": "float32"}.get(kind.partition("[")[0], kind.partition("[")[0])


def test_size_of_a_model_that_takes_any(feed):
    assert feed("float[n, 3, h, w]", preprocess="torchvision").arrays["x"].shape == (1, 3, 224, 224)
    loaded = feed("float[n, 3, h, w]", preprocess="torchvision", size="112x112")
    assert (loaded.arrays["x"].shape, loaded.preprocessing.resize) == ((1, 3, 112, 112), (128,))


@pytest.mark.parametrize(
    "options",
    [
        {"size": 5},
        {"size": "big"},
        {"mean": "1,2"},
        {"mean": "nan"},
        {"std": 0},
        {"scale": "1/0"},
        {"resize": 2},
        {"preprocess": "keras"},
        {"data": "io.npz"},
        {"kind": "float[n, 10]"},
        {"kind": "float[n, 8, 5, 5]"},
        {"kind": "uint8[1, 3, 4, 4]", "preprocess": "inception"},
        {"metadata": Metadata(preprocessing=Preprocessing(mean="grey"))},
    ],
)
def test_requests_that_cannot_be_met(feed, options):
    with pytest.raises(OnnxportError) as caught:
        feed(**options)
    assert caught.value.status == "usage"
