"""From a v2 file's Dictionary to a `Network`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from onnxport.graph import SourceNode, require_nesting, require_nodes, require_size
from onnxport.plugin import InvalidError
from onnxport_cntk.network import (
    BATCH_AXIS,
    DATA_TYPES,
    LOSSES,
    NO_AXIS,
    SEQUENCE,
    USER_FUNCTION,
    Input,
    Network,
    Variable,
    is_sequence,
)

T = TypeVar("T")

_OPERATOR_TABLE = """
    Negate Sigmoid Tanh ReLU Exp Log Sqrt Floor Abs Reciprocal
    Softmax Hardmax TransposeAxes Where Slice Dropout Reshape Pooling SumAll Plus
    Minus ElementTimes Equal NotEqual Less LessEqual Greater GreaterEqual PackedIndex GatherPacked
    ScatterPacked Times TransposeTimes Convolution SquaredError
    CrossEntropyWithSoftmax ClassificationError PastValue FutureValue ReduceElements
    BatchNormalization Clip Select Splice Combine
    RandomSample RandomSampleInclusionFrequency ROIPooling Logistic OptimizedRNNStack
    ReconcileDynamicAxis LogSoftmax LogPlus CosDistance Sin Cos Pass Block Unpooling LambdaRank
    NDCG EditDistanceError NoOp LabelsToGraph StopGradient
    ELU ForwardBackward CosDistanceWithNegativeSamples OneHot Pow
    ToSequence ToSequenceLike UnpackSequence Assign Gather StableSigmoid RandomDistribution Sinh Cosh UnpackBatch
    ToBatch Asin Acos Pad Crop Atanh Asinh TopK Squeeze ConstantOp
    LatticeSequenceWithSoftmax Cast EyeLikeOp CustomProxyOp StraightThrough Tan Atan ConvolutionSequenceShape
"""
OPERATORS = dict(enumerate(_OPERATOR_TABLE.split()))
"""By the number that the file stores."""

_INPUT, _PARAMETER, _CONSTANT, _PLACEHOLDER = 0, 2, 3, 4
_INFERRED, _UNKNOWN_RANK, _FREE = -1, -2, -3
_MOST_OUTPUTS = 16
_LRN = "LocalResponseNormalization"
_LRN_ATTRIBUTES = {"depthRadius", "bias", "alpha", "beta"}


@dataclass(slots=True)
class _Function:
    uid: str
    name: str
    type: str
    inputs: list[str]
    record: dict[str, Any]

    def output(self, index: int) -> str:
        return f"{self.uid}_Output_{index}"


def lower(root: dict[str, Any], network: Network) -> Network:
    if "primitive_functions" not in root:
        message = "this is a CNTK dictionary with no network in it. Pass the file that Function.save() wrote."
        raise InvalidError("not_a_model", message, file=network.file)
    _Lowering(network).run(root)
    return network


class _Lowering:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._functions: dict[str, _Function] = {}
        self._owners: dict[str, _Function] = {}
        self._aliases: dict[str, str] = {}
        self._used: set[str] = set()

    def run(self, root: dict[str, Any]) -> None:
        network = self._network
        for leaf in self._items(root, "inputs", dict):
            self._add_leaf(leaf)
        for record in self._items(root, "primitive_functions", dict):
            self._add_function(record)
        outputs = {uid: self._outputs(function) for uid, function in self._functions.items()}
        for uid, function in self._functions.items():
            self._owners |= dict.fromkeys(outputs[uid], function)
            if function.type in ("Block", _LRN):
                self._inline(function, outputs[uid])
        top = self._function(self._get(root, "root", str))
        visible = self._outside_blocks(top)
        for uid, function in self._functions.items():
            self._emit(function, outputs[uid], hidden=uid not in visible)
        self._open_placeholders(self._items(root, "inputs", dict))
        for uid in self._results(top):
            if uid not in network.variables:
                raise network.damaged(f"the output {uid!r} is not defined")
            network.outputs.append(network.variables[uid])

    def _get(self, record: dict[str, Any], key: str, kind: type[T], default: T | None = None) -> T:
        value = record.get(key, default)
        if not isinstance(value, kind):
            raise self._network.damaged(f"{record.get('uid', 'a record')!r:.80} has no valid {key!r}")
        return value

    def _items(self, record: dict[str, Any], key: str, kind: type[T]) -> list[T]:
        items = self._get(record, key, list)
        if not all(isinstance(item, kind) for item in items):
            raise self._network.damaged(f"{record.get('uid', 'a record')!r:.80} has no valid {key!r}")
        return items

    def _function(self, uid: str) -> _Function:
        if uid not in self._functions:
            raise self._network.damaged(f"the function {uid!r} is missing")
        return self._functions[uid]

    def _add_leaf(self, leaf: dict[str, Any]) -> None:
        network, uid, kind = self._network, self._get(leaf, "uid", str), self._get(leaf, "kind", int)
        if kind in (_PARAMETER, _CONSTANT):
            network.constants[uid] = self._get(leaf, "value", np.ndarray)
        elif kind == _INPUT:
            network.inputs[uid] = self._input(leaf, uid)
        else:
            return
        network.variables[uid] = Variable(uid, self._get(leaf, "name", str, ""), uid)

    def _input(self, leaf: dict[str, Any], uid: str) -> Input:
        stored = self._get(leaf, "shape", tuple)
        dtype = DATA_TYPES.get(self._get(leaf, "data_type", int))
        if dtype is None or any(size < 1 and size not in (_INFERRED, _FREE) for size in stored):
            raise self._network.damaged(f"the input {uid!r} has no known type and shape")
        require_size([max(size, 1) for size in stored], f"the input {uid!r}", self._network.file, stored=True)
        axes = self._items(leaf, "dynamic_axis", str)
        axis = next(filter(is_sequence, axes), BATCH_AXIS if axes else NO_AXIS)
        shape = tuple(size if size > 0 else None for size in reversed(stored))
        return Input(shape, dtype, axis, self._get(leaf, "is_sparse", bool, False))

    def _open_placeholders(self, leaves: list[dict[str, Any]]) -> None:
        """A placeholder is an input unless it stands for a block's argument, or for a result further on in a loop."""
        network = self._network
        read = {tensor for node in network.nodes for tensor in node.inputs}
        doubles = any(array.dtype == np.float64 for array in network.constants.values())
        for leaf in leaves:
            uid = leaf["uid"]
            if leaf["kind"] != _PLACEHOLDER or uid not in read or uid in network.variables:
                continue
            stored, axes = self._get(leaf, "shape", tuple), self._items(leaf, "dynamic_axis", str)
            has_shape, is_assumed = {_INFERRED, _UNKNOWN_RANK}.isdisjoint(stored), axes == ["unknown"]
            filled = {
                "shape": stored if has_shape else (),
                "data_type": self._get(leaf, "data_type", int, 0) or (2 if doubles else 1),
                "dynamic_axis": [SEQUENCE + uid] if is_assumed else axes,
            }
            found = replace(self._input(leaf | filled, uid), is_placeholder=True, is_axis_assumed=is_assumed)
            network.inputs[uid] = found if has_shape else replace(found, shape=None)
            network.variables[uid] = Variable(uid, self._get(leaf, "name", str, ""), uid)

    def _add_function(self, record: dict[str, Any]) -> None:
        uid, inputs = self._get(record, "uid", str), self._items(record, "inputs", str)
        if self._get(record, "type", str, "") == USER_FUNCTION:
            kind = USER_FUNCTION
        else:
            number = self._get(record, "op", int)
            kind = OPERATORS.get(number, f"Operator{number}")
        if kind == "Block" and self._is_lrn(record):
            kind, inputs = _LRN, self._arguments(record)
        self._functions[uid] = _Function(uid, self._get(record, "name", str, ""), kind, inputs, record)
        self._used.update(inputs)

    def _is_lrn(self, block: dict[str, Any]) -> bool:
        """CNTK's own LRN block is kept whole, since ONNX has it. Users' blocks of that name lack attributes."""
        return (
            self._get(block, "block_function_op_name", str, "") == _LRN
            and self._get(block, "attributes", dict, {}).keys() >= _LRN_ATTRIBUTES
        )

    def _arguments(self, block: dict[str, Any]) -> list[str]:
        return self._items(block, "block_function_composite_arguments_map_values", str)

    def _inner_root(self, block: _Function) -> _Function:
        return self._function(self._get(self._get(block.record, "block_function_composite", dict), "root", str))

    def _outputs(self, function: _Function) -> list[str]:
        """The file does not say how many outputs a function has."""
        if function.type == "Combine":
            return []
        inner, depth = function, 0
        while inner.type == "Block":
            inner, depth = self._inner_root(inner), depth + 1
            require_nesting(depth, self._network.file)
        count = 1
        if inner.type == "Combine":
            count = len(inner.inputs)
        elif inner.type == "TopK":
            count = 2
        elif inner.type == "UnpackSequence":
            attributes = self._get(inner.record, "attributes", dict, {})
            count = 1 if self._get(attributes, "sequenceUnpackSuppressMaskOutput", bool, False) else 2
        elif inner.type == USER_FUNCTION:
            used = (i for i in range(_MOST_OUTPUTS) if {function.output(i), inner.output(i)} & self._used)
            count = max(used, default=0) + 1
        require_nodes(len(self._owners) + count, self._network.file)
        return [function.output(index) for index in range(count)]

    def _results(self, root: _Function) -> list[str]:
        return root.inputs if root.type == "Combine" else self._outputs(root)

    def _inline(self, block: _Function, outputs: list[str]) -> None:
        placeholders = self._items(block.record, "block_function_composite_arguments_map_keys", str)
        self._aliases.update(zip(placeholders, self._arguments(block.record), strict=False))
        if block.type == "Block":
            self._aliases.update(zip(outputs, self._results(self._inner_root(block)), strict=False))

    def _outside_blocks(self, top: _Function) -> set[str]:
        visible, pending = {top.uid}, [top]
        while pending:
            for uid in pending.pop().inputs:
                owner = self._owners.get(uid)
                if owner and owner.uid not in visible:
                    visible.add(owner.uid)
                    pending.append(owner)
        return visible

    def _tensor(self, uid: str) -> str:
        """What a block's placeholder or output stands for."""
        path = []
        while uid in self._aliases:
            path.append(uid)
            uid = self._aliases[uid]
            if len(path) > len(self._aliases):
                raise self._network.damaged(f"the block variable {uid!r} stands for itself")
        for step in path:
            self._aliases[step] = uid
        return uid

    def _emit(self, function: _Function, outputs: list[str], *, hidden: bool) -> None:
        network, record = self._network, function.record
        for uid in outputs:
            network.variables[uid] = Variable(uid, function.name, self._tensor(uid), hidden)
        if function.type == "Block":
            kind = self._get(record, "block_function_op_name", str, "")
            if kind in ("SquaredError", "Logistic") and outputs:
                network.distances.add(self._tensor(outputs[0]))
            if kind in LOSSES and outputs:
                network.losses[self._tensor(outputs[0])] = [self._tensor(uid) for uid in self._arguments(record)]
        elif outputs:
            kind, name = function.type, function.name or function.uid
            aliases, attributes = [], self._attributes(function)
            if kind == USER_FUNCTION:
                aliases = [_class_name(record), _class_name(record).rpartition(".")[2]]
                attributes = {
                    **attributes,
                    **self._get(self._get(record, "user_defined_state", dict, {}), "state", dict, {}),
                }
                kind = f"{USER_FUNCTION} {_class_name(record)}".strip()
                network.user_functions.add(kind)
            inputs = [self._tensor(uid) for uid in function.inputs]
            network.nodes.append(SourceNode(kind, name, inputs, outputs, attributes, aliases=aliases))

    def _attributes(self, function: _Function) -> dict[str, Any]:
        attributes = self._get(function.record, "attributes", dict, {})
        for key, value in attributes.items():
            if np.ndarray in (map(type, value) if isinstance(value, list) else [type(value)]):
                raise self._network.damaged(f"the attribute {key!r} of {function.uid!r} is an array")
        return attributes


def _class_name(record: dict[str, Any]) -> str:
    state = record.get("user_defined_state")
    parts = [state.get(key) for key in ("module", "class", "op")] if isinstance(state, dict) else []
    return ".".join([part for part in parts if isinstance(part, str)][:2])
