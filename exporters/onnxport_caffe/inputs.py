"""The model's inputs: declared ones, and the blobs that data layers would have read from a database."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnxport.graph import BATCH, Array, Dim, Message, needed
from onnxport.plugin import Job, Role, SourceInput, UsageError
from onnxport_caffe.preprocessing import data_settings, steps_in_words
from onnxport_caffe.reader import Layer, Net

Shapes = Mapping[str, tuple[Dim, ...] | None]
"""Of the inputs, by name."""

_RECURRENT = ("LSTM", "RNN")
_READS_REGIONS = ("ROIPooling", "PSROIPooling", "ROIAlign", "RoIAlign")
_KEEPS_VALUES = ("Reshape", "Flatten", "Slice", "Split", "Permute")


@dataclass
class Input:
    name: str
    sizes: Sequence[int] | None
    """As the prototxt gives them. One that it leaves open is 0."""
    layer: Layer | None = None
    """The data layer that it stands for."""

    @property
    def shape(self) -> tuple[int, ...] | None:
        return tuple(self.sizes) if self.sizes is not None and min(self.sizes, default=1) > 0 else None


def split_inputs(net: Net, job: Job) -> tuple[list[Input], list[Layer]]:
    """The inputs, and the layers that compute."""
    inputs = _declared(net.message)
    fed = bool(inputs) or any(layer.type == "Input" or _reads_data(layer) for layer in net.layers)
    named = {spec.name for spec in job.inputs}
    layers = []
    for layer in net.layers:
        if layer.type == "Input":
            inputs += _by_top(layer, shapes_in(layer.block.message("input_param")))
        elif layer.type == "DummyData" and (not fed or named.intersection(layer.outputs) or not _is_constant(layer)):
            inputs += _by_top(layer, shapes_in(layer.block.message("dummy_data_param")))
        elif _reads_data(layer):
            inputs += _from_data_layer(layer)
        else:
            layers.append(layer)
    # DIGITS gives the deploy stage no source of data, so a data layer of another stage must describe it.
    lacking = set(needed(layers, [name for x in layers for name in x.outputs])[1]) - {item.name for item in inputs}
    inputs += [x for idle in net.idle if _reads_data(idle) for x in _from_data_layer(idle) if x.name in lacking]
    return list({item.name: item for item in inputs}.values()), layers


def _from_data_layer(layer: Layer) -> list[Input]:
    return [Input(name, None if index else _image_sizes(layer), layer) for index, name in enumerate(layer.outputs)]


def shapes_in(block: Message) -> list[list[int]]:
    """Its `shape` blocks, or the four sizes that came before them."""
    if "shape" in block:
        return [shape.integers("dim") for shape in block.messages("shape")]
    columns = [block.integers(name) for name in ("num", "channels", "height", "width")]
    count = max(map(len, columns)) if all(columns) else 0
    return [[column[min(index, len(column) - 1)] for column in columns] for index in range(count)]


def _declared(net: Message) -> list[Input]:
    names, dims = net.texts("input"), net.integers("input_dim")
    shapes = [shape.integers("dim") for shape in net.messages("input_shape")]
    if dims and len(names) == 1:
        shapes = [dims]
    elif dims:
        shapes = [dims[start : start + 4] for start in range(0, len(dims), 4)]
    if shapes and len(shapes) != len(names):
        raise net.error("input", f"{len(names)} inputs are declared, but {len(shapes)} shapes")
    return [Input(name, shapes[index] if shapes else None) for index, name in enumerate(names)]


def _by_top(layer: Layer, shapes: list[list[int]]) -> list[Input]:
    if len(shapes) not in (0, 1, len(layer.outputs)):
        raise layer.block.error("top", f"the layer has {len(layer.outputs)} tops, but {len(shapes)} shapes")
    return [Input(name, shapes[index % len(shapes)] if shapes else None) for index, name in enumerate(layer.outputs)]


def _reads_data(layer: Layer) -> bool:
    from_outside = layer.type == "Python" or (layer.type.lower().endswith("data") and layer.type != "DummyData")
    return from_outside and not layer.inputs


def _is_constant(dummy: Layer) -> bool:
    fillers = dummy.block.message("dummy_data_param").messages("data_filler")
    return all(filler.text("type", "constant") == "constant" for filler in fillers)


def _image_sizes(layer: Layer) -> list[int] | None:
    """Forks name their data layers, and the settings of those, as Caffe does."""
    kind, settings = layer.type.lower(), data_settings(layer)
    channels = settings.integer("channels")
    if any(word in kind for word in ("image", "window", "video")):
        channels = 3 if settings.boolean("is_color", True) else 1
    elif kind not in ("data", "memorydata", "annotateddata"):
        return None
    elif settings.boolean("force_color") or len(settings.numbers("mean_value")) == 3:
        channels = 3
    elif settings.boolean("force_gray"):
        channels = 1
    crop, resize = settings.integer("crop_size"), settings.message("resize_param")
    sides = [
        crop or settings.integer(side) or settings.integer(f"new_{side}") or resize.integer(side)
        for side in ("height", "width")
    ]
    if "video" in kind:  # forks stack the frames along different axes
        return [settings.integer("batch_size", 1), 0, 0, *sides]
    return [settings.integer("batch_size", 1), channels, *sides]


def infer_channels(inputs: Sequence[Input], layers: Sequence[Layer], saved: Mapping[str, list[Array]]) -> None:
    """A database decides the number of channels, but the first convolution's weights give it away."""
    open_inputs = {item.name: item for item in inputs if item.layer and item.sizes and not item.sizes[1]}
    open_inputs = {name: item for name, item in open_inputs.items() if len(item.sizes or ()) == 4}
    for layer in layers:
        item = open_inputs.get(layer.inputs[0]) if layer.type == "Convolution" and layer.inputs else None
        if item and item.sizes and layer.name in saved and saved[layer.name][0].ndim == 4:
            groups = layer.block.message("convolution_param").integer("group", layer.block.integer("group", 1))
            item.sizes = [item.sizes[0], saved[layer.name][0].shape[1] * groups, *item.sizes[2:]]


def note_input(item: Input, job: Job) -> None:
    """Say what a user must know to feed this input."""
    if item.layer:
        steps = steps_in_words(item.layer)
        advice = f" Prepare it as that layer did: {', then '.join(steps)}." if steps else ""
        message = f"the {item.layer.type} layer {item.layer.name!r} became the input {item.name!r}.{advice}"
        job.warn("data_layer", message)
    elif item.shape and item.shape[1:] == (3, 1, 1) and not job.inputs:
        message = f"{item.name!r} is declared as one pixel, which may be a placeholder. Set its size with --input."
        job.warn("placeholder_input", message)


def source_inputs(inputs: Sequence[Input], layers: Sequence[Layer], job: Job) -> list[SourceInput]:
    """`layers` are those that the outputs need. The batch stays as stored once the user describes an input."""
    for spec in job.inputs:
        if spec.dtype not in (None, "float32"):
            raise UsageError("bad_input", f"--input {spec.name}: Caffe's blobs are float32. Leave out :{spec.dtype}.")
    read = {name for layer in layers for name in layer.inputs}
    stored = {item.name: item.shape for item in inputs if item.name in read}
    dynamic, roles = {} if job.inputs else _with_dynamic_batch(stored, layers), _roles(inputs, layers)
    return [
        SourceInput(x.name, x.shape, "float32", roles.get(x.name), dynamic.get(x.name, x.shape), _example(x))
        for x in inputs
    ]


def _example(item: Input) -> str:
    sizes = item.sizes if item.sizes and len(item.sizes) in (4, 5) else [0] * 4
    words = "CHW" if len(sizes) == 4 else "CDHW"
    return ",".join([BATCH, *(str(size) if size > 0 else word for size, word in zip(sizes[1:], words, strict=True))])


def _is_proposal(layer: Layer) -> bool:
    return layer.type == "Proposal" or "ProposalLayer" in layer.aliases


def _with_dynamic_batch(shapes: Shapes, layers: Sequence[Layer]) -> Shapes:
    """Name the axis along which the inputs hold their samples, where it is plain which one that is."""
    if any(
        _is_proposal(layer) or layer.type.startswith(("Yolo", "BoxGroup")) for layer in layers
    ):  # these take one image
        return shapes
    known = {name: shape for name, shape in shapes.items() if shape is not None and len(shape) > 1}
    first = next(iter(known.values()), ())
    boxes = {name for layer in layers if layer.type in _READS_REGIONS for name in layer.inputs[1:]}
    markers = {name for layer in layers if layer.type in _RECURRENT for name in layer.inputs[1:2]}
    axis = 1 if markers else 0  # sequences are (time, batch, ...)
    batched = {name for name, shape in known.items() if shape[: axis + 1] == first[: axis + 1]}
    if markers and not (markers <= batched == known.keys()):
        return shapes
    named = {name: (*known[name][:axis], BATCH, *known[name][axis + 1 :]) for name in batched}
    return {**shapes, **named, **{name: ("rois", *known[name][1:]) for name in boxes & known.keys()}}


def _roles(inputs: Sequence[Input], layers: Sequence[Layer]) -> dict[str, Role]:
    """The inputs that layers read as indices, sequence markers or boxes, for which random numbers are not valid."""
    source = {item.name: item.name for item in inputs}
    roles: dict[str, Role] = {}

    def index(name: str, count: int) -> None:
        roles[name] = Role("index", min(count, roles[name].limit or count) if name in roles else count)

    for layer in layers:
        first, second = (source.get(name, "") for name in [*layer.inputs, "", ""][:2])
        if layer.type == "Embed":
            index(first, layer.block.message("embed_param").integer("input_dim"))
        elif layer.type in (*_RECURRENT, "BatchReindex"):
            index(second, 2 if layer.type in _RECURRENT else 1)
        elif layer.type in (*_READS_REGIONS, "DecodeBBox"):
            roles[second] = Role("boxes")
        elif _is_proposal(layer) and len(layer.inputs) > 2:
            roles[source.get(layer.inputs[2], "")] = Role("image_info")
        source |= dict.fromkeys(layer.outputs, first if layer.type in _KEEPS_VALUES else "")
    return roles
