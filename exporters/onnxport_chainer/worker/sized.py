"""Following work that reads no input, but depends on its sizes: `arange(len(x))`, or a table cut to a length.

Such work normally just runs, and its result is a constant. That is right unless it differs between sizes. So a second
round of traces notes what each line of the user's code did, and a third traces the lines that did different things.
"""

import functools
import inspect
import sys
from typing import Any, Callable, Dict, Iterable

import chainer
import chainer.functions as F
import numpy as np

from .failures import is_project_file, is_users_file
from .traced import Traced, stand_ins
from .tracer import Tracer

_DIAGONALS = {"tri": np.less_equal, "tril": np.less_equal, "triu": np.greater_equal, "eye": np.equal}


class Table(np.ndarray):
    """One of the model's arrays, which tells when it is cut. In every other way it is that array."""

    whole: Any = None

    def __getitem__(self, index: Any) -> Any:
        whole, tracer = self.view(np.ndarray) if self.whole is None else self.whole, Tracer.active
        if tracer and (stand_ins(index) or tracer.follows_here(index)):
            return F.get_item(_traced(tracer, whole), index).data
        return whole[index]


def _as_table(array: Any) -> Any:
    if type(array) is not np.ndarray or not array.ndim or array.dtype.kind not in "biuf":
        return array
    table = array.view(Table)
    table.whole = array
    return table


def watch_tables(links: Iterable[Any]) -> None:
    """Those in the user's own links and their modules. The caller's snapshot undoes this after the run."""
    for link in links:
        module = sys.modules.get(type(link).__module__)
        file = getattr(module, "__file__", None)
        holders = [link] * bool(file and is_users_file(file)) + [module] * is_project_file(file)
        for names in (holder.__dict__ for holder in holders):
            names.update({name: _as_table(value) for name, value in names.items()})


def _traced(tracer: Tracer, array: Any) -> Any:
    return tracer.record("Identity", [array], [array], {})[0]


def _is_users_call() -> bool:
    """Whether the function that asks was called by the user's code, while a trace seeks or follows such work."""
    tracer = Tracer.active
    return bool(tracer and tracer.followed is not None and is_users_file(sys._getframe(2).f_code.co_filename))


def install() -> None:
    arange = np.arange
    vars(np)["empty"] = _making(np.empty, np.zeros)  # its contents must be the same in each trace
    for name in ("arange", "zeros", "ones", "full"):
        setattr(np, name, _making(getattr(np, name), getattr(np, name)))
    for name, relation in _DIAGONALS.items():
        setattr(np, name, _by_diagonals(getattr(np, name), relation, arange))
    for name in {"data", "array"} & set(dir(chainer.Parameter)):
        usual = getattr(chainer.Parameter, name)
        setattr(chainer.Parameter, name, usual.getter(_giving_tables(usual.fget)))


def _making(usual: Callable[..., Any], make: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(usual)
    def making(*args: Any, **kwargs: Any) -> Any:
        tracer = Tracer.active
        if not (tracer and _is_users_call()):
            return usual(*args, **kwargs)
        result = make(*args, **kwargs)
        is_plain = type(result) is np.ndarray and result.dtype.kind in "biuf"
        return _traced(tracer, result) if is_plain and tracer.follows_here(result) else result

    return making


def _by_diagonals(make: Callable[..., Any], relation: Any, arange: Callable[..., Any]) -> Callable[..., Any]:
    """A mask or an identity matrix is a comparison of two ranges."""

    @functools.wraps(make)
    def masking(*args: Any, **kwargs: Any) -> Any:
        tracer, is_traced = Tracer.active, bool(args) and isinstance(args[0], Traced) and args[0].ndim > 1
        result = make(args[0].values, *args[1:], **kwargs) if tracer and is_traced else make(*args, **kwargs)
        if not tracer or type(result) is not np.ndarray:
            return result
        if not is_traced and not (_is_users_call() and tracer.follows_here(result.shape)):
            return result
        given: Dict[str, Any] = dict(inspect.signature(make).bind(*args, **kwargs).arguments)
        rows, columns = (_traced(tracer, arange(size)) for size in result.shape[-2:])
        kept = relation(columns - rows[:, None], given.get("k", 0))
        made: Any = np.where(kept, np.asarray(given.get("m", 1), result.dtype), result.dtype.type(0))
        return made.with_values(result)

    return masking


def _giving_tables(get: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def array_of(param: Any) -> Any:
        return _as_table(get(param)) if _is_users_call() else get(param)

    return array_of
