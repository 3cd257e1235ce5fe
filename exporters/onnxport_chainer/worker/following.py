"""What happens when NumPy is given a stand-in.

A rule only says how the result is made in the trace. Its values always come from NumPy's own function, so that a
mistake in a rule shows in verification.
"""

import functools
import sys
from typing import Any, Callable, Dict, Optional, Sequence

import chainer
import numpy as np

from . import numpy_rules
from .failures import Failure, current_line
from .traced import Traced, lost_among, plain, stand_ins
from .writing import assign

__all__ = ["assign", "call", "call_ufunc", "subscript"]

_REFLECTED = {"add": "__radd__", "subtract": "__rsub__", "multiply": "__rmul__", "matmul": "__rmatmul__"}
_REFLECTED.update(divide="__rtruediv__", true_divide="__rtruediv__", power="__rpow__")
_LIKE = frozenset(["zeros_like", "ones_like", "empty_like", "full_like"])
_READ_ONLY_THE_SHAPE = _LIKE | {"shape", "ndim", "size"}
Keywords = Dict[str, Any]


def call(x: Traced, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Keywords) -> Any:
    """`function(*args, **kwargs)`, where `x` is among the arguments."""
    if name in _READ_ONLY_THE_SHAPE and args and args[0] is x and x.tensor:
        result = (np.zeros_like if name == "empty_like" else function)(x.values, *args[1:], **kwargs)
        if name in _LIKE and x.tracer.is_inside_function:  # it is about to be filled
            return x.tracer.record("Identity", [result.copy()], [result], {})[0]
        return result
    made = None if lost_among([*args, *kwargs.values()]) else _by_rule(name, args, kwargs)
    if made is not None:
        result = function(*plain(args), **{key: plain(value) for key, value in kwargs.items()})
        followed = _with_values(made, result, name in numpy_rules.VIEWS)
        if followed is not None:
            return followed
    return _lose(x, function, args, kwargs)


def _by_rule(name: str, args: Sequence[Any], kwargs: Keywords) -> Any:
    """None where there is no rule, or it does not take these arguments."""
    try:
        return numpy_rules.FUNCTIONS[name](*args, **kwargs)
    except Failure:
        raise
    except Exception:
        return None


def _with_values(made: Any, result: Any, is_view: bool) -> Any:
    if isinstance(result, list):
        parts = [_with_values(part, values, is_view) for part, values in zip(made, result)]
        return None if any(part is None for part in parts) else parts
    made = made.data if isinstance(made, chainer.Variable) else made
    if not isinstance(made, Traced) or not made.tensor or made.shape != np.shape(result):
        return None
    result = result if hasattr(result, "dtype") else np.asarray(result)[()]
    followed = made.astype(result.dtype, copy=False).with_values(result)
    if is_view and not followed.is_scalar:
        followed.share_memory_with(made)
        followed.sliced_from = made.sliced_from
    return followed


def _lose(x: Traced, function: Callable[..., Any], args: Sequence[Any], kwargs: Keywords) -> Any:
    lost = lost_among(args)
    left_at = lost[0].left_at if lost else current_line()
    values = plain(args, copy=True)
    result = function(*values, **{key: plain(value, copy=True) for key, value in kwargs.items()})
    is_an_argument = any(result is value for value in values) and not isinstance(result, np.generic)
    if kwargs.get("out") is not None or is_an_argument:  # it wrote into one
        x.tracer.escaped(left_at)

    def as_lost(result: Any) -> Any:
        if isinstance(result, (np.ndarray, np.generic)):
            lost = Traced(x.tracer, result, None, left_at)
            for source, copy in zip(stand_ins(args), _arrays(args, values)):
                if np.may_share_memory(result, copy):  # a write into this view would change the source
                    lost.share_memory_with(source)
            return lost
        if isinstance(result, tuple):
            return tuple(map(as_lost, result))
        x.tracer.escaped(left_at)  # plain numbers, or None from a function that works in place
        return result

    return as_lost(result)


def _arrays(items: Any, values: Any) -> Any:
    """The parts of `values` that are where `items` has stand-ins."""
    if type(items) in (list, tuple):
        return [array for item, value in zip(items, values) for array in _arrays(item, value)]
    return [values] if isinstance(items, Traced) else []


def subscript(x: Traced, index: Any) -> Any:
    if not any(item.dtype == bool for item in stand_ins(index)):
        return call(x, "__getitem__", np.ndarray.__getitem__, (x, index), {})
    selection = _lose(x, np.ndarray.__getitem__, (x, index), {})
    if isinstance(index, Traced) and index.tensor and x.tensor:
        selection.selected = (index.tensor, x.with_values(np.array(x.values)))
    return selection


def call_ufunc(x: Traced, ufunc: Any, method: str, inputs: Sequence[Any], kwargs: Keywords) -> Any:
    target = kwargs.get("out", [None])[0]
    if method != "__call__" or ufunc.nout > 1 or kwargs.keys() - {"out", "dtype"}:
        return _lose(x, getattr(ufunc, method), inputs, kwargs)
    if isinstance(inputs[-1], chainer.Variable) and ufunc.__name__ in _REFLECTED and not kwargs:
        return getattr(inputs[-1], _REFLECTED[ufunc.__name__])(inputs[0])
    if target is not None and not isinstance(target, Traced):
        return _lose(x, ufunc, inputs, kwargs)
    result = _elementwise(x, ufunc, inputs, {key: kwargs[key] for key in kwargs.keys() & {"dtype"}})
    if target is None or target.is_scalar:
        return result
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise TypeError("cannot write {} from {} into {}".format(result.dtype, ufunc.__name__, target.dtype))
    if target.selected and result.selected:
        target.selected = (result.selected[0], result.selected[1].astype(target.dtype))
        target.values[...] = result.values
    else:
        assign(target, ..., result)
    return target


def _elementwise(x: Traced, ufunc: Any, inputs: Sequence[Any], kwargs: Keywords) -> Any:
    if ufunc.__name__ == "matmul":
        return call(x, "matmul", ufunc, inputs, kwargs)
    if ufunc.__name__ in numpy_rules.UFUNCS and not lost_among(inputs) and stand_ins(inputs):
        made = numpy_rules.elementwise(x.tracer, ufunc.__name__, inputs, ufunc(*plain(inputs), **kwargs))
        if made is not None:
            return made
    result = _lose(x, ufunc, inputs, kwargs)
    mask = _common_mask(inputs)
    if mask:
        wholes = [item.selected[1] if isinstance(item, Traced) and item.selected else item for item in inputs]
        result.selected = (mask, ufunc(*wholes, **kwargs))
    return result


def _common_mask(inputs: Sequence[Any]) -> Optional[str]:
    """The mask, if each operand is either a selection by it or a single number."""
    arrays = [item for item in inputs if np.ndim(plain(item))]
    masks = {item.selected[0] if isinstance(item, Traced) and item.selected else None for item in arrays}
    return masks.pop() if len(masks) == 1 else None


def install() -> None:
    Traced.rules = sys.modules[__name__]
    for name in ("asarray", "array", "ascontiguousarray"):
        setattr(np, name, _passing(getattr(np, name), copies=name == "array"))
    _follow_concat_examples()
    chainer.Variable.__array_function__ = _on_arrays


def _on_arrays(_: Any, function: Any, types: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
    """Code that gives an input to NumPy was written for arrays, though the model is called with Variables."""
    if hasattr(chainer.Variable, function.__name__):  # NumPy leaves these to the Variable
        return function._implementation(*args, **kwargs)
    return function(*_without_variables(args), **{key: _without_variables(value) for key, value in kwargs.items()})


def _without_variables(item: Any) -> Any:
    if isinstance(item, (list, tuple)):
        return (list if isinstance(item, list) else tuple)(map(_without_variables, item))
    return item.data if isinstance(item, chainer.Variable) else item


def _passing(convert: Callable[..., Any], copies: bool) -> Callable[..., Any]:
    """`xp.asarray(x)` is how Chainer code moves a value to its device, which changes nothing here."""

    @functools.wraps(convert)
    def lenient(*args: Any, **kwargs: Any) -> Any:
        item = args[0] if args else None
        is_list = type(item) in (list, tuple) and len(args[0]) > 0 and all(type(part) is Traced for part in args[0])
        if not (is_list or isinstance(item, (Traced, chainer.Variable))) or kwargs.keys() - {"dtype", "copy"}:
            return convert(*args, **kwargs)
        item = np.stack(args[0]) if is_list else args[0]
        dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
        if dtype is None and isinstance(item, chainer.Variable):
            return item
        item = item.astype(item.dtype if dtype is None else dtype, copy=kwargs.get("copy", copies))
        return item.with_values(np.array(item.values)) if isinstance(item, Traced) and item.is_scalar else item

    return lenient


def _follow_concat_examples() -> None:
    """A batch arrives as one Variable. As a list of its rows, it is joined like any other list."""
    convert = chainer.dataset.convert
    concat_examples, concat_arrays = convert.concat_examples, convert._concat_arrays

    def joined(arrays: Sequence[Any], padding: Any) -> Any:
        arrays = [item.data if isinstance(item, chainer.Variable) else item for item in arrays]
        if not stand_ins(arrays):
            return concat_arrays(arrays, padding)
        return call(stand_ins(arrays)[0], "concat_examples", concat_arrays, (arrays, padding), {})

    def lenient(batch: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(batch, (chainer.Variable, Traced)):
            return chainer.as_variable(batch).data.copy()
        return concat_examples(batch, *args, **kwargs)

    convert._concat_arrays = joined
    convert.concat_examples = chainer.dataset.concat_examples = lenient
