"""The networks that are recorded from Caffe 1.0."""

import itertools
from dataclasses import dataclass, field, replace

import numpy as np

from tests.caffe.building import declare, layer, noise

IMAGE = (2, 4, 5, 6)


@dataclass
class Case:
    name: str
    text: str
    feeds: list
    options: dict = field(default_factory=dict)
    least_opset: int = 9
    blobs: dict = field(default_factory=dict)
    """For a fork's layers, the weights. Caffe makes its own."""
    statement: object = None
    """For a fork's layer, what it computes from the inputs and then the blobs."""
    stock_twin: str = ""
    """For a fork's layer, a network of Caffe's own layers that is defined to be the same."""


def case(name, *layers, dynamic=None, **inputs):
    """Each input is an array or a shape. `dynamic` is an `--input`, and the shapes of `x` to try as well."""
    settings = {key: inputs.pop(key) for key in ("least_opset", "blobs", "statement") if key in inputs}
    given = (inputs or {"x": IMAGE}).items()
    feed = {key: noise(v, seed) if isinstance(v, tuple) else np.float32(v) for seed, (key, v) in enumerate(given)}
    text = declare(**{key: array.shape for key, array in feed.items()}) + "".join(layers)
    feeds = [feed] + [{"x": noise(shape)} for shape in (dynamic or ())[1:]]
    return Case(name, text, feeds, {"inputs": dynamic[0]} if dynamic else {}, **settings)


def variants(kind, *settings, bottoms="x", **inputs):
    """One network with this layer in each of its settings."""
    layers = [layer(kind, setting, bottoms, f"y{index}") for index, setting in enumerate(settings)]
    ranks = "".join(str(len(value) if isinstance(value, tuple) else np.ndim(value)) for value in inputs.values())
    return case(f"{kind}{ranks}", *layers, **inputs)


def _pointwise():
    yield from (variants(kind, "") for kind in ("Sigmoid", "TanH", "AbsVal", "Dropout"))
    yield variants("BNLL", "", x=[[-100, -3, 0, 0.5, 30, 100]])
    yield variants("ReLU", "", "negative_slope: 0.1", "negative_slope: -2 engine: CAFFE")
    yield variants("ELU", "", "alpha: 0.3")
    yield variants("Threshold", "", "threshold: 0.5")
    yield variants("Power", "", "power: 2 scale: -0.5", "power: 0.5 shift: 5", "power: 0", "scale: 0 shift: 2 power: 3")
    yield variants("Exp", "", "base: 2 scale: 0.5 shift: -1", "shift: 1")
    yield variants("Log", "shift: 5", "base: 10 scale: 0.5 shift: 3")
    for shape in (2, 4), (2, 4, 3), (2, 4, 3, 4):
        yield variants("PReLU", "", "channel_shared: true", x=shape)
        yield variants("Softmax", "", "axis: -1", "axis: 0", x=shape)


def _arithmetic():
    settings = ["", "axis: 2", "axis: -1 bias_term: false", "transpose: true", "transpose: true bias_term: false"]
    yield variants("InnerProduct", *(f"num_output: 3 {setting}" for setting in [*settings, "axis: 0"]))
    embeddings = ("num_output: 3 input_dim: 5", "num_output: 2 input_dim: 6 bias_term: false")
    yield variants("Embed", *embeddings, x=[[0, 4, 2], [1, 1, 3]])
    operations = ("", "operation: PROD stable_prod_grad: false", "operation: 2", "coeff: [0.5, -1, 2]")
    yield variants("Eltwise", *operations, bottoms="x a b", x=(2, 3), a=(2, 3), b=(2, 3))
    axes = ("", "axis: 0 num_axes: 2", "axis: -2 num_axes: -1", "num_axes: 0", "axis: 3")
    yield variants("Scale", *axes, "bias_term: true", "bias_term: true axis: 2 num_axes: 2")
    yield variants("Bias", *axes)
    yield variants("Scale", "axis: 0", "axis: 0 bias_term: true", bottoms="x s", x=IMAGE, s=(2, 4))
    yield variants("Scale", "", bottoms="x s", x=IMAGE, s=())
    yield variants("Bias", "axis: 2", bottoms="x s", x=IMAGE, s=(5,))
    reductions = ("", "operation: ASUM axis: 1", "operation: SUMSQ axis: -1 coeff: 0.5", "operation: 4 axis: 2")
    yield variants("Reduction", *reductions)
    flat = ("", "top_k: 3", "out_max_val: true", "top_k: 2 out_max_val: true")
    for shape in (2, 6), IMAGE:
        along = ("axis: 1", "axis: -1 top_k: 3", "axis: 1 out_max_val: true", "axis: 0 top_k: 2 out_max_val: true")
        yield variants("ArgMax", *flat, *along, x=np.round(noise(shape)))


def _normalisation():
    for shape in (3, 4), (2, 4, 3), IMAGE:
        yield variants("BatchNorm", "", "eps: 0.1 use_global_stats: true", "use_global_stats: false", x=shape)
        yield variants("MVN", "", "across_channels: true eps: 0.1", "normalize_variance: false", x=shape)
    yield case("BatchNorm in training", layer("BatchNorm", extra="phase: TRAIN"))
    yield case(
        "BatchNorm and Scale",
        layer("BatchNorm", "eps: 0.01", "x", "x"),
        layer("Scale", "bias_term: true", "x", "x"),
        layer("Scale", "", "x", "y"),
    )
    within = "norm_region: WITHIN_CHANNEL"
    yield variants("LRN", "", "local_size: 3 alpha: 0.1 beta: 0.5 k: 2", within, f"{within} local_size: 3 k: 7")


def _windows():
    square = ["kernel_size: 3 pad: 1 group: 2 bias_term: false", "kernel_size: 2 stride: 2 dilation: 2"]
    oblong = ["kernel_h: 1 kernel_w: 3 pad_w: 1 stride_h: 2 stride_w: 1", "kernel_size: [3, 2] pad: [0, 1]"]
    for kind in "Convolution", "Deconvolution", "Im2col":
        yield variants(kind, *(f"num_output: 2 {setting}" for setting in square + oblong), x=(1, 2, 4, 5))
        yield variants(kind, "num_output: 2 kernel_size: 3 stride: 2 pad: 1", x=(2, 2, 6))
        volumes = ("kernel_size: [1, 2, 3] stride: [2, 1, 1]", "kernel_size: 2 axis: 2", "kernel_size: 2 axis: -2")
        yield variants(kind, *(f"num_output: 2 {setting}" for setting in volumes), x=(1, 2, 3, 3, 3))
    yield case("two bottoms", layer("Convolution", "num_output: 1 kernel_size: 3", "x a", "y z"), x=IMAGE, a=IMAGE)
    yield case("no batch axis", layer("Convolution", "num_output: 2 kernel_size: 2 axis: 0"), x=(2, 3, 3))
    yield case("input below the kernel", layer("Convolution", "num_output: 2 kernel_size: 6 stride: 2"))
    windows = ("global_pooling: true", "kernel_size: 3 stride: 2 pad: 1", "kernel_h: 2 kernel_w: 3 pad_h: 1 pad_w: 0")
    yield variants("Pooling", *(f"pool: {pool} {window}" for pool in ("MAX", "1") for window in windows))
    for window in windows:
        yield case(f"mask with {window}", layer("Pooling", window, tops="y mask"), x=np.round(noise(IMAGE)))
    yield variants("SPP", "pyramid_height: 1", "pyramid_height: 3", "pyramid_height: 2 pool: AVE", x=(2, 2, 7, 10))


def _shaping():
    yield case("Split and Silence", layer("Split", tops="a b c"), layer("Silence", "", "b", ""), layer("TanH", "", "c"))
    yield variants("Concat", "", "axis: -1", "concat_dim: 0", bottoms="x a x", x=(2, 3), a=(2, 3))
    yield case(
        "Slice",
        layer("Slice", "", tops="a b"),
        layer("Slice", "axis: -1 slice_point: [1, 4]", tops="c d e"),
        layer("Slice", "slice_dim: 0", tops="f g"),
    )
    yield variants("Flatten", "", "axis: 2", "axis: 0 end_axis: 1", "axis: 1 end_axis: -2")
    shapes = ("shape { dim: [0, -1] }", "shape { dim: [0, 2, 2, -1] }", "shape { dim: [2, 2] } axis: 1 num_axes: 1")
    yield variants("Reshape", *shapes, "shape { dim: 1 } axis: -1 num_axes: 0", "shape { dim: [0, 3, -1] } axis: 2")
    yield case("fixed batch", layer("Reshape", "shape { dim: [2, -1] }"))
    yield variants("Tile", "tiles: 2", "axis: 0 tiles: 3", "axis: -1 tiles: 1", x=(2, 3, 2))
    crops = ("", "offset: 1", "axis: 1 offset: [2, 0, 1]", "axis: -1 offset: 2", "axis: 0")
    yield variants("Crop", *crops, bottoms="x a", x=IMAGE, a=(1, 2, 3, 4))
    yield variants("BatchReindex", "", bottoms="x a", x=(3, 2), a=[2, 0, 0, 1])
    yield case("Filter", layer("Filter", "", "x a keep", "y z"), x=(3, 2), a=(3, 2, 2), keep=[[1], [0], [-2]])
    product = layer("Eltwise", "operation: PROD", "x a b")
    yield case(
        "constants",
        layer("Parameter", "shape { dim: [2, 3] }", "", "a"),
        layer("DummyData", "shape { dim: [2, 3] } data_filler { value: 1.5 }", "", "b"),
        layer("DummyData", "num: 1 channels: [2, 3] height: 1 width: 1", "", "c d"),
        product,
        x=(2, 3),
    )


def _recurrent():
    markers = [[0, 1], [1, 1], [0, 0.5], [1, 1]]
    for kind, states in ("LSTM", "h c"), ("RNN", "h"):
        sequence = {"x": (4, 2, 3, 2), "cont": markers}
        yield case(kind, layer(kind, "num_output: 3", "x cont"), **sequence | {"cont": [[0, 0], *markers[1:]]})
        static = case(f"{kind} with a static input", layer(kind, "num_output: 3", "x cont s"), **sequence, s=(2, 5))
        yield replace(static, options={"state": "reset"})
        tops = " ".join(f"last_{state}" for state in states.split())
        exposed = layer(kind, "num_output: 3 expose_hidden: true", f"x cont {states}", f"y {tops}")
        yield case(f"{kind} with its state", exposed, **sequence, **dict.fromkeys(states.split(), (1, 2, 3)))


class Stream(Case):
    """Its feeds are successive calls of one loaded network."""


def streams():
    stacked = layer("LSTM", "num_output: 3", "x cont", "a") + layer("RNN", "num_output: 2", "a cont")
    constant = layer("DummyData", "shape { dim: [2, 2] } data_filler { value: 1 }", "", "cont")

    def calls(name, markers, text=stacked, **options):
        feeds = [{"x": noise((len(cont), 2, 3), seed), "cont": np.float32(cont)} for seed, cont in enumerate(markers)]
        feeds = [{"x": feed["x"]} if constant in text else feed for feed in feeds]
        return Stream(name, declare(**{key: array.shape for key, array in feeds[0].items()}) + text, feeds, options)

    yield calls("one step", [[[0, 0]], [[1, 1]], [[1, 0]], [[1, 1]]])
    yield calls("two steps", [[[0, 0], [1, 1]], [[1, 0], [1, 1]], [[1, 1], [0, 1]]], state="carry")
    yield calls("markers that are always 1", np.ones((3, 2, 2)), constant + stacked)


def _networks():
    shared = 'param { name: "w" } param { lr_mult: 2 }'
    yield case(
        "shared weights",
        layer("InnerProduct", "num_output: 3", "x", "a", extra=shared),
        layer("InnerProduct", "num_output: 3", "a", "y", extra=shared),
        x=(2, 3),
    )
    yield case("one axis padded", layer("Pooling", "kernel_h: 3 kernel_w: 1 stride: 2 pad_h: 1 pad_w: 0"))
    rules = case(
        "rules",
        layer("TanH", tops="a", extra="include { phase: TRAIN }"),
        layer("Sigmoid", tops="a", extra="include { phase: TRAIN } include { phase: TEST }"),
        layer("AbsVal", tops="b", extra='exclude { stage: "other" }'),
        layer("AbsVal", tops="c", extra='include { not_stage: "other" min_level: 1 }'),
        layer("ReLU", tops="d", extra='include { stage: "other" }'),
    )
    yield replace(rules, options={"args": {"stage": "none"}})
    yield case(
        "fully convolutional",
        layer("Convolution", "num_output: 2 kernel_size: 3 pad: 3", "x", "a"),
        layer("Pooling", "kernel_size: 3 stride: 2", "a", "b"),
        layer("Pooling", "pool: AVE kernel_size: 3 stride: 2 pad: 1", "b", "c"),
        layer("Deconvolution", "num_output: 1 kernel_size: 8 stride: 4", "c", "d"),
        layer("Crop", "offset: 3", "d x", "y"),
        layer("Pooling", "pool: AVE global_pooling: true", "c", "e"),
        layer("InnerProduct", "num_output: 2", "e", "z"),
        x=(1, 1, 6, 7),
        dynamic=("x=batch,1,height,width", (2, 1, 5, 8), (1, 1, 9, 4)),
        least_opset=10,
    )
    header = 'input: "x" input_dim: [1, 2, 6, 6]\n'
    v1 = """layers { name: "c" type: CONVOLUTION bottom: "x" top: "c" blobs_lr: 1 weight_decay: 0 param: "w"
                     convolution_param { num_output: 2 kernel_size: 3 } }
            layers { name: "r" type: 18 bottom: "c" top: "c" }
            layers { name: "d" type: DECONVOLUTION bottom: "c" top: "d" param: "w"
                     convolution_param { num_output: 2 kernel_size: 3 } }
            layers { name: "f" type: INNER_PRODUCT bottom: "d" top: "f" inner_product_param { num_output: 3 } }"""
    v0 = """layers { layer { name: "pad" type: "padding" pad: 2 } bottom: "x" top: "padded" }
            layers { layer { name: "c" type: "conv" num_output: 4 kernelsize: 3 group: 2 stride: 2 biasterm: false }
                     bottom: "padded" top: "c" }
            layers { layer { name: "n" type: "lrn" local_size: 3 alpha: 0.5 beta: 0.6 k: 2 } bottom: "c" top: "n" }
            layers { layer { name: "p" type: "pool" pool: AVE kernelsize: 3 stride: 2 } bottom: "n" top: "p" }
            layers { layer { name: "d" type: "dropout" dropout_ratio: 0.3 } bottom: "p" top: "p" }
            layers { layer { name: "j" type: "concat" concat_dim: 2 } bottom: "p" bottom: "p" top: "j" }
            layers { layer { name: "f" type: "innerproduct" num_output: 3 } bottom: "j" top: "f" }"""
    for name, text in ("V1", v1), ("V0", v0):
        yield Case(name, header + text, [{"x": noise((batch, 2, 6, 6))} for batch in (1, 3)])


def stock_cases():
    families = (_pointwise, _arithmetic, _normalisation, _windows, _shaping, _recurrent, _networks)
    return [item for family in families for item in family()]


def geometry_cases():
    """Every small window, over an input whose two sides round differently."""
    for height, width in (4, 5), (6, 7), (2, 9):
        settings = {"Pooling": [], "Convolution": [], "Deconvolution": []}
        for kernel, stride, pad in itertools.product(range(1, 5), range(1, 4), range(3)):
            window = f"kernel_size: {kernel} stride: {stride} pad: {pad}"
            has_empty_window = pad == 0 and any(0 < (n - 1) % stride + 1 > kernel for n in (height, width))
            if pad < kernel < height + 2 * pad + stride and not has_empty_window:
                settings["Pooling"] += [f"pool: {pool} {window}" for pool in ("MAX", "AVE")]
            for dilation in (1, 2) if kernel > 1 else (1,):
                span = (kernel - 1) * dilation + 1
                if span < height + 2 * pad + stride:
                    settings["Convolution"].append(f"num_output: 1 dilation: {dilation} {window}")
                if (height - 1) * stride + span > 2 * pad and width < 6:
                    settings["Deconvolution"].append(f"num_output: 1 dilation: {dilation} {window}")
        for kind, windows in settings.items():
            if windows:
                found = variants(kind, *windows, x=(1, 1, height, width))
                found.name = f"{len(windows)} {kind} windows over {height}x{width}"
                yield found
