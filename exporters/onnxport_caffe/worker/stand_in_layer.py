"""The Python layer through which Caffe runs the NumPy version of a fork's layer."""

import sys
from typing import Any, Dict, List

import caffe
import numpy as np

from . import numpy_box_layers, numpy_sampling_layers  # noqa: F401 (they register their layers)
from .numpy_layers import NUMPY_LAYERS, Layer

_layers: Dict[str, Layer] = {}


def install(descriptions: Dict[str, Any]) -> None:
    """Make the layers known, under the module name that their `python_param` gives."""
    _layers.update({name: Layer(description) for name, description in descriptions.items()})
    sys.modules["onnxport_stand_ins"] = sys.modules[__name__]


def _blobs(vector: Any) -> List[Any]:
    """Caffe's vector of blobs can be indexed, but not iterated over."""
    return [vector[index] for index in range(len(vector))]


class StandIn(caffe.Layer):  # type: ignore[misc]
    def setup(self, bottom: Any, top: Any) -> None:
        self.results: List[Any] = []

    def reshape(self, bottom: Any, top: Any) -> None:
        """Caffe calls this just before `forward`. A top's size may depend on the values, so the work is done here."""
        layer = _layers[self.param_str]
        with np.errstate(all="ignore"):
            results = NUMPY_LAYERS[layer.kind](layer, *(blob.data for blob in _blobs(bottom)))
        self.results = [np.array(x, np.float32) for x in (results if isinstance(results, list) else [results])]
        for blob, result in zip(_blobs(top), self.results):
            blob.reshape(*(max(size, 1) for size in result.shape))  # Caffe aborts on an empty blob

    def forward(self, bottom: Any, top: Any) -> None:
        for blob, result in zip(_blobs(top), self.results):
            if not result.size:
                raise ValueError("the layer {} finds nothing in this input".format(self.param_str.partition(":")[2]))
            blob.data[...] = result
