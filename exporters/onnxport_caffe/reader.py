"""A prototxt as the list of layers that run in Caffe's test phase."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from onnxport.graph import Message, SourceNode, require_nodes, textproto
from onnxport.plugin import InvalidError, Job
from onnxport_caffe import legacy, templates
from onnxport_caffe.saved_net import read_saved_net

_NET_FIELDS = {"name", "input", "input_shape", "input_dim", "force_backward", "state", "debug_info", "layer", "layers"}
_RULES = {"include", "exclude"}
_STRUCTURE = {"name", "type", "bottom", "top", *_RULES}
_TRAINING = {"loss_weight", "propagate_down", "blobs_lr", "weight_decay", "blob_share_mode", "loss_param"}
# NVIDIA's fork lets a network or a layer choose its precision.
_PRECISION = {f"{way}_{what}" for way in ("forward", "backward") for what in ("type", "math")}
_NET_FIELDS |= {f"default_{name}" for name in _PRECISION} | {"global_grad_scale", "global_grad_scale_adaptive"}
_TRAINING |= _PRECISION
# These settings of Intel's, NVIDIA's and yjxiong's forks concern only speed, memory or training.
_NET_FIELDS |= {"engine", "compile_net_state", "multinode", "mem_param", "reduce_buckets"}
_NET_FIELDS |= {"default_conv_algos_override", "default_cudnn_math_override", "eltwise_mem_sharing"}
QUANTIZE = "quantize"
"""With this setting, TI's fork simulates how its chips would round the float network."""
_NET_FIELDS |= {QUANTIZE}

# A layer's settings are in the block named after its type, such as `inner_product_param`, or else in these.
_BLOCK_OF = {
    **dict.fromkeys(("Deconvolution", "Im2col", "DepthwiseConvolution", "ConvolutionDepthwise"), "convolution"),
    **dict.fromkeys(("LSTM", "RNN"), "recurrent"),
    **dict.fromkeys(("Convolution3D", "Deconvolution3D", "NdConvolution"), "convolution"),
    **dict.fromkeys(("Pooling3D", "NdPooling"), "pooling"),
    **dict.fromkeys(("BoxGroupOutput", "DecodeBBox"), "bboxreg"),
    **dict.fromkeys(("ROIAlign", "RoIAlign"), "roipooling"),
    "CTCGreedyDecoder": "ctcdecoder",
    "Normalize": "norm",
    "PriorBoxClustered": "priorbox",
    "SoftmaxWithLoss": "softmax",
}
# Caffe ignores one of its own blocks in a layer of another type. A fork's block may change the result.
_STOCK_BLOCKS = {
    *("accuracy", "argmax", "batchnorm", "bias", "concat", "convolution", "crop", "dropout", "eltwise", "elu", "embed"),
    *("exp", "flatten", "innerproduct", "input", "log", "lrn", "mvn", "pooling", "power", "prelu", "recurrent"),
    *("reduction", "relu", "reshape", "scale", "sigmoid", "slice", "softmax", "spp", "tanh", "threshold", "tile"),
    *("data", "transform"),
}


@dataclass(kw_only=True)
class Layer(SourceNode):
    block: Message
    """The layer's block of the prototxt, in the current format."""
    reading: dict[str, Any] = field(default_factory=dict)
    """Where forks disagree on the layer, what was decided. The layer's stand-in in the reference follows it too."""


@dataclass
class Net:
    path: Path
    message: Message
    version: Literal["V0", "V1", "current"]
    blocks: list[Message]
    """Every layer of the file, in the current format."""
    originals: dict[Message, list[Message]]
    """For the block of each layer of an older file, the blocks that it was made from."""
    stages: frozenset[str] = frozenset()

    @cached_property
    def layers(self) -> list[Layer]:
        return [_node(block) for block in self.blocks if _runs_in_test(block, self.stages)]

    @cached_property
    def idle(self) -> list[Layer]:
        """The data layers of other phases and stages."""
        return [_node(x) for x in self.blocks if not _runs_in_test(x, self.stages) and "bottom" not in x]

    @property
    def rules(self) -> list[Message]:
        return [rule for block in self.blocks for key in sorted(_RULES) for rule in block.messages(key)]

    @property
    def name(self) -> str:
        return self.message.text("name") or self.path.stem

    @property
    def unknown_fields(self) -> list[str]:
        return [name for name in self.message.fields if name not in _NET_FIELDS]

    def as_written(self, layer: Layer, without: Collection[str] = ()) -> str:
        """The layer in the file's own format, less the rules that let it run."""
        text = ""
        for original in self.originals.get(layer.block, [layer.block]):
            block = Message()
            block.fields = {name: values for name, values in original.fields.items() if name not in {*_RULES, *without}}
            text += f"{'layer' if self.version == 'current' else 'layers'} {{ {block.dump()} }}\n"
        return text


def read_net(path: Path, job: Job, *, is_binary: bool = False) -> Net:
    if is_binary:
        message = read_saved_net(path)
    else:
        text = templates.filled(textproto.decode(path.read_bytes()), path, job)
        message = textproto.parse(text.encode("latin-1"), path)
    blocks, old = message.messages("layer"), message.messages("layers")
    if blocks and old:
        raise message.error("layers", "`layers` blocks of the old format are mixed with `layer` blocks")
    if not blocks and not old:
        cause = "it has no `layer` blocks, so it is not a Caffe network. Pass the deploy prototxt."
        raise InvalidError("not_a_prototxt", cause, file=path)
    require_nodes(len(blocks or old), path)
    version: Literal["V0", "V1", "current"] = "current" if blocks else "V0" if any(map(legacy.is_v0, old)) else "V1"
    originals = legacy.upgrade(old)
    return Net(path, message, version, blocks or list(originals), originals)


def _runs_in_test(block: Message, stages: frozenset[str]) -> bool:
    def meets(rule: Message) -> bool:
        return (
            rule.enum("phase", ("TRAIN", "TEST"), "TEST") == "TEST"
            and rule.integer("min_level") <= 0 <= rule.integer("max_level")
            and stages.issuperset(rule.texts("stage"))
            and stages.isdisjoint(rule.texts("not_stage"))
        )

    if "include" in block and "exclude" in block:
        raise block.error("exclude", "a layer takes `include` or `exclude` rules, not both")
    if "include" in block:
        return any(map(meets, block.messages("include")))
    return not any(map(meets, block.messages("exclude")))


def _node(block: Message) -> Layer:
    kind, name = block.text("type"), block.text("name")
    if not kind:
        raise block.error("type", "the layer has no `type`")
    bottoms, tops = block.texts("bottom"), block.texts("top")
    if "" in bottoms + tops:
        raise block.error("top" if "" in tops else "bottom", "a blob's name is empty")
    where = f"{name!r} (line {block.line})" if block.line else repr(name)
    attributes, aliases = _attributes(kind, block), []
    if kind == "Python":
        python = block.message("python_param")
        aliases = [f"{python.text('module')}.{python.text('layer')}", python.text("layer")] if "layer" in python else []
        attributes = {key: value for key, value in attributes.items() if key not in ("module", "layer")}
    return Layer(kind, name, bottoms, tops, attributes, where, aliases, block=block)


def _attributes(kind: str, block: Message) -> dict[str, Any]:
    """The layer's own settings. Whatever else Caffe does not know is kept too, so that it gets reported."""
    own = (kind.lower(), _BLOCK_OF.get(kind))
    attributes: dict[str, Any] = {}
    for name in block.fields:
        owner = name.removesuffix("_param").replace("_", "") if name.endswith("_param") else None
        if owner and owner in own:
            attributes |= _settings(block.message(name))
        elif name not in _STRUCTURE and name not in _TRAINING and owner not in _STOCK_BLOCKS:
            attributes[name] = block.values(name)
    return attributes


def _settings(block: Message) -> dict[str, Any]:
    settings = {name: block.values(name) for name in block.fields if name != "nms_param"}
    nms = block.message("nms_param")
    return settings | {f"nms_param.{name}": nms.values(name) for name in nms.fields}
