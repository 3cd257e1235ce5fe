"""The environments of runtimes that are no source framework, and what lives beside onnxport itself."""

from onnxport.plugin import Recipe

MXNET = Recipe(
    title="MXNet",
    probe="import onnx, mxnet; version = mxnet.__version__",
    conda=("python=3.7", "pip", "libgfortran5"),  # its wheel needs the libquadmath that comes with this
    pip=("mxnet==1.9.1", "onnx==1.6.0", "protobuf==3.19.6", "numpy==1.19.5"),
    library_folder="lib",
    platforms=("linux-x86_64",),
)

OPENCV = Recipe(
    title="OpenCV",
    probe="import cv2; cv2.dnn, cv2.Mat, cv2.utils.logging; version = cv2.__version__",
    module="cv2",
    pip=("opencv-python-headless==5.1.0.95", "numpy==2.4.6"),
)

# Importing openvino imports its converter tool, which sends telemetry.
_OPENVINO_PROBE = """
import sys
sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None
import openvino
openvino.Core()
version = openvino.__version__.split("-")[0]
"""

OPENVINO = Recipe(
    title="OpenVINO",
    probe=_OPENVINO_PROBE,
    module="openvino",
    pip=("openvino==2026.5.1", "numpy==2.4.6"),
)

TENSORFLOW = Recipe(
    title="TensorFlow",
    probe="import onnx_tf.backend, tensorflow; version = tensorflow.__version__",
    conda=("python=3.11", "pip"),
    pip=(
        "tensorflow-cpu==2.15.1",
        "onnx-tf==1.10.0",
        "tensorflow-probability==0.23.0",
        "tensorflow-addons==0.23.0",
        "onnx==1.16.2",
        "numpy==1.26.4",
        "protobuf==4.25.9",
        "setuptools==80.9.0",
    ),
    variables={"TF_CPP_MIN_LOG_LEVEL": "2"},
    platforms=("linux-x86_64",),
)

TVM = Recipe(
    title="TVM",
    probe="import tvm, tvm.relax.frontend.onnx; version = tvm.__version__",
    pip=("apache-tvm==0.27.0.post1", "apache-tvm-ffi==0.1.16", "onnx==1.24.0", "numpy==2.4.6", "ml_dtypes!=0.7.0"),
)

# A provider can be listed and still fail to load its libraries, so a model is run on it.
_ONNXRUNTIME_PROBE = """
import numpy, onnx, onnxruntime
version, devices = onnxruntime.__version__, ["cpu"]
if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
    text = '<ir_version: 8, opset_import: ["" : 13]> g (float[1] x) => (float[1] y) { y = Relu(x) }'
    model = onnx.parser.parse_model(text).SerializeToString()
    try:
        onnxruntime.preload_dlls()
        session = onnxruntime.InferenceSession(model, providers=["CUDAExecutionProvider"])
        session.run(None, {"x": numpy.ones(1, "float32")})
        if "CUDAExecutionProvider" in session.get_providers():
            devices.append("cuda")
    except Exception:
        pass
"""

ONNXRUNTIME = Recipe(
    title="ONNX Runtime",
    probe=_ONNXRUNTIME_PROBE,
    module="onnxruntime",
    requirement="onnxruntime",
)

# The CPU and GPU builds overwrite each other's files, so this one lives apart.
ONNXRUNTIME_CUDA = Recipe(
    title="ONNX Runtime for CUDA",
    probe=_ONNXRUNTIME_PROBE,
    pip=("onnxruntime-gpu[cuda,cudnn]==1.32.0", "onnx==1.24.0", "numpy==2.4.6", "ml_dtypes!=0.7.0"),
    platforms=("linux-x86_64", "win-amd64"),
)

_PYTORCH_PROBE = """
import torch
version, devices = torch.__version__, ["cpu"]
try:
    torch.ones(1, device="cuda").add(1).item()
    devices.append("cuda")
except Exception:
    pass
"""

PYTORCH = Recipe(title="PyTorch", probe=_PYTORCH_PROBE, module="torch", requirement="onnxport[pytorch]")
