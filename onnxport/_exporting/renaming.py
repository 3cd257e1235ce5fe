"""`--output NEW=OLD`. A model is converted and verified under the source's names, and gets the new ones last."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import onnx

from onnxport._base.problems import UsageError
from onnxport._base.specs import Arrays
from onnxport._formats.onnx_file import graphs
from onnxport._formats.recording import Recording
from onnxport.graph import Names


def new_names(words: Sequence[str], known: Collection[str] = ()) -> dict[str, str]:
    """For each output that `--output` picks, the name that it gets. A word that is `known` is a name as a whole."""
    names: dict[str, str] = {}
    for word in words:
        new, _, old = word.partition("=")
        new, old = (new, old) if new and old and word not in known else (word, word)
        if old in names or new in names.values():
            raise UsageError("bad_output", f"--output names {old if old in names else new!r} twice. Give it once.")
        names[old] = new
    return names


def rename_outputs(graph: onnx.GraphProto, names: Mapping[str, str], weights: Collection[str]) -> dict[str, str]:
    """An inner tensor that has one of the new names makes way. Returns every change."""
    changes = {old: new for old, new in names.items() if old != new}
    fixed = {*weights, *(info.name for info in graph.input), *(tensor.name for tensor in graph.initializer)}
    kept = {info.name for info in graph.output} - changes.keys()
    for old, new in changes.items():
        if old in fixed or new in fixed | kept:
            what = "another output" if new in kept else "an input or a weight"
            raise UsageError("bad_output", f"--output {new}={old}: that is the name of {what}. Choose another.")
    made, taken = {name for part in graphs(graph) for node in part.node for name in node.output}, Names()
    for name in {*made, *fixed, *changes.values()}:
        taken.claim(name)
    changes |= {new: taken.claim(new) for new in made & set(changes.values()) - changes.keys()}
    for part in graphs(graph):
        for node in part.node:
            node.input[:], node.output[:] = ([changes.get(n, n) for n in side] for side in (node.input, node.output))
        for info in (*part.output, *part.value_info):
            info.name = changes.get(info.name, info.name)
    return changes


def renamed_recording(recording: Recording, changes: Mapping[str, str]) -> Recording:
    def renamed(arrays: Arrays) -> Arrays:
        return {changes.get(name, name): array for name, array in arrays.items()}

    runs = [
        replace(
            run,
            outputs=renamed(run.outputs),
            inner=renamed(run.inner),
            jumps={changes.get(name, name): jump for name, jump in run.jumps.items()},
        )
        for run in recording.runs
    ]
    return replace(recording, runs=runs)
