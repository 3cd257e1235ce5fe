"""The operators of the program that dynamo has translated, for saying which of them the file gets wrong."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch

from onnxport._base.problems import log
from onnxport._verify.restart import restart
from onnxport.graph import Arrays
from onnxport_pytorch.tracing.captured import operator_of
from onnxport_pytorch.tracing.faults import lines_in, show_line, users_line
from onnxport_pytorch.tracing.io_wrapper import to_array

_MOST_BYTES = 1 << 30


class Steps:
    """`converters` has the file of each operator that the user has translated."""

    def __init__(self, program: torch.export.ExportedProgram, graph: ir.Graph, converters: Mapping[Any, str]) -> None:
        self._program, self._converters = program, converters
        self._nodes = {
            node.name: node for node in program.graph.nodes if isinstance(node.target, torch._ops.OpOverload)
        }
        self._values = {value: str(value.name) for node in graph for value in node.outputs if value.name in self._nodes}
        self._tensors: dict[str, str] = {}
        """For each operator's name in the program, that of its result in the file."""

    def note_names(self) -> None:
        """Call it once the tensors have their final names."""
        self._tensors = {step: str(value.name) for value, step in self._values.items()}
        self._values.clear()

    def converter_of(self, node: ir.Node) -> str | None:
        named = re.match(r"%(\w+)", node.metadata_props.get("pkg.torch.onnx.fx_node", ""))
        return self._converters.get(self._nodes[named[1]].target) if named and named[1] in self._nodes else None

    def first_wrong(self, model: Path, feed: Arrays, tensors: Sequence[torch.Tensor], tolerance: float) -> str | None:
        """The first operator whose nodes give another result than it does, from the same inputs."""
        try:
            tensor = restart(model, feed, {name: [a] for name, a in self._results(tensors).items()}, tolerance).layer
        except Exception:  # the program holds only for sizes like the example's
            log.debug("the exported program did not run", exc_info=True)
            return None
        if (node := next((self._nodes[step] for step, name in self._tensors.items() if name == tensor), None)) is None:
            return None
        line, file = users_line(lines_in(node.meta.get("stack_trace") or "")), self._converters.get(node.target)
        text = operator_of(node, node.target) + (f" at {show_line(line)}" if line else "")
        return f"{text}, which {file} converts" if file else text

    def _results(self, tensors: Sequence[torch.Tensor]) -> Arrays:
        results: Arrays = {}
        names, room = self._tensors, _MOST_BYTES

        class Watcher(torch.fx.Interpreter):
            def run_node(self, n: torch.fx.Node) -> Any:
                nonlocal room
                result = super().run_node(n)
                if n.name in names and isinstance(result, torch.Tensor) and (room := room - result.nbytes) > 0:
                    results[names[n.name]] = to_array(result).copy()
                return result

        Watcher(self._program.graph_module).run(*self._program._graph_module_flat_inputs(tuple(tensors), {}))
        return results
