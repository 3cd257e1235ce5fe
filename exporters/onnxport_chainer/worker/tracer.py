"""Recording the functions that one run of a model applies to its inputs."""

import contextlib
import copy
from typing import Any, Collection, Dict, Iterator, List, Optional, Sequence, Set

import chainer
import numpy as np

from .attributes import read_attributes, type_name
from .constants import Constants
from .failures import Failure, current_line
from .scoring import Scoring, is_elementwise
from .shapes import blank, predict
from .traced import Traced, lost_among, plain

_APPLY = chainer.FunctionNode.apply
_MOST_ESCAPES = 1000  # a loop that waits for a value would never end, since a trace has only blanks
_GIVE_VIEWS = frozenset(
    [
        *("Identity", "Reshape", "ExpandDims", "Squeeze", "Transpose", "Swapaxes", "Moveaxis", "Rollaxis", "Diagonal"),
        *("Broadcast", "BroadcastTo", "SplitAxis", "Separate", "Flip", "FlipLR", "FlipUD", "AsStrided"),
    ]
)


class _NotPlainArithmetic(BaseException):
    """Ends the attempt to trace the inside of a user's function."""


class Tracer:
    """With `keep`, the run is real, and keeps the values of those tensors and names. Else most values are blank.

    `converted` names the functions for which the user has a converter. `followed` has the lines at which work on
    constants is traced: see `sized.py`.
    """

    active: Optional["Tracer"] = None

    def __init__(
        self,
        constants: Constants,
        converted: Collection[str],
        keep: Optional[Collection[str]] = None,
        followed: Optional[Collection[str]] = None,
    ) -> None:
        self.followed = followed
        self.done_at: Dict[str, List[str]] = {}
        """What each line did with constants, if there are `followed` lines or they are sought."""
        self.nodes: List[Dict[str, Any]] = []
        self.shapes: Dict[str, Sequence[int]] = {}
        self.inputs: Dict[str, Optional[str]] = {}
        self.names: Dict[str, str] = {}
        """The tensor behind each name that `--output` accepts."""
        self.escapes: List[Dict[str, Any]] = []
        self.kept: Dict[str, Any] = {}
        self.link_results: List[str] = []
        self.scoring = Scoring()
        self.is_inside_function = False
        self.read_from_earlier_runs: Set[Optional[str]] = set()
        self.is_real = keep is not None
        self.scopes = [""]
        self._keep = keep or ()
        self._constants, self._converted = constants, converted
        self._calls: Dict[str, int] = {}

    @contextlib.contextmanager
    def running(self, active: bool = True) -> Iterator[None]:
        before, Tracer.active = Tracer.active, self if active else None
        try:
            yield
        finally:
            Tracer.active = before

    def new(self, values: Any) -> Traced:
        tensor = "t{}".format(len(self.shapes))
        self.shapes[tensor] = values.shape
        if tensor in self._keep:
            self.kept[tensor] = np.array(values)  # the model may write into it later
        return Traced(self, values, tensor)

    def tensor_of(self, array: Any) -> str:
        if not isinstance(array, Traced):
            return self._constants.tensor(np.asarray(array))
        if array.tracer is self and array.tensor:
            return array.tensor
        if array.tracer is not self:
            self.read_from_earlier_runs.add(array.tensor)
        self.escaped(array.left_at or current_line())
        return self._constants.tensor(blank(array.values.shape, array.dtype))

    def name(self, name: str, array: Any, exactly: bool = False) -> str:
        """A name gets a suffix if it is an input's, or is used again by a link that is called twice."""
        name += "_out" if name in self.inputs else ""
        calls = self._calls[name] = self._calls.get(name, 0) + 1
        name = name if calls == 1 or exactly else "{}@{}".format(name, calls)
        self.names[name] = self.tensor_of(array)
        if name in self._keep:
            self.kept[name] = np.array(plain(array))
        return name

    def follows_here(self, work: Any) -> bool:
        """Note what the running line does with constants, and tell whether that is to be traced."""
        line = None if self.followed is None or self.is_inside_function else current_line()
        if line:
            self.done_at.setdefault(line, []).append(_summary(work))
        return line in (self.followed or ())

    def escaped(self, where: Optional[str]) -> None:
        if self.is_inside_function:
            raise _NotPlainArithmetic
        self.escapes.append({"where": where or self.scopes[-1], "position": len(self.nodes)})
        if len(self.escapes) > _MOST_ESCAPES and not self.is_real:
            raise Failure("unsupported", "array_escape", "too many values left the graph")

    def record(self, kind: str, inputs: Sequence[Any], results: Sequence[Any], settings: Dict[str, Any]) -> List[Any]:
        sources = [self.tensor_of(array) for array in inputs]
        outputs = [self.new(result) for result in results]
        made = [str(output.tensor) for output in outputs]
        node = {"type": kind, "inputs": sources, "outputs": made, "attributes": settings}
        self.nodes.append(dict(node, scope=self.scopes[-1], where=current_line()))
        self.scoring.follow(sources, made, any(map(self._constants.name_of, inputs)))
        return outputs

    def apply(self, node: Any, inputs: Sequence[Any]) -> Any:
        """In place of `FunctionNode.apply`."""
        function = node.function if isinstance(node, chainer.FunctionAdapter) else node
        kind = type_name(function)
        if kind == "Forget":
            result = function.func(*inputs)
            return result if isinstance(result, tuple) else (result,)
        arrays = [item.data if isinstance(item, chainer.Variable) else item for item in inputs]
        if kind == "GetItem":
            function.slices = tuple(map(_with_plain_ends, function.slices))
        settings, held = read_attributes(function, len(arrays))
        is_constant = not any(isinstance(array, Traced) for array in arrays + held)
        if is_constant and not self.follows_here([settings, *arrays, *held]):
            return self._apply_to_constants(node, arrays)
        if kind == "GetItem" and any(isinstance(index, Traced) and index.dtype == bool for index in held):
            self.escaped(current_line())  # the result's shape depends on the mask's values
        family = self.scoring.family(function, arrays)
        if family:
            outputs = self.record(kind, arrays, self._score(node, function, arrays), {})
            self.scoring.losses.update(output.tensor for output in outputs)
            self.scoring.predictions[family].append(self.scoring.prediction(arrays))
        elif "." in kind:
            outputs = self._apply_users(kind, node, function, arrays, held, settings)
        elif kind in ("MaxPooling2D", "MaxPoolingND"):
            (result,) = self._evaluate(kind, node, function, arrays)
            indexes = plain(function.indexes) if self.is_real else blank(result.shape, np.int64)
            *outputs, function.indexes = self.record(kind, arrays, [result, indexes], settings)
        else:
            outputs = self.record(kind, arrays + held, self._evaluate(kind, node, function, arrays), settings)
            _note_views(kind, function, arrays + held, outputs, settings)
        return tuple(chainer.Variable(output) for output in outputs)

    def _apply_users(
        self, kind: str, node: Any, function: Any, arrays: List[Any], held: List[Any], settings: Dict[str, Any]
    ) -> List[Any]:
        """A user's function is traced from the inside if it is NumPy that we follow. Otherwise it is one node."""
        twin = copy.copy(function)
        results = self._evaluate(kind, node, function, arrays)
        has_converter = kind in self._converted or kind.rpartition(".")[2] in self._converted
        made = None if has_converter else self._trace_inside(twin, arrays)
        if made is None or [(x.shape, x.dtype) for x in made] != [(x.shape, x.dtype) for x in results]:
            return self.record(kind, arrays + held, results, settings)
        return [x.with_values(y) if isinstance(x, Traced) else x for x, y in zip(made, results)]

    def _trace_inside(self, function: Any, arrays: List[Any]) -> Optional[List[Any]]:
        inputs = [array.copy() if isinstance(array, Traced) else array for array in arrays]
        before, self.is_inside_function = self.is_inside_function, True
        try:
            outputs = list(function.forward(tuple(inputs)))
            has_written = any(array.writes for array in inputs if isinstance(array, Traced))
            return None if has_written or lost_among(outputs) else outputs
        except (Exception, _NotPlainArithmetic):
            return None
        finally:
            self.is_inside_function = before

    def _apply_to_constants(self, node: Any, arrays: List[Any]) -> Any:
        for array in arrays:
            self._constants.check_is_set(array)
        with self.running(False):
            outputs = _APPLY(node, arrays)
        self._constants.inherit_name(arrays, [output.data for output in outputs])
        return outputs

    def _evaluate(self, kind: str, node: Any, function: Any, arrays: List[Any]) -> List[Any]:
        values = _values(arrays)
        if not self.is_real:
            for key, setting in list(vars(function).items()):
                vars(function)[key] = plain(setting)
            node._input_layouts = (None,) * len(values)
            node._check_data_type_forward(tuple(values))
            predicted = predict(kind, function, values)
            if predicted is not None:
                return [predicted]
        return self._run(node, function, _copies(arrays) if "." in kind else values)

    def _run(self, node: Any, function: Any, values: List[Any]) -> List[Any]:
        state = vars(function)
        state.update({key: plain(setting) for key, setting in state.items()})
        before = dict(state)
        with self.running(False):
            outputs = _APPLY(node, values)
        for key, value in state.items():
            if type(value) is np.ndarray and value is not before.get(key):  # statistics and masks that it worked out
                state[key] = Traced(self, value, None, current_line())
        return [output.data for output in outputs]

    def _score(self, node: Any, function: Any, arrays: List[Any]) -> List[Any]:
        """A loss is dropped later, so it does not matter if our made-up labels do not suit it."""
        try:
            return self._run(node, function, _values(arrays))
        except Exception:
            return [blank(self.scoring.prediction(arrays).shape if is_elementwise(function) else (), np.float32)]


def _summary(work: Any) -> str:
    """Of an array, its shape and its first values."""
    if isinstance(work, np.ndarray):
        return repr((work.shape, np.asarray(work).flat[:4].tolist()))
    return repr([_summary(part) for part in work]) if isinstance(work, (list, tuple)) else repr(work)


def _with_plain_ends(index: Any) -> Any:
    """A computed end of a slice decides a shape, so reading it is an escape. A list of numbers is an array."""
    if isinstance(index, (list, range)) and len(index) and all(type(item) is int for item in index):
        return np.array(index)
    if not isinstance(index, slice):
        return index
    return slice(*(int(end) if isinstance(end, Traced) else end for end in (index.start, index.stop, index.step)))


def _values(arrays: List[Any]) -> List[Any]:
    return [array.values if isinstance(array, Traced) else array for array in arrays]


def _copies(arrays: List[Any]) -> List[Any]:
    return [np.array(array.values) if isinstance(array, Traced) else array for array in arrays]


def _note_views(kind: str, function: Any, arrays: List[Any], outputs: List[Any], settings: Dict[str, Any]) -> None:
    """A write into one of these results also changes the input."""
    is_slice = kind == "GetItem" and all(
        item is None or item is ... or isinstance(item, (slice, int, np.integer)) for item in function.slices
    )
    if is_slice and len(arrays) == 1:
        outputs[0].sliced_from = (arrays[0], tuple(function.slices), settings)
    for index, output in enumerate(outputs) if is_slice or kind in _GIVE_VIEWS else ():
        source = arrays[index if kind in ("Identity", "Broadcast") else 0]
        if isinstance(source, Traced):
            output.share_memory_with(source)


def install() -> None:
    def apply(node: Any, inputs: Sequence[Any]) -> Any:
        return _APPLY(node, inputs) if Tracer.active is None else Tracer.active.apply(node, inputs)

    chainer.FunctionNode.apply = apply


def watch_links(model: Any) -> None:
    """Name results after their links. Link hooks would miss the many links that define `__call__`."""
    paths = {id(link): path[1:] for path, link in sorted(model.namedlinks(), key=lambda item: item[0], reverse=True)}

    def watching(call: Any) -> Any:
        def watched(link: Any, *args: Any, **kwargs: Any) -> Any:
            tracer, path = Tracer.active, paths.get(id(link))
            if tracer is None or not path or tracer.scopes[-1] == path:
                return call(link, *args, **kwargs)
            tracer.scopes.append(path)
            try:
                result = call(link, *args, **kwargs)
            finally:
                tracer.scopes.pop()
            parts = enumerate(result) if type(result) in (list, tuple) else ()
            for name, item in [(path, result), *(("{}.{}".format(path, index), item) for index, item in parts)]:
                if is_computed(item, tracer):
                    tracer.link_results.append(tracer.name(name, item.data))
            return result

        return watched

    for kind in {type(link) for link in model.links()}:
        kind.__call__ = watching(kind.__call__)


def is_computed(item: Any, tracer: Tracer) -> bool:
    """Whether this is a Variable of the tracer's graph."""
    array = item.data if isinstance(item, chainer.Variable) else None
    return isinstance(array, Traced) and array.tracer is tracer and array.tensor is not None
