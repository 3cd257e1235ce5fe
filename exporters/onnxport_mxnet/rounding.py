"""Which way the pooling of an early file rounds its output size.

It rounded up until July 2016 and down from then on. The setting `pooling_convention` came only that October.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxport.graph import Op, Walker, listing
from onnxport.plugin import Job, UsageError
from onnxport_mxnet.nodes import MxnetNode
from onnxport_mxnet.ops.pooling import rounding_matters
from onnxport_mxnet.symbol import Symbol
from onnxport_mxnet.upgrades import WINDOWS_START_INSIDE, Changes

_LATER_SETTINGS = ("cudnn_off", "preserve_shape")
"""Other operators got these after pooling had begun to round down."""


class Rounding:
    def __init__(self, symbol: Symbol, nodes: Sequence[MxnetNode], changes: Changes, job: Job) -> None:
        self._nodes = [node for node in nodes if WINDOWS_START_INSIDE in node.attributes]
        self._changes, self._job = changes, job
        known = job.setting("pooling", "", ("full", "valid")) if self._nodes else "valid"
        if not known and any("global_pool" not in node.attributes for node in self._nodes):  # it came in May 2016
            known = "full"
        elif not known and any(setting in node.spelled for node in symbol.nodes for setting in _LATER_SETTINGS):
            known = "valid"
        self._is_open = not known
        self._choose(known or "valid")

    def _choose(self, convention: str) -> None:
        for node in self._nodes:
            node.attributes = {**node.attributes, "pooling_convention": convention}
            self._changes[node.index]["pooling_convention"] = convention

    def settle_by_shapes(self, walk: Callable[[], Walker]) -> None:
        """The file's age is no longer in doubt if the weights and the branches of the network fit only one way."""
        fitting = []
        for convention in ("full", "valid") if self._is_open else ():
            self._choose(convention)
            fitting += [] if walk().faults() else [convention]
        if len(fitting) == 1:
            self._choose(fitting[0])
            self._is_open = False

    def questions(self, walker: Walker, *, at_any_size: bool) -> list[UsageError]:
        """With `at_any_size`, a node whose input has no shape yet counts if the rounding matters at some size."""
        names = []
        for node in self._nodes if self._is_open else ():
            inputs = [walker.values[name] for name in node.inputs if node.outputs[0] in walker.values]
            if len(inputs) == 1 and (inputs[0].known or at_any_size) and rounding_matters(Op(node, inputs)):
                names.append(node.name)
        if not names:
            return []
        question = (
            f"the file does not say how pooling rounds its output size, which matters for {listing(names, 3)}."
            " MXNet wrote such files from May to October 2016, and rounded up until 8 July."
        )
        readings = {
            "To round down, as MXNet does today with this file": ["--arg", "pooling=valid"],
            "To round up, for a model trained before that day": ["--arg", "pooling=full"],
        }
        return [self._job.ask("ambiguous_pooling", question, readings, where=names[0])]
