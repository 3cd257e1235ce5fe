"""Running a model once under a tracer, and naming its results."""

import contextlib
from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence, Set, Tuple

import chainer
import numpy as np

from .arguments import Arguments, takes_no_arguments
from .constants import Constants
from .failures import Failure
from .parameters import persistent_arrays
from .shapes import blank
from .sized import watch_tables
from .sources import Model, Source
from .state import Snapshot
from .traced import Traced
from .tracer import Tracer, is_computed, watch_links

_DEEPEST_OBJECT = 3
_MANY_CALLS, _SHORT_WINDOW, _LONG_WINDOW = 1000003, 128, 1024


class Caller:
    def __init__(self, source: Source, model: Model, constants: Constants, arguments: Arguments) -> None:
        self._source, self._model, self._constants, self._arguments = source, model, constants, arguments
        self._links = {path[1:]: link for path, link in model.link.namedlinks()}
        self.kept_types: Dict[str, str] = {}
        """The type of each Variable that a link has kept."""
        watch_links(model.link)

    def run(self, tracer: Tracer, feed: Sequence[Any], later: Optional[Callable[[], Tracer]] = None) -> Dict[str, Any]:
        """The trace. `later` makes the tracers for the second call, for more if a list grows, and for a distant one."""
        with self._from_the_start(tracer) as start:
            trace = self._trace(tracer, feed)
            with contextlib.suppress(Failure):
                if later:
                    for _ in range(_SHORT_WINDOW):
                        self._trace(later(), feed)
                        if not _growing(start):
                            break
                    if _skip_ahead(start):
                        self._trace(later(), feed)
            return trace

    def stream(self, tracers: Sequence[Tracer], feeds: Sequence[Sequence[Any]]) -> None:
        """Call the model once for each feed, with the state that it keeps."""
        with self._from_the_start(tracers[0]):
            for tracer, feed in zip(tracers, feeds):
                self._trace(tracer, feed)
                for link in self._links.values():  # to the next call, these are plain values
                    for attribute, value in vars(link).items():
                        if type(value) is chainer.Variable and isinstance(value.data, Traced):
                            vars(link)[attribute] = chainer.Variable(np.array(value.data.values))

    @contextlib.contextmanager
    def _from_the_start(self, tracer: Tracer) -> Iterator[Snapshot]:
        saved = Snapshot(self._model.link, self._model.call)
        links = self._links.values()
        unset = [(link, name) for link in links for name in link._persistent if getattr(link, name) is None]
        try:
            self._reset()
            if tracer.followed is not None:
                watch_tables(links)
            yield saved
        finally:
            late = [(link, name, getattr(link, name)) for link, name in unset]  # sized by this first call
            saved.restore()
            for link, name, value in late:
                if not isinstance(value, (Traced, chainer.Variable)):
                    vars(link)[name] = value

    def _reset(self) -> None:
        self._constants.forget_names()
        for name, link, attribute in persistent_arrays(self._model.link):
            self._constants.name(getattr(link, attribute), name)
        for link in self._links.values():
            if hasattr(link, "reset_state") and takes_no_arguments(link.reset_state):
                link.reset_state()

    def _trace(self, tracer: Tracer, feed: Sequence[Any]) -> Dict[str, Any]:
        labels = [blank(feed[0].shape[:1], np.int32) for _ in self._arguments.labels]
        inputs = [tracer.new(array) for array in [*feed, *labels]]
        tracer.inputs = dict(zip(self._arguments.inputs + self._arguments.labels, [array.tensor for array in inputs]))
        tracer.scoring.made_up.update(str(array.tensor) for array in inputs[len(feed) :])
        outputs: List[str] = []
        try:
            quietly = np.errstate(all="ignore")
            with tracer.running(), chainer.using_config("train", False), chainer.no_backprop_mode(), quietly:
                result = self._source.run(lambda: self._arguments.call([chainer.Variable(x) for x in inputs]))
                outputs = self._name_results(tracer, result)
        except (Exception, SystemExit) as error:
            failure = self._source.explain(error, "running the model")
            if labels:  # they are made up, and may not suit a loss that is written by hand
                failure.report["methods"] = self._arguments.methods
            # After an escape the code sees blank values, and may well fail.
            if not tracer.escapes or failure.report["code"] == "write_refused":
                raise failure from None
        return {
            "nodes": tracer.nodes,
            "shapes": tracer.shapes,
            "inputs": tracer.inputs,
            "names": tracer.names,
            "links": [name for name in tracer.link_results if name not in outputs],
            "results": outputs,
            "escapes": tracer.escapes,
            "scored": bool(tracer.scoring.losses),
        }

    def _name_results(self, tracer: Tracer, result: Any) -> List[str]:
        """Name what the model returned and what its links keep. Returns the names of the former, less losses."""
        for path, link in self._links.items():
            for attribute, value in vars(link).items():
                if type(value) is chainer.Variable and is_computed(value, tracer):
                    tracer.name("{}.{}".format(path or "self", attribute), value.data)
                    self.kept_types["{}.{}".format(path or "self", attribute)] = value.dtype.name
        scoring = tracer.scoring
        returned = [(name, array) for name, array in named_arrays(result, "y") if _tensor(array) not in scoring.losses]
        if not returned:
            scored = {_tensor(x): x for x in scoring.predictions["evaluation"] or scoring.predictions["loss"]}
            arrays = [array for tensor, array in scored.items() if tensor and tracer.shapes[tensor]]
            returned = list(named_arrays(arrays[0] if len(arrays) == 1 else arrays, "y"))
        return [tracer.name(name, array, exactly=True) for name, array in returned]


def _growing(start: Snapshot) -> Set[int]:
    """The ids of the lists of computed values that have become longer."""
    lengths = start.earlier_lengths()
    longer = [line for line in start.changed_lists() if len(line) > lengths.get(id(line), len(line))]
    return {id(line) for line in longer if any(type(_array(item)) is Traced for item in line)}


def _skip_ahead(start: Snapshot) -> bool:
    """Fill each delay line and window with its newest item, and advance each counter. False if there are none."""
    counters = [(t, key) for t, key, old in start.changed_entries() if type(old) is int and type(t[key]) is int]
    for table, key in counters:
        table[key] += _MANY_CALLS
    growing = _growing(start)
    lines = [(line, [x for x in line if type(_array(x)) is Traced]) for line in start.changed_lists()]
    for line, newest in ((line, computed[-1]) for line, computed in lines if computed):
        for index in [index for index, item in enumerate(line) if type(_array(item)) is np.ndarray]:
            line[index] = newest
        if id(line) in growing:
            line.extend([newest] * ((getattr(line, "maxlen", None) or _LONG_WINDOW) - len(line)))
    return bool(counters) or any(computed for _, computed in lines)


def _array(item: Any) -> Any:
    return item.data if type(item) is chainer.Variable else item


def _tensor(array: Any) -> Optional[str]:
    return array.tensor if isinstance(array, Traced) else None


def named_arrays(result: Any, name: str, depth: int = 0) -> Iterator[Tuple[str, Any]]:
    """Each array in a result, named by its key, its position or its attribute."""
    if isinstance(result, dict):
        for key, item in result.items():
            yield from named_arrays(item, str(key), depth)
    elif isinstance(result, (list, tuple)):
        for index, item in enumerate(result):
            yield from named_arrays(item, "{}{}{}".format(name, "_" if name[-1:].isdigit() else "", index), depth)
    elif isinstance(result, chainer.Variable):
        yield name, result.data
    elif isinstance(result, np.ndarray):
        if not depth or _tensor(result):  # an object's other arrays are its settings
            yield name, result
    elif depth < _DEEPEST_OBJECT:
        for key, item in _parts_of(result).items():
            yield from named_arrays(item, key if name == "y" else "{}_{}".format(name, key), depth + 1)


def _parts_of(item: Any) -> Dict[str, Any]:
    """The parameters of a distribution, or the attributes of any other object, such as an action value."""
    if hasattr(chainer, "Distribution") and isinstance(item, chainer.Distribution):
        with contextlib.suppress(AttributeError, NotImplementedError):
            return dict(item.params)
    if callable(item) and (isinstance(item, (type, chainer.Link)) or hasattr(item, "__name__")):
        return {}
    names = [*getattr(item, "__dict__", ()), *getattr(type(item), "__slots__", ())]
    is_module = type(item) is type(np)
    return {name.rpartition("__")[2].lstrip("_") or name: getattr(item, name, None) for name in names if not is_module}
