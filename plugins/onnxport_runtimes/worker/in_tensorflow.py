"""TensorFlow, through onnx-tf."""

from typing import Any, Callable, Dict, List

import onnx
import tensorflow
from onnx_tf.backend import prepare


def version() -> str:
    return str(tensorflow.__version__)


def load(task: Dict[str, Any]) -> Callable[[], List[Any]]:
    if task["threads"]:
        tensorflow.config.threading.set_intra_op_parallelism_threads(task["threads"])
        tensorflow.config.threading.set_inter_op_parallelism_threads(1)
    backend = prepare(onnx.load(task["model"], format="protobuf"))
    return lambda: list(backend.run(task["feed"]))
