"""Telling the weights that a model's code has set from those that are random, or whose training was skipped."""

import hashlib
from typing import Any, Dict, List

import chainer
import numpy as np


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
