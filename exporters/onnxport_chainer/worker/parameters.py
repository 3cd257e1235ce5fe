"""Giving a model its weights: strictly, without copies, and without first drawing random ones."""

from typing import Any, Dict, Iterator, List, Optional, Tuple

import chainer
import numpy as np

from .failures import Failure, current_line

RANDOM_INITIALIZERS = tuple("chainer.initializers." + name for name in ("normal", "uniform", "orthogonal"))
_MAIN_MODEL = "updater/model:main/"


class Parameters:
    """`weights` is a table of stored arrays, or "none" (seeded), "blank" (no values wanted) or "own" (as built)."""

    def __init__(self, weights: Any) -> None:
        self.arrays: Dict[int, Tuple[Any, str, Optional[str]]] = {}
        """By id: each parameter's array, its name, and its key in the table if it is stored there as it is."""
        self.has_values = weights != "blank"
        self._weights = weights
        self._blanks: Dict[int, Any] = {}
        self._files: Dict[str, Any] = {}
        self._model: Any = None
        self._patch()

    def _patch(self) -> None:
        construct, initialize = chainer.Parameter.__init__, chainer.Parameter.initialize

        def construct_without_gradient(
            param: Any, initializer: Any = None, shape: Any = None, *a: Any, **k: Any
        ) -> None:
            later = shape is not None and not isinstance(initializer, np.ndarray)
            construct(param, initializer, None if later else shape, *a, **k)
            if later:
                initialize_if_needed(param, shape)

        def initialize_if_needed(param: Any, shape: Any) -> None:
            if self._model is not None:
                self._allow_late_start(param)
            param._grad_initializer = None
            is_random = type(param.initializer).__module__ in RANDOM_INITIALIZERS
            if is_random and self._weights not in ("none", "own"):
                param.data = np.zeros(shape, _dtype_of(param))  # untouched, these take no memory
                self._blanks[id(param.data)] = param.data
            else:
                initialize(param, shape)
            for name in self._names_of(param):
                self._adopt(param, name)

        chainer.Parameter.__init__ = construct_without_gradient
        chainer.Parameter.initialize = initialize_if_needed

    def _names_of(self, param: Any) -> List[str]:
        params = () if self._model is None else self._model.namedparams()
        return [path[1:] for path, other in params if other is param]

    def _allow_late_start(self, param: Any) -> None:
        """A lazily sized link that is still unset would get random weights at its first call."""
        names = self._names_of(param)
        if names and self._weights not in ("none", "blank"):
            own = self._weights == "own"
            advice = "Pass --weights FILE, or --weights none for untrained ones."
            message = "the parameter {} is unset{}".format(
                names[0], ". " + advice if own else " in the weights file. Save the model after it has run."
            )
            raise Failure("usage" if own else "invalid", "unset_parameter", message, where=current_line())

    def is_blank(self, array: Any) -> bool:
        """Whether the array should have been random, and nothing has set it since."""
        unset = id(array) in self._blanks and id(array) not in self.arrays
        return unset and self.has_values and not array.any()

    def count(self) -> Optional[int]:
        arrays = [param.data for param in self._model.params()]
        return None if any(array is None for array in arrays) else sum(array.size for array in arrays)

    def load(self, model: Any) -> None:
        stored = self._match(model) if isinstance(self._weights, dict) else {}
        for name, link, attribute in _slots(model):
            key, current = stored.get(name), getattr(link, attribute)
            if isinstance(current, chainer.Parameter):
                if key:
                    array = self._read(key)
                    current.data = array.astype(_dtype_of(current), copy=False)
                    key = key if current.data is array else None
                self._adopt(current, name, key)
            elif key:
                vars(link)[attribute] = _like(current, self._read(key))
        self._model = model

    def _adopt(self, param: Any, name: str, key: Optional[str] = None) -> None:
        """Parameters are known by identity, which holds only if nothing writes into them."""
        if param.data is not None:
            param.data.flags.writeable = False
            self.arrays.setdefault(id(param.data), (param.data, name, key))

    def _read(self, key: str) -> Any:
        entry = self._weights["arrays"][key]
        if entry["file"] not in self._files:
            self._files[entry["file"]] = np.memmap(entry["file"], np.uint8, "r")
        data = self._files[entry["file"]]
        return np.ndarray(entry["shape"], entry["dtype"], data, entry["offset"], order=entry["order"])

    def _match(self, model: Any) -> Dict[str, str]:
        """The key for each name. Raises with everything that is missing, left over or of another shape."""
        table = self._weights["arrays"]
        current = {name: _array_in(getattr(link, attribute)) for name, link, attribute in _slots(model)}
        prefix = self._weights["prefix"]
        if prefix is None:
            prefix = _find_prefix(table, current)
        found = {key[len(prefix) :]: entry for key, entry in table.items() if key.startswith(prefix)}
        counters = {name for name, value in current.items() if isinstance(value, int)}  # which old files lack
        unset = {name for name, entry in found.items() if entry is None and current.get(name) is None}
        faults = {
            "missing from the file": [name for name in current if not found.get(name) and name not in counters | unset],
            "not in the model": [name for name in found if name not in current],
            "of another shape": [
                "{} is {} but should be {}".format(name, found[name]["shape"], list(value.shape))
                for name, value in current.items()
                if not _fits(found.get(name), value)
            ],
        }
        if any(faults.values()):
            faults = {fault: sorted(names) for fault, names in faults.items() if names}
            raise Failure("invalid", "weights_do_not_fit", "", faults=faults, prefix=prefix)
        return {name: prefix + name for name in current if found.get(name)}


def _slots(model: Any) -> Iterator[Tuple[str, Any, str]]:
    """Everything that Chainer saves: its key, its link and its attribute."""
    for path, link in model.namedlinks():
        for attribute in sorted({*link._params, *link._persistent}):
            yield (path + "/" + attribute).lstrip("/"), link, attribute


def balance(model: Any) -> None:
    """Rescale a vision link's random weights. As drawn, they make its signal die out or blow up."""
    for path, param in model.namedparams():
        if param.ndim > 1:
            param.data *= np.sqrt(2 / param.data[0].size) / param.data[:64].std()
        elif path.endswith("bn3/gamma"):  # the end of a residual branch
            param.data *= 0.2


def persistent_arrays(model: Any) -> List[Tuple[str, Any, str]]:
    return [slot for slot in _slots(model) if isinstance(getattr(slot[1], slot[2]), np.ndarray)]


def _array_in(value: Any) -> Any:
    return value.data if isinstance(value, chainer.Parameter) else value


def _dtype_of(param: Any) -> Any:
    if param.data is not None:
        return param.data.dtype
    dtype = getattr(param.initializer, "dtype", None)
    return getattr(chainer.config, "dtype", np.float32) if dtype is None else dtype


def _like(current: Any, stored: Any) -> Any:
    if current is None or isinstance(current, np.ndarray):
        return np.array(stored, getattr(current, "dtype", None))
    return type(current)(stored.item()) if stored.size == 1 else np.array(stored)


def _fits(entry: Optional[Dict[str, Any]], value: Any) -> bool:
    return entry is None or not isinstance(value, np.ndarray) or tuple(entry["shape"]) == value.shape


def _find_prefix(table: Dict[str, Any], current: Dict[str, Any]) -> str:
    """The prefix under which most of the model's keys are found, with their shapes."""
    scores: Dict[str, int] = {}
    for key, entry in table.items():
        for start in [0] + [index + 1 for index, letter in enumerate(key) if letter == "/"]:
            if key[start:] in current:
                scores[key[:start]] = scores.get(key[:start], 0) + 1 + _fits(entry, current[key[start:]])
    top = max(scores.values(), default=0)
    best = sorted(prefix for prefix, score in scores.items() if score == top)
    best = [prefix for prefix in best if prefix.startswith(_MAIN_MODEL)] or best
    if len(best) > 1 and top > len(current):
        raise Failure("usage", "ambiguous_weights", "the weights file holds several models that fit.", prefixes=best)
    return best[0] if best else ""
