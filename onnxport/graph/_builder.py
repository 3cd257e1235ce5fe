"""The builder that converters call. It emits the target opset directly and knows every value's shape.

Its methods come in layers, one file each: base, shaping, sizes, arithmetic, windows, deformable convolution, and here
normalisation and loops.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxport.graph._deformable import Deformable
from onnxport.graph._values import InvalidNode, Value, WrongSize
from onnxport.graph._windows import Window

Step = Callable[[list[Value], list[Value]], tuple[Sequence[Value], Sequence[Value]]]


class Builder(Deformable):
    def batch_norm(self, x: Value, scale: Value, bias: Value, mean: Value, variance: Value, epsilon: float) -> Value:
        """Fixed statistics, one per channel (axis 1)."""
        statistics = (scale, bias, mean, variance)
        if x.rank < 2 or any(isinstance(x.shape[1], int) and part.shape != (x.shape[1],) for part in statistics):
            message = f"the statistics {mean} and scale {scale} do not fit the channels of {x}"
            raise WrongSize(message, x.size(1), mean.size(0)) if x.rank > 1 and mean.rank else InvalidNode(message)
        return self.op("BatchNormalization", x, *statistics, epsilon=epsilon)

    def standardise(self, x: Value, axes: Sequence[int], epsilon: float) -> Value:
        """`(x - mean) / sqrt(variance + epsilon)` over `axes`."""
        centred = self.sub(x, self.reduce("Mean", x, axes))
        variance = self.reduce("Mean", self.mul(centred, centred), axes)
        return self.div(centred, self.op("Sqrt", self.add(variance, epsilon)))

    def layer_norm(self, x: Value, axis: int, epsilon: float, scale: Value | None, bias: Value | None) -> Value:
        """Over `axis` and all later axes, whose shape the scale and bias have."""
        axis = x.axis(axis)
        if self.opset >= 17 and scale is not None:
            return self.op("LayerNormalization", x, scale, bias, axis=axis, epsilon=epsilon)
        y = self.standardise(x, range(axis, x.rank), epsilon)
        y = y if scale is None else self.mul(y, scale)
        return y if bias is None else self.add(y, bias)

    def group_norm(self, x: Value, groups: int, epsilon: float, scale: Value, bias: Value) -> Value:
        """The scale and bias are per channel."""
        if groups < 1 or x.size(1) % groups:
            raise InvalidNode(f"the channels of {x} do not divide into {groups} groups")
        grouped = self.reshape(x, [x.shape[0], groups, -1])
        unit = (self.full([groups], value, x.dtype) for value in (1, 0))
        y = self.reshape(self.op("InstanceNormalization", grouped, *unit, epsilon=epsilon), x.shape)
        return self.add(self.mul(y, self.align(scale, x.rank, 1)), self.align(bias, x.rank, 1))

    def lrn(self, x: Value, size: int, alpha: float, beta: float, bias: float) -> Value:
        """`x / (bias + alpha / size * sum of squares) ** beta` over an odd window of channels."""
        if size < 1 or size % 2 == 0 or x.rank < 2:
            raise InvalidNode(f"cannot normalise {x} over a window of {size} channels")
        if x.rank == 4 and alpha > 0 and beta > 0:  # all that ONNX Runtime's LRN takes
            return self.op("LRN", x, size=size, alpha=alpha, beta=beta, bias=bias)
        squares = self.reshape(self.mul(x, x), [x.shape[0], 1, x.shape[1], -1])
        window = Window([size, 1], [1, 1], [size // 2, 0], [size // 2, 0])
        mean = self.reshape(self.average_pool(squares, window, "kernel"), x.shape)
        return self.mul(x, self.pow(self.add(self.mul(mean, alpha), bias), -beta))

    def scan(
        self, states: Sequence[Value], sequences: Sequence[Value], step: Step, *, reverse: bool = False
    ) -> tuple[list[Value], list[Value]]:
        """Loop over axis 0 of `sequences`, and return the last states and the stacked results.

        `step(states, items)` gives the next states and this step's results. Results keep the order of the sequences.
        """

        def build(*inputs: Value) -> list[Value]:
            following, results = step(list(inputs[: len(states)]), list(inputs[len(states) :]))
            return [*following, *results]

        carried = [(state.dtype, state.shape) for state in states]
        body = self.subgraph(carried + [(item.dtype, item.shape[1:]) for item in sequences], build)
        stacked = [(result.dtype, (sequences[0].shape[0], *result.shape)) for result in body.outputs[len(states) :]]
        outputs = self.control(
            "Scan",
            [*states, *sequences],
            {"body": body},
            carried + stacked,
            num_scan_inputs=len(sequences),
            scan_input_directions=[1] * len(sequences) if reverse else None,
            scan_output_directions=[1] * len(stacked) if reverse and stacked else None,
        )
        return outputs[: len(states)], outputs[len(states) :]
