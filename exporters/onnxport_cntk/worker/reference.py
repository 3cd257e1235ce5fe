"""Runs a model in CNTK. Arrays come and go as [batch, sequence, ...], less a sequence axis that was dropped.

A feed is by uid. Under the name of a sequence axis, it may also hold the length of each sequence on that axis.
"""

from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

import cntk
import numpy as np

from .tuning import let_idle_threads_sleep, use_avx2_on_amd

Key = Tuple[str, int, Optional[str], bool]
"""A variable's uid, its number of dynamic axes, its sequence axis, and whether only its lengths are wanted."""


def version() -> str:
    return str(cntk.__version__)


def load(model: Dict[str, Any]) -> Callable[[Dict[str, Any], Sequence[Key]], List[Any]]:
    """CNTK takes seconds to build a large network, so one that gives all the `expected` variables serves every run."""
    use_avx2_on_amd()
    let_idle_threads_sleep()
    cntk.device.try_set_default_device(cntk.cpu())
    source = _Source(model)
    usual = _Program(source, model["expected"])

    def run(feed: Dict[str, Any], keys: Sequence[Key]) -> List[Any]:
        uids = [key[0] for key in keys]
        answers = (usual if set(uids) <= set(usual.uids) else _Program(source, uids)).run(feed)
        widths = {axis: feed[uid].shape[1] for uid, axis in source.axes.items() if axis and uid in feed}
        return [_array(*answers[uid], count, widths.get(axis or ""), lengths) for uid, count, axis, lengths in keys]

    return run


class _Source:
    """The loaded file, with inputs in place of its open placeholders."""

    def __init__(self, model: Dict[str, Any]) -> None:
        self.axes: Dict[str, Optional[str]] = model["axes"]
        self.noise: List[str] = model["noise"]
        self.is_v1: bool = model["is_v1"]
        self.has_rnn_stack: bool = model["has_rnn_stack"]
        self.has_relative_regions: bool = model["has_relative_regions"]
        self._function = cntk.Function.load(model["file"])
        if model["placeholders"]:
            self._close(model["placeholders"])
        self._found = {variable.uid: variable for variable in self._function.outputs}
        self._found.update((variable.uid, variable) for variable in self._function.arguments)
        self._is_searched = False

    def _close(self, placeholders: Dict[str, Any]) -> None:
        function, batch = self._function, cntk.Axis.default_batch_axis()
        known = {self.axes.get(v.uid): v.dynamic_axes[-1] for v in function.arguments if v.is_input and v.dynamic_axes}
        inputs = {}
        for old in (old for old in function.placeholders if old.uid in placeholders):
            shape, dtype, count = placeholders[old.uid]
            name = self.axes.get(old.uid)
            axes = [batch, known.get(name) or cntk.Axis(name or "unused")][:count]
            if old.dynamic_axes != tuple(cntk.Axis.unknown_dynamic_axes()):
                axes = old.dynamic_axes
            sizes = tuple(size or cntk.FreeDimension for size in shape)
            inputs[old] = cntk.input_variable(sizes, np.dtype(dtype).type, dynamic_axes=axes, name=old.uid)
        function.replace_placeholders(inputs)

    def variable(self, uid: str) -> Any:
        if uid not in self._found and not self._is_searched:
            self._found, self._is_searched = _variables(self._function), True
        if uid not in self._found:
            raise ValueError("CNTK cannot evaluate {}, which lies inside a block".format(uid))
        return self._found[uid]


def _variables(model: Any) -> Dict[str, Any]:
    """By uid. A v1 file's nodes get new uids on loading, so there the name stands in."""
    by_name, by_uid = {}, {}
    pending = list(model.outputs)
    while pending:
        variable = pending.pop()
        if variable.uid in by_uid:
            continue
        by_name[variable.name] = by_uid[variable.uid] = variable
        if variable.is_output:
            owner = variable.owner
            by_name[owner.uid] = variable
            pending.extend(owner.inputs)
            pending.extend(owner.outputs)
    return dict(by_name, **by_uid)


class _Program:
    """A function that computes these variables on a CPU.

    It is a copy only if it has to be: some v1 models run only once cloned, but CNTK cannot clone its own decoders.
    """

    def __init__(self, source: _Source, uids: Sequence[str]) -> None:
        self.uids, self._axes = list(uids), source.axes
        function = cntk.combine([cntk.alias(source.variable(uid)) for uid in uids])
        names = {source.variable(uid).uid: uid for uid in source.axes}
        self._arguments = {names.get(variable.uid, variable.uid): variable for variable in function.arguments}
        if source.is_v1 or source.noise or source.has_rnn_stack or source.has_relative_regions:
            old = dict(self._arguments, **{uid: source.variable(uid) for uid in source.noise})
            function = function.clone("share", {variable: _input_like(variable, uid) for uid, variable in old.items()})
            if source.has_relative_regions:
                function = _with_relative_regions(function)
            if source.has_rnn_stack:
                function = cntk.misc.convert_optimized_rnnstack(function)
            self._arguments = {variable.name: variable for variable in function.arguments}
        self._function, self._outputs = function, function.outputs

    def run(self, feed: Dict[str, Any]) -> Dict[str, Tuple[Any, Any]]:
        """Each uid's variable and value."""
        batched = [feed[uid] for uid, variable in self._arguments.items() if variable.dynamic_axes and uid in feed]
        batch = max([len(array) for array in batched or feed.values() if array.ndim] or [1])
        lengths = {axis: [feed[uid].shape[1]] * batch for uid, axis in self._axes.items() if axis and uid in feed}
        lengths.update((axis, feed[axis]) for axis in self._axes.values() if axis and axis in feed)
        values = {
            variable: _value(variable, feed.get(uid), batch, lengths.get(self._axes.get(uid) or ""))
            for uid, variable in self._arguments.items()
        }
        _, answers = self._function.forward(values, self._outputs)
        return {uid: (output, answers[output]) for uid, output in zip(self.uids, self._outputs)}


def _with_relative_regions(function: Any) -> Any:
    """CNTK 2.7 reads every region as corners, so those of an older file are worked out as CNTK 2.0 did it."""
    replacements = {}
    for node in cntk.logging.depth_first_search(function, lambda x: getattr(x, "op_name", "") == "ROIPooling"):
        image, regions = node.inputs
        height, width = image.shape[-2:]
        cells = cntk.round(regions * np.array([width, height] * 2, regions.dtype))
        start, size = cells[:, :2], cntk.element_max(cells[:, 2:], 1)
        corners = cntk.splice(start, start + size - 1)
        replacements[node.output] = cntk.roipooling(image, corners, cntk.MAX_POOLING, node.shape[-2:], 1).output
    return function.clone("share", replacements)


def _input_like(variable: Any, name: str) -> Any:
    return cntk.input_variable(variable.shape, variable.dtype, False, variable.is_sparse, variable.dynamic_axes, name)


def _value(variable: Any, array: Any, batch: int, lengths: Optional[Sequence[int]]) -> Any:
    """An input that the ONNX model lacks lends only its axes, so zeros will do."""
    count = len(variable.dynamic_axes)
    if array is None:
        array = np.zeros((batch, 1 if lengths is None else max(lengths))[:count] + variable.shape)
    array = np.array(array, variable.dtype, order="C", copy=False)
    if count < 2:
        return _sparse(array) if variable.is_sparse else array
    sequences = list(array[:, None] if array.ndim == len(variable.shape) + 1 else array)
    if lengths is not None:
        if not all(0 < length <= array.shape[1] for length in lengths):
            raise ValueError("each length must be from 1 to {}".format(array.shape[1]))
        sequences = [sequence[:length] for sequence, length in zip(sequences, lengths)]
    return [_sparse(sequence) for sequence in sequences] if variable.is_sparse else sequences


def _sparse(array: Any) -> Any:
    import scipy.sparse

    return scipy.sparse.csr_matrix(array.reshape(-1, array.shape[-1]))


def _dense(array: Any) -> Any:
    return np.asarray(array.toarray() if hasattr(array, "toarray") else array)


def _array(variable: Any, answer: Any, dynamic_axes: int, width: Optional[int], only_lengths: bool) -> Any:
    """Sequences are padded with zeros, to the width of the inputs on their axis or else to the longest."""
    if len(variable.dynamic_axes) < 2:
        return _dense(answer)
    sequences = [_dense(sequence) for sequence in answer]
    if only_lengths:
        return np.array([len(sequence) for sequence in sequences], np.int64)
    padded = np.zeros((len(sequences), width or max(map(len, sequences)), *sequences[0].shape[1:]), sequences[0].dtype)
    for row, sequence in zip(padded, sequences):
        row[: len(sequence)] = sequence
    return padded[:, 0] if dynamic_axes == 1 else padded
