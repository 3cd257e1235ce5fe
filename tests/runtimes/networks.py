"""Small ONNX models, written in ONNX's text format."""

import math

import numpy as np
import onnx

from onnxport._formats.writer import write_model
from onnxport._portable import make_portable


def network(body, inputs="float[batch,4,8,8] x", outputs="y", opset=9, shapes=None, **weights):
    """A weight that is given as a shape is filled with seeded numbers. `shapes` has those that onnx cannot infer."""
    rng = np.random.default_rng(0)
    untyped = ", ".join(f"float {name}" for name in outputs.split())
    header = f'<ir_version: {4 if opset == 9 else 8}, opset_import: ["" : {opset}]>'
    model = onnx.parser.parse_model(f"{header} net ({inputs}) => ({untyped}) {{ {body} }}")
    for name, value in weights.items():
        if isinstance(value, tuple):
            value = (rng.standard_normal(value) * math.sqrt(2 / math.prod(value[1:]))).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    for node in model.graph.node:
        node.name = f"{node.output[0]}_node"
    for output in model.graph.output:
        output.ClearField("type")
        if output.name in (shapes or {}):
            output.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shapes[output.name]))
    model = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)
    del model.graph.value_info[:]
    return model


def save(model, path):
    onnx.save(model, path)
    return path


def save_portable(model, path):
    """Returns the warnings."""
    portable = onnx.ModelProto()
    portable.CopyFrom(model)
    weights, warnings = make_portable(portable, {})
    write_model(portable, weights, path)
    return warnings


def small_caffenet():
    return network(
        """
        conv1 = Conv <kernel_shape = [3, 3], strides = [2, 2], pads = [0, 0, 0, 0]> (x, w1, b1)
        relu1 = Relu (conv1)
        pool1 = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [0, 0, 1, 1]> (relu1)
        norm1 = LRN <size = 5, alpha = 0.5, beta = 0.75, bias = 1.0> (pool1)
        conv2 = Conv <kernel_shape = [3, 3], pads = [1, 1, 1, 1], group = 2> (norm1, w2, b2)
        relu2 = Relu (conv2)
        flat = Flatten (relu2)
        fc = Gemm <transB = 1> (flat, w3, b3)
        y = Softmax (fc)
        """,
        "float[batch,3,17,17] x",
        w1=(8, 3, 3, 3),
        b1=(8,),
        w2=(6, 4, 3, 3),
        b2=(6,),
        w3=(10, 96),
        b3=(10,),
    )


def small_vgg():
    """As PyTorch writes it, with the pooling that changes nothing and a view by the batch size."""
    return network(
        """
        conv1 = Conv <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x, w1, b1)
        relu1 = Relu (conv1)
        pool1 = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (relu1)
        pool2 = AveragePool <kernel_shape = [1, 1], strides = [1, 1]> (pool1)
        shape = Shape (pool2)
        size = Slice <starts = [0], ends = [1]> (shape)
        rest = Constant <value = int64[1] {-1}> ()
        target = Concat <axis = 0> (size, rest)
        flat = Reshape (pool2, target)
        fc1 = Gemm <transB = 1> (flat, w2, b2)
        relu2 = Relu (fc1)
        y = Gemm <transB = 1> (relu2, w3, b3)
        """,
        shapes={"y": ["batch", 10]},
        w1=(6, 4, 3, 3),
        b1=(6,),
        w2=(16, 96),
        b2=(16,),
        w3=(10, 16),
        b3=(10,),
    )


def padded_average_pool():
    """MXNet gets the middle of this one wrong."""
    return network(
        """
        conv1 = Conv <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x, w1)
        relu1 = Relu (conv1)
        pool = AveragePool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (relu1)
        conv2 = Conv <kernel_shape = [3, 3], pads = [0, 0, 0, 0]> (pool, w2)
        y = Flatten (conv2)
        """,
        w1=(8, 4, 3, 3),
        w2=(2, 8, 3, 3),
    )
