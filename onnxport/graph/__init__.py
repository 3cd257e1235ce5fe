"""What a converter or the reader of a model file needs. See docs/plugins.md."""

from onnxport._base.dims import Dim
from onnxport._base.limits import (
    MAX_NESTING,
    MAX_RANK,
    require_nesting,
    require_nodes,
    require_shallow_json,
    require_size,
    require_unpacked,
    require_untrained,
)
from onnxport._base.problems import StrPath, counted, did_you_mean, listing
from onnxport._base.shell import shell_words
from onnxport._base.specs import BATCH, DTYPES, Array, Arrays, match_inputs, show_shape
from onnxport._formats import hdf5, textproto, wire
from onnxport._formats.sniff import head, map_file, require_file
from onnxport._formats.textproto import Message
from onnxport.graph._arithmetic import Reduction, Softmax
from onnxport.graph._builder import Builder
from onnxport.graph._finish import Names
from onnxport.graph._ops import Converter, Op, Registry, SourceNode
from onnxport.graph._values import BadAttribute, InvalidNode, Maker, UnknownShape, Unsupported, Value, WrongSize
from onnxport.graph._walker import Origin, Walker, needed, require_outputs
from onnxport.graph._windows import Window

__all__ = [
    "BATCH",
    "DTYPES",
    "MAX_NESTING",
    "MAX_RANK",
    "Array",
    "Arrays",
    "BadAttribute",
    "Builder",
    "Converter",
    "Dim",
    "InvalidNode",
    "Maker",
    "Message",
    "Names",
    "Op",
    "Origin",
    "Reduction",
    "Registry",
    "Softmax",
    "SourceNode",
    "StrPath",
    "UnknownShape",
    "Unsupported",
    "Value",
    "Walker",
    "Window",
    "WrongSize",
    "counted",
    "did_you_mean",
    "hdf5",
    "head",
    "listing",
    "map_file",
    "match_inputs",
    "needed",
    "require_file",
    "require_nesting",
    "require_nodes",
    "require_outputs",
    "require_shallow_json",
    "require_size",
    "require_unpacked",
    "require_untrained",
    "shell_words",
    "show_shape",
    "textproto",
    "wire",
]
