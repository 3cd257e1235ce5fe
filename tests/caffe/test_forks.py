"""Deciding which fork a network comes from, and saying so."""

import numpy as np
import pytest

from onnxport._runtime.ort import Session
from tests.caffe.building import caffemodel, declare, layer, noise
from tests.caffe.stand_in_cases import PYTHON_PROPOSAL, rpn
from tests.caffe.test_bad_input import assert_refused
from tests.caffe.test_networks import shapes, warning
from tests.support.running import assert_computes, codes

PICTURE = noise((1, 1, 6, 6))


def cropped(pad, settings=""):
    """The convolution only moves the picture, by its pad less one."""
    wide = layer("Convolution", f"num_output: 1 kernel_size: 3 pad: {pad} bias_term: false", tops="a", name="wide")
    return declare(x=PICTURE.shape) + wide + layer("Crop", settings, "a x"), caffemodel(
        wide=[np.pad([[[[1]]]], [(0, 0), (0, 0), (1, 1), (1, 1)])]
    )


@pytest.mark.parametrize(
    ("pad", "settings", "asked", "shift", "advice"),
    [
        (4, "", None, 0, "crop_y by 3. For Caffe 1.0's crop at the top left, pass --arg crop=corner"),
        (4, "", "corner", 3, None),
        (2, "", None, 1, "crop_y by 1. For a model of theirs, pass --arg crop=aligned"),
        (2, "", "aligned", 0, None),
        (4, "axis: 2", None, 3, "--arg crop=aligned"),
        (4, "offset: 0", None, 3, None),
        (1, "", None, 0, None),
    ],
)
def test_a_crop_with_no_offset(export, pad, settings, asked, shift, advice):
    report = export(*cropped(pad, settings), args={"crop": asked} if asked else {}).raise_for_status()
    moved = np.pad(PICTURE, [(0, 0), (0, 0), (shift, 0), (shift, 0)])[:, :, :6, :6]
    assert_computes("net.onnx", [{"inputs": {"x": PICTURE}, "outputs": {"y": moved}}])
    assert advice in warning(report, "crop_offset") if advice else "crop_offset" not in codes(report.warnings)


def test_a_v1_crop_lines_its_blobs_up(export):
    text = """input: "x" input_dim: [1, 1, 6, 6]
        layers { type: PADDING bottom: "x" top: "p" }
        layers { name: "wide" type: CONVOLUTION bottom: "p" top: "a"
                 convolution_param { num_output: 1 kernel_size: 3 pad: 2 bias_term: false } }
        layers { type: CROP bottom: "a" bottom: "p" top: "y" }"""
    export(text, cropped(2)[1]).raise_for_status()
    assert_computes("net.onnx", [{"inputs": {"x": PICTURE}, "outputs": {"y": PICTURE}}])


def test_blobs_that_cannot_be_lined_up(export):
    report = export(declare(a=(1, 1, 8, 8), b=(1, 1, 4, 4)) + layer("AutoCrop", "", "a b"))
    assert_refused(report, "unsupported", "unsupported_attribute", "no whole offset")


def test_the_shapes_reveal_faceboxes_even_beyond_the_chosen_output(export):
    text = declare(x=(1, 1, 2, 2), loc=(1, 336), conf=(1, 168)) + layer(
        "PriorBox", "min_size: [32, 64, 128]", "x x", "p"
    )
    report = export(text + layer("DetectionOutput", "num_classes: 2", "loc conf p"), outputs="p").raise_for_status()
    assert shapes(report.outputs) == {"p": (1, 2, 336)}
    assert "FaceBoxes" in warning(report, "fork_inferred")


def test_faceboxes_sizes_are_asked_about_if_no_shape_decides(export):
    text = declare(x=(1, 1, 2, 2)) + layer("PriorBox", "min_size: [32, 64, 128]", "x x", "p")
    assert_refused(export(text), "usage", "missing_setting", "priors=dense", "priors=truncated")
    assert shapes(export(text, args={"priors": "truncated"}).raise_for_status().outputs) == {"p": (1, 2, 48)}


@pytest.mark.parametrize(
    ("kind", "settings", "bottoms", "lacking"),
    [
        ("Pooling", "", "x", "kernel_size"),
        ("DeformableConvolution", "num_output: 4 kernel_size: 1", "x moves", "deformable_group"),
    ],
)
def test_a_missing_setting_is_named_and_the_weights_are_not_blamed(export, kind, settings, bottoms, lacking):
    report = export(declare(x=(1, 4, 3, 3), moves=(1, 2, 3, 3)) + layer(kind, settings, bottoms), weights="none")
    assert f"{lacking} is missing" in report.problems[0].message
    assert "weights" not in report.problems[0].message


@pytest.mark.parametrize(("size", "is_inferred"), [((7, 15), False), ((8, 16), True), ((9, 9), None)])
def test_the_shapes_decide_how_interp_zooms(export, size, is_inferred):
    text = declare(x=(1, 2, 4, 8), skip=(1, 2, *size)) + layer("Interp", "zoom_factor: 2", tops="a")
    report = export(text + layer("Eltwise", "", "a skip"))
    if is_inferred is None:
        assert_refused(report, "unsupported", "unsupported_attribute", "Interp", "fork", "[1, 2, 7, 15]")
        assert "weights" not in report.problems[0].message
    else:
        assert shapes(report.raise_for_status().outputs) == {"y": ("batch", 2, *size)}
        assert ("fork_inferred" in codes(report.warnings)) == is_inferred


def proposal(param_str="'feat_stride': 16", anchors=9):
    inputs = declare(**{name: np.shape(array) for name, array in rpn(anchors).items()})
    return inputs + layer("Python", PYTHON_PROPOSAL.format(param_str), "s d info")


def test_the_proposal_layer_names_the_numbers_that_it_assumed(export):
    said = warning(export(proposal(), args={"post_nms_topn": 200}).raise_for_status(), "proposal_defaults")
    assert "--arg pre_nms_topn=6000 --arg nms_thresh=0.7 --arg min_size=16" in said


def test_anchors_that_were_changed_in_the_forks_code(export):
    assert_refused(export(proposal(anchors=12)), "unsupported", "unsupported_attribute", "12 anchors", "anchor_scales")
    assert export(proposal(anchors=12), args={"anchor_scales": [4, 8, 16, 32]}).ok
    assert export(proposal(r"feat_stride: 16\nscales:\n- 4\n- 8\n- 16\n- 32", 12)).ok


@pytest.mark.parametrize(
    ("text", "code", "word"),
    [
        (proposal().replace("rpn.", "other."), "unsupported_operator", "other.proposal_layer"),
        (proposal("{'feat_stride': 16, 'angles': [30]}"), "unsupported_attribute", "angles"),
        (declare(x=(1, 4)) + layer("Dropout", "sample_weights_test: true"), "unsupported_attribute", "dropout=off"),
        (declare(x=(1, 1, 5, 5, 5)) + layer("Pooling", "kernel_size: 2 stride: 2"), "unsupported_attribute", "3-D"),
    ],
    ids=["module", "setting", "dropout", "pooling"],
)
def test_a_layer_that_only_looks_familiar_is_refused(export, text, code, word):
    assert_refused(export(text), "unsupported", code, word)


def test_a_stride_that_the_prototxt_lacks_is_asked_for(export):
    assert_refused(export(proposal("")), "usage", "missing_setting", "feat_stride")
    assert export(proposal(""), args={"feat_stride": 8}).ok


def test_a_proposal_layer_with_other_bottoms_is_other_code(export):
    report = export(declare(x=(1, 8, 4, 4)) + layer("Python", PYTHON_PROPOSAL.format("")), weights="none")
    assert_refused(report, "unsupported", "unsupported_attribute", "another version")


def test_a_missing_setting_is_not_blamed_on_the_weights(export):
    (problem,) = export(declare(x=(1, 4)) + layer("InnerProduct"), weights="none").problems
    assert "'num_output' is missing" in problem.message
    assert "weights" not in problem.message


@pytest.mark.parametrize(
    ("settings", "after", "args", "side"),
    [
        ("", "", {}, None),
        ("", "", {"roi_align": "detectron"}, 3),
        ("sampling_ratio: 2", "", {}, 3),
        ("pad_ratio: 0.1", "", {}, 4),
        ("", layer("Pooling", "pool: AVE kernel_size: 2 stride: 1", "y", "z"), {}, 3),
    ],
)
def test_whose_roi_align_it_is(export, settings, after, args, side):
    block = f"roi_pooling_param {{ pooled_h: 3 pooled_w: 3 {settings} }}"
    report = export(declare(x=(1, 2, 6, 6), r=(1, 5)) + layer("ROIAlign", "", "x r", extra=block) + after, args=args)
    if side is None:
        assert_refused(report, "usage", "ambiguous_roi_align", "--converters")
    else:
        assert report.raise_for_status().outputs[0].shape[2:] == (side, side)


def test_the_shapes_reveal_darknets_pooling(export):
    text = declare(x=(1, 1, 3, 3)) + layer("Pooling", "pool: MAX kernel_size: 2 stride: 1 pad: 0", tops="p")
    report = export(text).raise_for_status()
    assert shapes(report.outputs) == {"p": ("batch", 1, 2, 2)}
    assert "pooling=darknet" in warning(report, "fork_possible")
    report = export(text + layer("Upsample", "scale: 1", "p", "u") + layer("Concat", "", "u x")).raise_for_status()
    assert "Darknet" in warning(report, "fork_inferred")


def detector(head):
    return declare(x=(1, 2, 16, 24), info=(1, 3)) + layer("Pooling", "kernel_size: 4 stride: 4", tops="f") + head


def predicts(top, channels, flat=False):
    text = layer("Convolution", f"num_output: {channels} kernel_size: 1", "f", f"{top}0" if flat else top)
    if flat:
        text += layer("Permute", "order: [0, 2, 3, 1]", f"{top}0", f"{top}1") + layer("Flatten", "", f"{top}1", top)
    return text


DETECTORS = {
    "SSD": detector(
        predicts("loc", 12, flat=True)
        + predicts("conf", 9, flat=True)
        + layer("PriorBox", "min_size: 5.5 aspect_ratio: 2 clip: true", "f x", "p")
        + layer(
            "DetectionOutput",
            "num_classes: 3 code_type: CENTER_SIZE keep_top_k: 20 nms_param { top_k: 40 }",
            "loc conf p",
        )
    ),
    "R-FCN": detector(
        predicts("s", 4)
        + predicts("d", 8)
        + predicts("maps", 8)
        + layer(
            "Proposal",
            "feat_stride: 4 base_size: 4 ratio: 1 scale: [1, 2] min_size: 2 pre_nms_topn: 40",
            "s d info",
            "r",
        )
        + layer("PSROIPooling", "spatial_scale: 0.25 output_dim: 2 group_size: 2", "maps r")
    ),
    "TextBoxes++": detector(
        predicts("loc", 24, flat=True)
        + predicts("conf", 4, flat=True)
        + layer("PriorBox", "min_size: 5 denser_prior_boxes: true", "f x", "p")
        + layer("DetectionOutput", "num_classes: 2 code_type: CENTER_SIZE keep_top_k: 20", "loc conf p")
    ),
    "deformable": detector(
        predicts("moves", 18)
        + layer("DeformableConvolution", "num_output: 3 kernel_size: 3 pad: 1 deformable_group: 1", "f moves")
    ),
    "YOLO": detector(
        predicts("c", 14) + layer("YoloDetectionOutput", "num_classes: 2 num_box: 2 biases: [1, 2, 2, 1]", "c")
    ),
}


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("name", DETECTORS)
def test_a_detector_takes_any_image_size(export, name, opset):
    runs, least = [], 16 if name == "deformable" else 11
    for size in (8, 12), (24, 20):
        feed = {"x": np.random.default_rng(0).standard_normal((1, 2, *size), np.float32)}
        feed |= {"info": np.float32([[*size, 1]])} if name == "R-FCN" else {}
        export(DETECTORS[name], weights="none", inputs=f"x=1,2,{size[0]},{size[1]}").raise_for_status()
        runs.append({"inputs": feed, "outputs": Session("net.onnx").run(feed)})
    export(DETECTORS[name], weights="none", inputs="x=1,2,height,width", opset=max(opset, least)).raise_for_status()
    assert_computes("net.onnx", runs)


def test_a_sink_is_dropped(export):
    assert list(shapes(export(declare(x=(1, 2)) + layer("ReLU") + layer("MatWrite", "", "y", "")).outputs)) == ["y"]


def test_proposal_scales_that_may_be_pixels_are_asked_about(export):
    inputs = declare(**{name: np.shape(value) for name, value in rpn(2).items()})
    text = inputs + layer("Proposal", "ratio: 1 scale: [32, 64]", "s d info")
    assert_refused(export(text), "usage", "ambiguous_scales", "--arg scales=multiples", "--arg scales=pixels")
    assert export(text, args={"scales": "multiples"}).ok
    assert export(text.replace("32, 64", "8, 32")).ok


def test_video_caffes_pooling_rounds_up(export):
    """By `compute_output_shape` in its cudnn_ndpooling_layer.cpp, 3 cells give 2."""
    settings = "kernel_shape { dim: [1, 1, 2] } stride_shape { dim: [1, 1, 2] }"
    export(declare(x=(1, 1, 1, 1, 3)) + layer("NdPooling", settings)).raise_for_status()
    x, y = np.float32([[[[[1, 2, 3]]]]]), np.float32([[[[[2, 3]]]]])
    assert_computes("net.onnx", [{"inputs": {"x": x}, "outputs": {"y": y}}])
