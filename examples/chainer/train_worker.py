"""Train digits.npz in Chainer. Run through ../train.py."""

import os
import sys
import types
from typing import Any, Dict

import numpy as np


def import_chainer() -> Any:
    """Chainer's check of its surroundings, and a NumPy name that it reads, no longer exist."""
    sys.modules["chainer._environment_check"] = types.SimpleNamespace(check=lambda: None)
    np.__dict__.setdefault("sctypes", {"int": [np.int8, np.int16, np.int32, np.int64]})
    import chainer

    return chainer


def main(request: Dict[str, Any]) -> Any:
    chainer = import_chainer()
    from .net import Digits

    np.random.seed(0)
    model = Digits()
    optimizer = chainer.optimizers.MomentumSGD(request["rate"], request["momentum"]).setup(model)
    for images, labels in zip(request["images"], request["labels"]):
        optimizer.update(chainer.functions.softmax_cross_entropy, model.scores(images), labels)

    chainer.serializers.save_npz(os.path.join(os.path.dirname(__file__), "digits.npz"), model)
    return model(request["test"])["prob"].array
