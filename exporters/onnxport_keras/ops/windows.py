"""How each backend pads a sliding window."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxport.graph import Unsupported, Value, Window


def padded_window(
    x: Value, padding: str, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int] | None = None
) -> Window | None:
    """As TensorFlow pads. None if the padding depends on a dynamic size, and has to be left to ONNX."""
    window = Window(kernel, strides, [0] * len(kernel), [0] * len(kernel), dilations)
    reach = [span - 1 for span in window.spans]
    if padding == "valid":
        return window
    if padding != "same":
        return Window(kernel, strides, reach, reach if padding == "full" else window.end, dilations)
    totals = []
    for size, span, stride in zip(x.shape[2:], window.spans, strides, strict=True):
        if isinstance(size, str) and stride > 1 and span > 1:
            return None
        totals.append(max(span - ((size - 1) % stride + 1 if isinstance(size, int) else 1), 0))
    return Window(
        kernel, strides, [total // 2 for total in totals], [total - total // 2 for total in totals], dilations
    )


def same_from(
    begin: Sequence[int], kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int] | None = None
) -> Window:
    """The `same` padding that has this much in front. Theano chooses that by the kernel alone, whatever the stride."""
    spans = Window(kernel, strides, begin, begin, dilations).spans
    return Window(kernel, strides, begin, [span - 1 - pad for span, pad in zip(spans, begin, strict=True)], dilations)


def padded_at_run_time(
    kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int] = (1,)
) -> dict[str, Any]:
    """The attributes with which ONNX pads as TensorFlow's `same` does."""
    if max(dilations) > 1 or any(size < stride for size, stride in zip(kernel, strides, strict=True)):
        raise Unsupported("this `same` padding needs fixed sizes: give them with --input")
    return {"kernel_shape": kernel, "strides": strides, "auto_pad": "SAME_UPPER"}
