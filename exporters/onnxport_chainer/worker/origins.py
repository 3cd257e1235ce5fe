"""Telling the weights that a model's code has set from those that are random, or whose training was skipped."""

import contextlib
import hashlib
from typing import Any, Dict, Iterator, List, Optional

import chainer
import numpy as np


@contextlib.contextmanager
def noting_unloaded() -> Iterator[Dict[int, Optional[bytes]]]:
    """By the id of each array that a load with `strict=False` passes over, its digest. None once it is loaded."""
    unloaded: Dict[int, Optional[bytes]] = {}

    def noting(read: Any) -> Any:
        def call(loader: Any, key: str, value: Any) -> Any:
            if type(value) is np.ndarray:
                is_npz = hasattr(loader, "npz")
                if loader.strict or (
                    loader.path + key.lstrip("/") in loader.npz if is_npz else key in (loader.group or ())
                ):
                    unloaded[id(value)] = None
                else:
                    unloaded.setdefault(id(value), digest(value))
            return read(loader, key, value)

        return call

    with contextlib.ExitStack() as undo:
        for kind in (chainer.serializers.NpzDeserializer, chainer.serializers.HDF5Deserializer):
            undo.callback(setattr, kind, "__call__", kind.__call__)
            kind.__call__ = noting(kind.__call__)
        yield unloaded


def held_arrays(model: Any) -> Dict[str, Any]:
    """Each parameter's array, and every other array that a link holds."""
    found = {}
    for path, link in model.namedlinks():
        for attribute, item in vars(link).items():
            array = item.data if issubclass(type(item), chainer.Variable) else item
            if type(array) is np.ndarray and array.dtype.kind in "biuf":
                found[(path + "/" + attribute).lstrip("/")] = array
    return found


def unsaved(model: Any) -> List[str]:
    """Those of its arrays that a weights file does not hold."""
    saved = {(path + "/" + name).lstrip("/") for path, x in model.namedlinks() for name in (*x._params, *x._persistent)}
    return [name for name in held_arrays(model) if name not in saved]


def digest(array: Any) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(array).data).digest()


def parameter_digests(model: Any) -> Dict[str, bytes]:
    return {path[1:]: digest(param.data) for path, param in model.namedparams() if param.data is not None}
