"""The runtimes that come with onnxport. This package is private."""

from pathlib import Path

from onnxport.plugin import Runtime
from onnxport_runtimes import causes

_WORKERS = Path(__file__).with_name("worker")

ONNXRUNTIME = Runtime(
    environment="onnxruntime",
    worker=_WORKERS / "in_onnxruntime.py",
    devices=("cpu", "cuda"),
    known_cause=causes.in_onnxruntime,
)
OPENCV = Runtime(environment="opencv", worker=_WORKERS / "in_opencv.py")
OPENVINO = Runtime(environment="openvino", worker=_WORKERS / "in_openvino.py")
TENSORFLOW = Runtime(environment="tensorflow", worker=_WORKERS / "in_tensorflow.py", known_cause=causes.in_tensorflow)
TVM = Runtime(environment="tvm", worker=_WORKERS / "in_tvm.py")
CNTK = Runtime(environment="cntk", worker=_WORKERS / "in_cntk.py", known_cause=causes.in_cntk)
CAFFE2 = Runtime(
    environment="caffe2",
    worker=_WORKERS / "in_caffe2.py",
    newest_ir=6,
    weights_as_inputs=True,
    known_cause=causes.in_caffe2,
)
MXNET = Runtime(
    environment="mxnet",
    worker=_WORKERS / "in_mxnet.py",
    weights_as_inputs=True,
    known_cause=causes.in_mxnet,
)
