"""Importing the release of Keras that a file needs.

The old ones run on today's Python, NumPy, h5py and TensorFlow. They are given back the names that those have dropped,
and nothing that they compute is changed.
"""

import collections
import collections.abc
import functools
import importlib.util
import inspect
import os
import sys
import tempfile
import textwrap
from typing import Any

SCRATCH = tempfile.TemporaryDirectory()
"""Also the home folder. Keras and Theano read and write settings there, and the user's own must play no part."""
_Signature = collections.namedtuple("_Signature", "args varargs keywords defaults")


def import_keras(release: str, backend: str, has_channels_first: bool) -> Any:
    """`release` names a folder of the environment's recipe, or is `newest`. Another interpreter gives what it has."""
    os.environ.update(HOME=SCRATCH.name, KERAS_HOME=SCRATCH.name, KERAS_BACKEND=backend, CUDA_VISIBLE_DEVICES="")
    os.environ["THEANO_FLAGS"] = "cxx=,optimizer=None,floatX=float32,blas.ldflags=,base_compiledir=" + SCRATCH.name
    # On a CPU only oneDNN takes the channels first, but it can be a hundred times slower on a batch of one.
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int(has_channels_first and not release.startswith(("1.", "2."))))
    folder = os.path.join(sys.prefix, "apart", release)
    if os.path.isdir(folder):
        sys.path.insert(0, folder)
        if release.startswith(("1.", "2.")):
            _restore_for_keras()
            (_restore_for_theano if backend == "theano" else _restore_tensorflow_1)()
    if release != "tf_keras":
        return importlib.import_module("keras")
    if importlib.util.find_spec("tf_keras") is None:
        return importlib.import_module("tensorflow.keras")
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    return importlib.import_module("tf_keras")


def _restore_for_keras() -> None:
    import h5py
    import numpy as np

    vars(np).update(string_=np.bytes_, Inf=np.inf)
    vars(collections).update(Iterable=collections.abc.Iterable)
    vars(inspect).update(getargspec=lambda function: _Signature(*inspect.getfullargspec(function)[:4]))
    read = h5py.AttributeManager.__getitem__

    def read_as_bytes(attributes: Any, name: str) -> Any:
        value = read(attributes, name)
        if isinstance(value, np.ndarray) and not value.size:
            return []
        if isinstance(value, np.ndarray) and value.dtype == object:
            return np.array([item.encode() if isinstance(item, str) else item for item in value])
        return value.encode() if isinstance(value, str) else value

    h5py.AttributeManager.__getitem__ = read_as_bytes


def _restore_for_theano() -> None:
    import numpy as np
    from scipy.signal import _signaltools, _sigtools

    casts = {name: functools.partial(np.asarray, dtype=name) for name in np.sctypeDict}
    vars(np).update(float=float, complex=complex, MAXDIMS=32, product=np.prod, cast=casts)
    vars(np).update(ComplexWarning=np.exceptions.ComplexWarning)
    sys.modules.update({"scipy.signal.signaltools": _signaltools, "scipy.signal.sigtools": _sigtools})
    sys.modules["numpy.linalg.linalg"] = np.linalg
    vars(np)["sctype2char"] = lambda kind: np.dtype(kind).char
    importlib.import_module("theano.ifelse")  # Theano 0.9 imported it itself
    theano = importlib.import_module("theano")
    convert = theano._asarray  # Theano finds an integer's type by trying each, and NumPy used to let it overflow
    vars(theano)["_asarray"] = lambda x, dtype, order=None: convert(np.array(x) if type(x) is int else x, dtype, order)
    streams = importlib.import_module("theano.tensor.shared_randomstreams").RandomStreams
    vars(importlib.import_module("theano.sandbox.rng_mrg"))["MRG_RandomStreams"] = streams  # only for first weights
    pool = importlib.import_module("theano.tensor.signal.pool")
    index = "[region_slices[i][r[i]] for i in xrange(nd)]"  # NumPy used to take a list of slices for a tuple
    source, scope = textwrap.dedent(inspect.getsource(pool.Pool.perform)), dict(vars(pool))
    exec(source.replace(index, "tuple(" + index + ")"), scope)
    pool.Pool.perform = scope["perform"]


def _restore_tensorflow_1() -> None:
    import tensorflow.compat.v1 as tf
    from tensorflow.python.framework import ops
    from tensorflow.python.ops import control_flow_ops

    tf.disable_v2_behavior()
    sys.modules["tensorflow"] = tf
    for name in [name for name in sys.modules if name.partition(".")[0] == "keras"]:
        del sys.modules[name]
    vars(control_flow_ops).update(while_loop=tf.while_loop, cond=tf.cond)
    vars(ops).update(_TensorLike=tf.SparseTensor, is_dense_tensor_like=tf.is_tensor)
