"""Operators that a model calls on its tensors directly, and their arguments.

One operator has three spellings: TFOpLambda names a function of `tf`, TensorFlowOpLayer one of `tf.raw_ops`, and
Keras 3 a class of `keras.ops`. Each may pass an argument by position or by name.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from onnxport.graph import DTYPES, BadAttribute, Builder, Converter, Dim, Op, Unsupported, Value
from onnxport_keras.ops.table import Context, node_of, ops, resolved

C = TypeVar("C", bound=Converter)


def spellings(functions: str, raw_operators: str, classes: str) -> list[str]:
    """Each of the three holds names, with spaces between them."""
    groups = {"tf.": functions, "tf.raw_ops.": raw_operators, "ops.": classes}
    return [prefix + name for prefix, names in groups.items() for name in names.split()]


def operator(functions: str, raw_operators: str, classes: str) -> Callable[[C], C]:
    return ops.register(*spellings(functions, raw_operators, classes))


def arguments(op: Op, *required: str, names: Mapping[str, str] | None = None, **optional: Any) -> list[Any]:
    """The values of these parameters, which are in the order of their positions. `names` has their other names."""
    found = list(node_of(op).arguments)
    if len(found) > len(required) + len(optional):
        raise Unsupported(f"{len(found)} arguments")
    for key in [*required, *optional][len(found) :]:
        spelt = next((name for name in (key, *(names or {}).get(key, "").split()) if op.has(name)), key)
        found.append(op.raw(spelt, optional[key]) if key in optional else op.raw(spelt))
    return list(resolved(op, found))


def tensor(b: Builder, item: Any, dtype: Any = None) -> Value:
    """A constant becomes float32 or int32, as in TensorFlow, unless it is given a type."""
    if isinstance(item, Value):
        return item
    if isinstance(item, list) and any(isinstance(part, Value) for part in item):
        kind = next(part.dtype for part in item if isinstance(part, Value))
        return b.concat([b.unsqueeze(tensor(b, part, kind), [0]) for part in item], 0)
    try:
        array = np.asarray(item)
        return b.const(array, dtype or {"f": np.float32, "i": np.int32, "b": np.bool_}[array.dtype.kind])
    except (ValueError, KeyError, TypeError):
        raise BadAttribute(f"{item!r:.40} is not a tensor") from None


def whole_numbers(item: Any) -> list[int]:
    """An argument that has to be constant, such as one axis or several."""
    item = item.array if isinstance(item, Value) else item
    items = item.ravel().tolist() if isinstance(item, np.ndarray) else item if isinstance(item, list) else [item]
    if any(isinstance(part, Value) for part in items):
        raise Unsupported("an argument that must be a constant is computed")
    if not all(type(part) is int and abs(part) < 2**31 for part in items):
        raise BadAttribute(f"{item!r:.40} is given where whole numbers belong")
    return list(items)


def whole_number(item: Any) -> int:
    if len(numbers := whole_numbers(item)) != 1:
        raise BadAttribute(f"{item!r:.40} is given where one whole number belongs")
    return numbers[0]


def as_sizes(b: Builder, op: Op, item: Any) -> list[Dim]:
    """A shape, whose sizes may be computed."""
    known = op.context(Context).sizes
    if isinstance(item, list):
        return [size for part in item for size in as_sizes(b, op, part)]
    if not isinstance(item, Value) or item.is_constant:
        return [*whole_numbers(item)]
    if item in known:
        return list(known[item]) if item.rank else [known[item]]
    return [b.as_size(part) for part in (b.split(item, [1] * item.size(0), 0) if item.rank else [item])]


def dtype_named(name: Any) -> np.dtype[Any]:
    """Every type of floats becomes float32."""
    if "float" in str(name):
        return np.dtype(np.float32)
    if name not in DTYPES:
        raise Unsupported(f"the type {name!r:.40}")
    return np.dtype(str(name))
