"""Time per layer, from ONNX Runtime's profile of the nodes."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from onnxport._base.staging import replacing
from onnxport._formats.ownership import stranger
from onnxport._formats.sniff import head
from onnxport._runtime.execution import NodeRun
from onnxport.graph._finish import HELPER_MARK

_TRACE_START = b'{"traceEvents": [{"ph": "M", "name": "process_name", "pid": 1, "args": {"name": '


def layer_of(node: str, op: str) -> str:
    layer, _, helper = node.rpartition(HELPER_MARK)
    return layer if layer and helper.startswith(op) else node


def layer_times(nodes: Sequence[NodeRun]) -> dict[str, tuple[float, list[str]]]:
    """Each layer's milliseconds in a run, and its operators. A Loop or an If is not charged for the nodes inside it."""
    durations = defaultdict(list)
    for node in nodes:
        durations[node.name].append(node.duration)
    typical = {name: median(found) for name, found in durations.items()}  # one stall would swamp a mean
    micros: dict[str, float] = defaultdict(float)
    ops: dict[str, dict[str, None]] = defaultdict(dict)
    around: list[NodeRun] = []
    for node in sorted(nodes, key=lambda node: (node.start, -node.duration)):
        while around and node.start >= around[-1].start + around[-1].duration:
            around.pop()
        if around:
            micros[layer_of(around[-1].name, around[-1].op)] -= typical[node.name]
        micros[layer_of(node.name, node.op)] += typical[node.name]
        ops[layer_of(node.name, node.op)][node.op] = None
        if node.op in ("If", "Loop", "Scan"):
            around.append(node)
    runs = len({node.run for node in nodes})
    return {name: (spent / runs / 1e3, list(ops[name])) for name, spent in micros.items()}


def default_trace(model: Path) -> Path:
    """A file of that name may be another profiler's, which is not ours to replace."""
    path = Path(f"{model.stem}.trace.json")
    if path.exists() and head(path, len(_TRACE_START)) != _TRACE_START:
        raise stranger(path, "Name the trace with --trace")
    return path


def write_trace(nodes: Sequence[NodeRun], title: str, path: Path) -> None:
    """In Chrome's trace event format, which Perfetto opens."""
    events: list[dict[str, object]] = [{"ph": "M", "name": "process_name", "pid": 1, "args": {"name": title}}]
    for node in nodes:
        span = {"ph": "X", "ts": node.start, "dur": node.duration, "pid": 1, "tid": 1}
        details = {"node": node.name, "op": node.op, "device": node.device}
        events.append({"name": layer_of(node.name, node.op), "cat": node.op, **span, "args": details})
    with replacing(path) as staged:
        staged.write_text(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}), encoding="utf-8")
