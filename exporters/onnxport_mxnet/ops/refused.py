"""Operators that are known, and have no converter."""

from onnxport_mxnet.ops.table import ops
from onnxport_mxnet.outputs import LABELLED_LOSSES

ops.refuse(
    "Custom",
    "_Native",
    "_NDArray",
    reason="its Python code is not in the file. Write a converter for it with --converters",
)
ops.refuse(
    "_contrib_BatchNormWithReLU",
    "_sg_mkldnn_conv",
    "_sg_mkldnn_fully_connected",
    "_contrib_quantize",
    "_contrib_quantize_v2",
    "_contrib_dequantize",
    "_contrib_requantize",
    "_contrib_quantized_act",
    "_contrib_quantized_concat",
    "_contrib_quantized_conv",
    "_contrib_quantized_elemwise_add",
    "_contrib_quantized_flatten",
    "_contrib_quantized_fully_connected",
    "_contrib_quantized_pooling",
    reason="a fused or int8 operator. Export the float model, and use `onnxport optimize --precision int8`",
)
ops.refuse("_while_loop", "_cond", reason="control flow. Unroll it before saving the model")
ops.refuse(
    *(
        name
        for kind in ("poisson", "negative_binomial", "generalized_negative_binomial")
        for name in (f"_sample_{kind}", f"_random_{kind}", f"_random_{kind}_like")
    ),
    *("_shuffle", "_sample_unique_zipfian", "_npi_choice", "_npi_multinomial"),
    reason="its result is random, in a way that no input of noise can replace. Export the parameters with --output",
)
ops.refuse(*LABELLED_LOSSES, reason="it is for training. Choose an earlier tensor with --output")
