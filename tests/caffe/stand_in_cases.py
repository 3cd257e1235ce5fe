"""The forks' layers for detection, video and text.

Each is recorded from OpenCV or from Caffe's own layers where that is possible, and else from the NumPy statement that
stands in for it in verification.
"""

from dataclasses import replace

import numpy as np

from onnxport.graph import textproto
from onnxport_caffe.worker import numpy_box_layers  # noqa: F401 (it registers its layers)
from onnxport_caffe.worker.numpy_layers import NUMPY_LAYERS, Layer
from tests.caffe.building import layer, noise
from tests.caffe.cases import case
from tests.caffe.fork_cases import detection_inputs, one

VOLUME = (2, 2, 4, 5, 6)
REGIONS = [[0, 0, 0, 30, 22], [1, 5.5, 2.5, 20.4, 17], [0, 9, 9, 9, 9], [1, 25, -6, 60, 8], [0, 50, 50, 60, 60]]
PYTHON_PROPOSAL = 'module: "rpn.proposal_layer" layer: "ProposalLayer" param_str: "{}"'


def uniform(*shape):
    return np.random.default_rng(3).permutation(np.prod(shape)).reshape(shape) / np.prod(shape)


def rpn(anchors, info=(60, 75, 1.5), size=(4, 5)):
    return {"s": uniform(1, 2 * anchors, *size), "d": noise((1, 4 * anchors, *size)) / 4, "info": [info]}


def with_args(found, **args):
    return replace(found, name=f"{found.name} {args}", options={**found.options, "args": args})


def stated(kind, settings="", bottoms="x", *, reading=None, function=None, tops="y", **inputs):
    """A case whose result comes from the stand-in's statement. `reading` is what the exporter should decide."""
    block = textproto.parse(settings.encode())
    values = {name: block.values(name) for name in block.fields}
    values |= {name: [found[0].values("dim")] for name, found in values.items() if name.endswith("_shape")}
    groups = block.messages("box_group_param")
    values["box_group_param"] = [{key: group.values(key) for key in group.fields} for group in groups]
    values |= {f"nms_param.{key}": block.message("nms_param").values(key) for key in block.message("nms_param").fields}
    found = one(kind, settings, bottoms, tops=tops, **inputs)
    count = len(found.feeds[0])

    def statement(*arrays):
        arrays = [array.astype(np.float32) for array in arrays]
        description = {"kind": kind, "settings": values, "reading": reading or {}, "blobs": arrays[count:]}
        return NUMPY_LAYERS[function or kind](Layer(description), *arrays[:count])

    return replace(found, statement=statement)


def opencv_cases():
    yield one("Mish", x=[[-30, -2, 0, 0.5, 3, 100]])
    pooled = "spatial_scale: 0.25 output_dim: 2 group_size: 3"
    yield one("PSROIPooling", pooled, "x rois", x=(1, 18, 6, 8), rois=[[0, *region[1:]] for region in REGIONS[:4]])
    found = one(
        "PriorBoxClustered",
        "width: [3, 9.5] height: [4.5, 7] step: 4 clip: false variance: 0.1",
        "x image",
        x=(1, 1, 2, 3),
        image=(1, 1, 10, 14),
    )
    yield replace(found, stock_twin=found.text.replace("PriorBoxClustered", "PriorBox"))
    found = one("Reorg", "stride: 2", x=(2, 8, 4, 6))
    yield replace(found, stock_twin=found.text.replace("stride", "reorg_stride"))
    for settings in (
        "pad: 2 max_displacement: 2",
        "pad: 4 max_displacement: 4 stride_2: 2",
        "max_displacement: 1 stride_1: 2",
    ):
        yield one("Correlation", f"kernel_size: 1 {settings}", "x other", x=(1, 3, 5, 6), other=(1, 3, 5, 6))
    yield one("FlowWarp", "", "x flow", x=(1, 2, 5, 6), flow=(1, 2, 5, 6), least_opset=11)
    settings = "ratio: [0.5, 1, 2] scale: [1, 2] pre_nms_topn: 60 post_nms_topn: 12 nms_thresh: 0.5 min_size: 0"
    yield one("Proposal", settings, "s d info", **rpn(6, (60, 75, 1)), least_opset=11)


def twin_cases():
    def twin(kind, settings, stock_kind, stock_settings, **inputs):
        return replace(one(kind, settings, **inputs), stock_twin=one(stock_kind, stock_settings, **inputs).text)

    plain = "num_output: 3 kernel_size: 2 pad: 1"
    yield twin("Convolution", f"{plain} hole: 2", "Convolution", f"{plain} dilation: 2")
    yield twin("Convolution", f"{plain} hole_h: 3 hole_w: 1", "Convolution", f"{plain} dilation: [3, 1]")
    stock = "num_output: 3 kernel_size: [2, 3, 3] stride: [1, 2, 2] pad: [0, 1, 1]"
    for kind in "Convolution", "Deconvolution":
        yield twin(f"{kind}3D", "num_output: 3 kernel_size: 3 kernel_depth: 2 stride: 2 pad: 1", kind, stock, x=VOLUME)
    shapes = "kernel_shape { dim: [2, 3, 3] } stride_shape { dim: [1, 2, 2] } pad_shape { dim: [0, 1, 1] }"
    yield twin("NdConvolution", f"num_output: 3 {shapes}", "Convolution", stock, x=VOLUME)
    for method in "MAX", "AVE":  # pool each frame, and then over the frames
        by_axis = (
            layer("Reshape", "shape { dim: [2, 8, 5, 6] }", "x", "a")
            + layer("Pooling", f"pool: {method} kernel_size: 2 stride: 2", "a", "b")
            + layer("Reshape", "shape { dim: [2, 2, 4, 9] }", "b", "c")
            + layer("Pooling", f"pool: {method} kernel_h: 3 kernel_w: 1 stride_h: 2 stride_w: 1", "c", "d")
            + layer("Reshape", "shape { dim: [2, 2, 2, 3, 3] }", "d")
        )
        found = one(
            "Pooling3D", f"pool: {method} kernel_size: 2 kernel_depth: 3 stride: 2 temporal_stride: 2", x=VOLUME
        )
        yield replace(found, stock_twin=case("", by_axis, x=VOLUME).text)
    # The first two side outputs of HED, whose offsets are known to be 34 and 35.
    trunk = (
        layer("Convolution", "num_output: 1 kernel_size: 3 pad: 35", tops="a")
        + layer("Pooling", "kernel_size: 2 stride: 2", "a", "b")
        + layer("Deconvolution", "num_output: 1 kernel_size: 4 stride: 2", "b", "c")
    )

    def crops(kind, first="", second=""):
        return layer(kind, first, "a x", "y", name="one") + layer(kind, second, "c x", "z", name="two")

    known = case("", trunk, crops("Crop", "offset: 34", "offset: 35"), x=(1, 1, 5, 6)).text
    for kind in "Crop", "AutoCrop":
        yield replace(case(f"{kind} lined up", trunk, crops(kind), x=(1, 1, 5, 6)), stock_twin=known)


def stated_cases():
    yield from _small_layers()
    yield from _batch_norms()
    yield from _text_layers()
    yield from _proposals()
    yield from _detections()
    yield from _cascade()
    yield from _dense_blocks()


def _small_layers():
    yield one("Padding", "pad_beg: -1 pad_end: -2", statement=lambda x: x[:, :, 1:-2, 1:-2])
    yield one("Padding", "pad_beg: 1", statement=lambda x: np.pad(x, [(0, 0), (0, 0), (1, 0), (1, 0)]))
    yield one("Normalize", x=(2, 5), statement=lambda x: x / np.linalg.norm(x, axis=1, keepdims=True))
    enet = """module: "spatial_dropout" layer: "SpatialDropoutLayer" param_str: "{'phase': 'TEST', 'p': '0.2'}" """
    yield one("Python", enet, statement=lambda x: x * 1.25)
    yield with_args(one("Dropout", "sample_weights_test: true", statement=lambda x: x), dropout="off")
    yield one("Eltwise", "coeff: 0.625", statement=lambda x: x * 0.625)
    yield stated("Warp", "", "x flow", x=(2, 3, 4, 5), flow=(2, 2, 4, 5), least_opset=11)
    yield stated("Reorg", "stride: 2 reverse: true", x=(2, 8, 2, 3))
    yield with_args(stated("Interp", "zoom_factor: 2", reading={"multiplies": True}), interp="multiplied")
    mask = [[[[0, 3], [8, 14]], [[6, 4], [11, 13]]]]
    settings = "unpool: MAX kernel_size: 2 stride: 2 unpool_size: 4"
    yield stated("Unpooling", settings, "x mask", x=(1, 2, 2, 2), mask=mask, least_opset=11)
    yield stated("NdPooling", "pool: AVE kernel_shape { dim: [2, 3, 3] } pad_shape { dim: [1, 0, 1] }", x=VOLUME)
    halved = "kernel_size: [2, 1, 2] stride: [2, 1, 2]"
    yield one("Pooling", halved, x=VOLUME, statement=lambda x: x.reshape(2, 2, 2, 2, 5, 3, 2).max((3, 6)))
    yield stated("NdPooling", "kernel_shape { dim: [2, 2, 3] } stride_shape { dim: [1, 2, 2] }", x=VOLUME)
    yield stated("NdPooling", "pool: AVE kernel_shape { dim: [3, 2, 3] } stride_shape { dim: [2, 2, 2] }", x=VOLUME)
    yield stated(
        "PSROIPooling", "spatial_scale: 0.25 output_dim: 1 group_size: 2", "x rois", x=(2, 4, 6, 8), rois=REGIONS
    )


def _batch_norms():
    scale, bias, mean = (noise((1, 4, 1, 1), seed) for seed in (1, 2, 3))
    variance, number = noise((1, 4, 1, 1), 4) ** 2 + 0.5, np.float32([7])

    def normalised(x, *_):
        return (x - mean) / np.sqrt(variance + 1e-5) * scale + bias

    newer, older = [mean, variance, number, scale, bias], [scale, bias, mean, variance, number]
    newer = [blob.ravel() for blob in newer]
    yield one("BatchNorm", "scale_bias: true eps: 1e-9 use_global_stats: false", weights=newer, statement=normalised)
    yield one("BatchNorm", "scale_filler { value: 1 }", weights=older, statement=normalised)
    yield one("BN", weights=older[:4], statement=normalised)
    inverted = one("BN", "frozen: true", weights=[scale, bias, mean, (variance + 1e-5) ** -0.5], statement=normalised)
    yield with_args(inverted, bn="inverse_std")
    yield stated("BN", "shift_filler { value: 0 }", tops="y z w", weights=[scale, bias])


def _text_layers():
    yield one("Transpose", "dim: [3, 2, 0, 1]", statement=lambda x: x.transpose(3, 2, 0, 1))
    yield one("Reverse", "axis: 2", statement=lambda x: x[:, :, ::-1])
    yield stated("Lstm", "num_output: 3", x=(5, 2, 2, 2), weights=[noise((12, 4)), noise((12, 3), 1), noise(12, 2)])
    scores = np.eye(4)[[[1, 3], [1, 0], [0, 0], [1, 2], [3, 2], [2, 1]]]

    def labels(*sequences):
        return lambda *_: np.array([[*sequence, *[-1] * (6 - len(sequence))] for sequence in sequences])[
            ..., None, None
        ]

    yield one("CTCGreedyDecoder", x=scores, statement=labels([1, 1, 3, 2], [3, 2, 1]))
    repeats = "ctc_merge_repeated: false blank_index: -1"
    yield one("CTCGreedyDecoder", repeats, x=scores, statement=labels([1, 1, 0, 1, 2], [0, 0, 2, 2, 1]))
    marked = {"x": scores, "on": [[0, 1], [1, 1], [1, 1], [1, 1], [1, 0], [1, 1]]}
    yield one("CTCGreedyDecoder", "ctc_merge_repeated: true", "x on", **marked, statement=labels([1, 0, 1, 2], [0, 2]))


def _proposals():
    usual = {"feat_stride": 16, "base_size": 16, "scales": [8, 16, 32], "ratios": [0.5, 1, 2], "is_native": False}
    usual |= {"pre_nms_topn": 6000, "post_nms_topn": 300, "nms_thresh": 0.7, "min_size": 16}

    def proposal(kind, settings, inputs, **reading):
        given = {"reading": usual | reading, "function": "Proposal", "tops": "y z", "least_opset": 11}
        return stated(kind, settings, "s d info", **given, **inputs)

    yield proposal("Python", PYTHON_PROPOSAL.format("'feat_stride': 16"), rpn(9, (400, 500, 1.5), (3, 2)))
    numbers = {"pre_nms_topn": 40, "post_nms_topn": 9, "nms_thresh": 0.4, "min_size": 10}
    text = PYTHON_PROPOSAL.format(r"'feat_stride': 16 \n'scales': !!python/tuple [1, 2]")
    yield with_args(proposal("Python", text, rpn(6), scales=[1, 2], **numbers), **numbers)
    text = PYTHON_PROPOSAL.format("{'feat_stride': 8,'scales': [1,2], 'ratios':[1,]}").replace("rpn", "SSH.layers")
    ssh = {"feat_stride": 8, "scales": [1, 2], "ratios": [1], "nms_thresh": None, "min_size": 0}
    yield proposal("Python", text, rpn(2), **ssh)
    native = {"scales": [1, 3], "ratios": [0.333, 1.5], "post_nms_topn": 30, "is_native": True}
    yield proposal(
        "Proposal", "ratio: [0.333, 1.5] scale: [1, 3] post_nms_topn: 30", rpn(4, (60, 75, 1.5, 1)), **native
    )
    native |= {"scales": [20, 33], "in_pixels": True}
    settings = "ratio: [0.333, 1.5] scale: [20, 33] post_nms_topn: 30"
    yield with_args(proposal("Proposal", settings, rpn(4, (60, 75, 1.5, 1)), **native), scales="pixels")


def _detections():
    sizes = {"x": (1, 1, 2, 3), "image": (1, 1, 64, 96)}
    yield with_args(
        stated("PriorBox", "min_size: [32, 64, 128]", "x image", reading={"dense": 1}, **sizes), priors="dense"
    )
    yield stated("PriorBox", "min_size: 21.28 max_size: 45.6 aspect_ratio: 2", "x image", **sizes)
    inputs = detection_inputs(2) | {"presence": uniform(2, 24), "refining": noise((2, 48), 7)}
    settings = "num_classes: 3 code_type: CENTER_SIZE confidence_threshold: 0.1 objectness_score: 0.4 keep_top_k: 8"
    yield stated("DetectionOutput", settings, " ".join(inputs), **inputs, least_opset=11)
    for threshold in 0.3, 1:
        settings = f"num_classes: 3 num_box: 2 biases: [1, 1.5, 3, 2] confidence_threshold: {threshold}"
        yield stated("YoloDetectionOutput", settings, x=(1, 16, 4, 4), least_opset=11)
    settings = "num_classes: 2 num_box: 2 biases: [9, 14, 23, 27, 37, 58, 81, 60] mask: [2, 3, 0, 1]"
    settings += " anchors_scale: [32, 16] confidence_threshold: 0.4"
    yield stated("Yolov3DetectionOutput", settings, "x fine", x=(1, 14, 2, 3), fine=(1, 14, 4, 6), least_opset=11)


def _cascade():
    spread = "bbox_mean: [0, 0.1, 0, -0.1] bbox_std: [0.1, 0.1, 0.2, 0.2]"
    found = stated("DecodeBBox", spread, "x rois", x=(5, 8), rois=REGIONS)
    yield replace(found, text=found.text.replace("decodebbox_param", "bbox_reg_param"))
    yield stated(
        "ROIPooling", "pooled_h: 2 pooled_w: 2 spatial_scale: 0.25 pad_ratio: 0.25", "x r", x=(2, 2, 6, 8), r=REGIONS
    )
    groups = "box_group_param { field_w: [24, 40] field_h: [40, 24] stride: 16 }"
    groups += " box_group_param { field_w: 18 field_h: 18 stride: 8 }"
    inputs = {"p": uniform(2, 2, 3, 4), "d": (2, 4, 3, 4), "q": uniform(1, 2, 5, 7) + 0.001, "e": (1, 4, 5, 7)}
    for settings in "fg_thr: 0.2 max_nms_num: 30 max_post_nms_num: 20 field_whr: 4", "iou_thr: 0.3", "fg_thr: 2":
        yield stated("BoxGroupOutput", f"{settings} {groups}", "p d q e", tops="y z", least_opset=11, **inputs)


def _dense_blocks():
    def statistics(*widths):
        return [noise((1, n, 1, 1), role + n) ** (1 + (role == 3)) + (role == 3) for role in range(4) for n in widths]

    plain = [noise((1, 4, 3, 3)), noise((1, 5, 3, 3)), *statistics(4, 5), np.float32([2])]
    yield stated("DenseBlock", "numTransition: 2 growthRate: 1 initChannel: 9", weights=plain)
    narrow = [noise((2, 8, 3, 3)) / 4, *statistics(4), noise((8, 4, 1, 1)), *statistics(8), np.float32([0.5])]
    yield stated("DenseBlock", "numTransition: 1 growthRate: 2 use_BC: true", weights=narrow)
