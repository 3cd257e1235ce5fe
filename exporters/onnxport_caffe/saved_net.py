"""The graph inside a .caffemodel, decoded into the form that a prototxt has.

Only Caffe's own field numbers are known. Forks reuse the free ones in different ways, so such a field is kept under
its number, and gets reported.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from onnxport.graph import Message, wire
from onnxport_caffe.caffemodel import net_fields

# Each entry is NUMBER:name:type. The type is a message's name, or s (string), f (float), i (integer), or - (skipped).
_DATA = "1:source:s 2:scale:f 3:mean_file:s 4:batch_size:i 5:crop_size:i 6:mirror:i"
_SCHEMA_TEXT = {
    "net": "1:name:s 2:layers:v1 3:input:s 4:input_dim:i 5::- 6::- 7::- 8:input_shape:shape 100:layer:layer",
    "layer": """1:name:s 2:type:s 3:bottom:s 4:top:s 5:loss_weight:f 6:param:spec 7::- 8::- 9::- 10:phase:i 11::-
        100=transform 101::- 102::- 103=argmax 104=concat 105::- 106=convolution 107=data 108=dropout 109=dummy_data
        110=eltwise 111=exp 112::- 113::- 114::- 115=image_data 116::- 117=inner_product 118=lrn 119=memory_data
        120=mvn 121=pooling 122=power 123=relu 124::- 125=softmax 126=slice 127::- 128=threshold 129=window_data
        130=python 131=prelu 132=spp 133=reshape 134=log 135=flatten 136=reduction 137=embed 138=tile 139=batch_norm
        140=elu 141=bias 142=scale 143=input 144=crop 145=parameter 146=recurrent""",
    "v1": """2:bottom:s 3:top:s 4:name:s 5:type:i 6::- 7::- 8::- 9=concat 10=convolution 11=data 12=dropout 13::- 14::-
        15=image_data 16::- 17=inner_product 18=lrn 19=pooling 20=window_data 21=power 22=memory_data 23=argmax
        24=eltwise 25=threshold 26=dummy_data 27::- 29::- 30=relu 31=slice 32::- 33::- 34=mvn 35:loss_weight:f
        36=transform 37::- 38::- 39=softmax 40::- 41=exp 42::- 1001:param:s 1002:blob_share_mode:i""",
    "shape": "1:dim:i",
    "spec": "1:name:s 2:share_mode:i 3::- 4::-",
    "filler": "1:type:s 2:value:f 3::- 4::- 5::- 6::- 7::- 8::-",
    "argmax": "1:out_max_val:i 2:top_k:i 3:axis:i",
    "batch_norm": "1:use_global_stats:i 2::- 3:eps:f",
    "bias": "1:axis:i 2:num_axes:i 3::-",
    "concat": "1:concat_dim:i 2:axis:i",
    "convolution": """1:num_output:i 2:bias_term:i 3:pad:i 4:kernel_size:i 5:group:i 6:stride:i 7::- 8::- 9:pad_h:i
        10:pad_w:i 11:kernel_h:i 12:kernel_w:i 13:stride_h:i 14:stride_w:i 15::- 16:axis:i 17::- 18:dilation:i""",
    "crop": "1:axis:i 2:offset:i",
    "data": _DATA,
    "dropout": "1:dropout_ratio:f",
    "dummy_data": "1:data_filler:filler 2:num:i 3:channels:i 4:height:i 5:width:i 6:shape:shape",
    "eltwise": "1:operation:i 2:coeff:f 3::-",
    "elu": "1:alpha:f",
    "embed": "1:num_output:i 2:input_dim:i 3:bias_term:i 4::- 5::-",
    "exp": "1:base:f 2:scale:f 3:shift:f",
    "flatten": "1:axis:i 2:end_axis:i",
    "image_data": f"{_DATA} 9:new_height:i 10:new_width:i 11:is_color:i",
    "inner_product": "1:num_output:i 2:bias_term:i 3::- 4::- 5:axis:i 6:transpose:i",
    "input": "1:shape:shape",
    "log": "1:base:f 2:scale:f 3:shift:f",
    "lrn": "1:local_size:i 2:alpha:f 3:beta:f 4:norm_region:i 5:k:f 6::-",
    "memory_data": "1:batch_size:i 2:channels:i 3:height:i 4:width:i",
    "mvn": "1:normalize_variance:i 2:across_channels:i 3:eps:f",
    "parameter": "1:shape:shape",
    "pooling": """1:pool:i 2:kernel_size:i 3:stride:i 4:pad:i 5:kernel_h:i 6:kernel_w:i 7:stride_h:i 8:stride_w:i
        9:pad_h:i 10:pad_w:i 11::- 12:global_pooling:i""",
    "power": "1:power:f 2:scale:f 3:shift:f",
    "prelu": "1::- 2:channel_shared:i",
    "python": "1:module:s 2:layer:s 3:param_str:s 4::-",
    "recurrent": "1:num_output:i 2::- 3::- 4::- 5:expose_hidden:i",
    "reduction": "1:operation:i 2:axis:i 3:coeff:f",
    "relu": "1:negative_slope:f 2::-",
    "reshape": "1:shape:shape 2:axis:i 3:num_axes:i",
    "scale": "1:axis:i 2:num_axes:i 3::- 4:bias_term:i 5::-",
    "slice": "1:slice_dim:i 2:slice_point:i 3:axis:i",
    "softmax": "1::- 2:axis:i",
    "spp": "1:pyramid_height:i 2:pool:i 6::-",
    "threshold": "1:threshold:f",
    "tile": "1:axis:i 2:tiles:i",
    "transform": "1:scale:f 2:mirror:i 3:crop_size:i 4:mean_file:s 5:mean_value:f 6:force_color:i 7:force_gray:i",
    "window_data": _DATA,
}
OWN_TYPES = {
    *(
        "AbsVal",
        "ArgMax",
        "BNLL",
        "BatchNorm",
        "BatchReindex",
        "Bias",
        "Concat",
        "Convolution",
        "Crop",
        "Deconvolution",
    ),
    *(
        "Dropout",
        "ELU",
        "Eltwise",
        "Embed",
        "Exp",
        "Filter",
        "Flatten",
        "Im2col",
        "InnerProduct",
        "Input",
        "LRN",
        "LSTM",
    ),
    *("Log", "MVN", "PReLU", "Parameter", "Pooling", "Power", "Python", "RNN", "ReLU", "Reduction", "Reshape", "SPP"),
    *("Scale", "Sigmoid", "Slice", "Softmax", "SoftmaxWithLoss", "Silence", "Split", "TanH", "Threshold", "Tile"),
    *("Data", "DummyData", "ImageData", "MemoryData", "WindowData"),
}
_LAST_V1_TYPE = 39
UNKNOWN_FIELD = "field_"


def _entries(text: str) -> Iterator[tuple[int, tuple[str, str]]]:
    """NUMBER=word is short for a layer's block of settings."""
    for entry in text.split():
        number, block, word = entry.partition("=")
        number, name, kind = (number, f"{word}_param", word) if block else entry.split(":")
        yield int(number), (name, kind)


_SCHEMA = {message: dict(_entries(text)) for message, text in _SCHEMA_TEXT.items()}


def own_settings(layer: Message) -> Message:
    """A layer's blocks of settings, with only those that Caffe 1.0 knows and that affect its result."""

    def known(message: Message, kind: str) -> Message:
        kept, kinds = Message(), dict(_SCHEMA[kind].values())
        for name in (name for name in message.fields if name in kinds):
            values = message.fields[name]
            kept.fields[name] = [known(x, kinds[name]) if isinstance(x, Message) else x for x in values]
        return kept

    blocks = Message()
    blocks.fields = {name: values for name, values in layer.fields.items() if name.endswith("_param")}
    return known(blocks, "layer")


def read_saved_net(path: Path) -> Message:
    """The network as it was before Caffe inserted Splits, and as it runs in the test phase."""
    with wire.parsing(path, "a .caffemodel"):
        net = _decode(list(net_fields(path)), "net", path)
    for key in net.fields.keys() & {"layer", "layers"}:
        net.fields[key] = [_for_testing(block) for block in _without_splits(net.messages(key))]
    return net


def _decode(fields: Iterable[wire.Field], kind: str, path: Path) -> Message:
    message = Message(path, 0)
    for field in fields:
        name, held = _SCHEMA[kind].get(field.number, ("", "unknown"))
        if held == "-":
            continue
        try:
            values = _values(field, held, path)
        except (wire.WireError, KeyError):
            if kind == "net" and name:
                raise
            name, values = f"{UNKNOWN_FIELD}{field.number}", ["1"]
        message.fields.setdefault(name, []).extend(values)
    return message


def _values(field: wire.Field, held: str, path: Path) -> list[Message | bytes | str]:
    if held == "s":
        return [bytes(field.view())]
    if held in ("i", "f"):
        return [str(number) for number in (field.integers() if held == "i" else field.array())]
    if held not in _SCHEMA:
        raise KeyError(held)
    return [_decode(field.fields(), held, path)]


def _without_splits(blocks: list[Message]) -> Iterator[Message]:
    sources: dict[Message | bytes | str, Message | bytes | str] = {}
    for block in blocks:
        bottoms = block.fields["bottom"] = [sources.get(name, name) for name in block.fields.get("bottom", [])]
        if block.fields.get("type") in ([b"Split"], ["22"]) and block.text("name").endswith("_split") and bottoms:
            sources |= dict.fromkeys(block.fields.get("top", []), bottoms[0])
        else:
            yield block


def _for_testing(block: Message) -> Message:
    """A solver saves its training net, and stamps that phase on every layer."""
    if block.fields.pop("phase", None) == ["0"]:
        block.message("batch_norm_param").fields.pop("use_global_stats", None)
    kind = block.fields.get("type", [b""])[0]
    if isinstance(kind, str) and not 0 <= int(kind) <= _LAST_V1_TYPE:
        block.fields["type"] = [f"TYPE_{abs(int(kind))}"]
    elif isinstance(kind, bytes) and block.text("type") not in OWN_TYPES:  # its block may have any number
        for name in [name for name in block.fields if name.endswith("_param") and name != "transform_param"]:
            block.fields[f"{UNKNOWN_FIELD}of_a_fork"] = block.fields.pop(name)
    return block
