"""The stages in which a network is read. Caffe takes them from the file and from its caller."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace

from onnxport.graph import listing, needed
from onnxport.plugin import Job, UsageError
from onnxport_caffe.inputs import split_inputs
from onnxport_caffe.outputs import drop_heads
from onnxport_caffe.preprocessing import steps_in_words
from onnxport_caffe.reader import Layer, Net

_NO_STAGE = "none"
_MOST_READINGS = 16


def choose_stages(net: Net, job: Job) -> tuple[Net, list[UsageError]]:
    """The network in its stages, and the question to ask if the file leaves them open."""
    named = dict.fromkeys(name for rule in net.rules for name in rule.texts("stage") + rule.texts("not_stage"))
    if not named:
        return net, []
    own, asked = net.message.message("state").texts("stage"), job.setting("stage", "")
    chosen = [asked] if asked in named else [] if asked in ("", _NO_STAGE) else asked.split(",")
    if unknown := [name for name in chosen if name not in named]:
        cause, advice = f"--arg stage: the network has no stage {unknown[0]!r}.", f"Its stages are {listing(named)}."
        raise UsageError("bad_arg", cause, advice=advice)
    if asked or own:
        return _in_stages(net, [*own, *chosen]), []
    if "deploy" in named:  # DIGITS runs a finished model in this stage
        return _in_stages(net, ["deploy"]), []

    together = (tuple(rule.texts("stage")) for rule in net.rules)
    candidates = list(dict.fromkeys([(), *((name,) for name in named), *together]))
    models: dict[Hashable, tuple[str, ...]] = {}
    for stages in candidates[:_MOST_READINGS]:
        if model := _model_in(_in_stages(net, stages), job):
            models.setdefault(model, stages)
    readings = list(models.values())
    net = _in_stages(net, readings[0] if readings else ())
    if len(readings) == 1 and len(candidates) <= _MOST_READINGS:
        return net, []
    question = f"the model depends on the stages in which it is run ({listing(named)}), and the file names none."
    options = {
        f"To run it in {' and '.join(stages) or 'no stage'}": ["--arg", f"stage={','.join(stages) or _NO_STAGE}"]
        for stages in readings
    }
    return net, [job.ask("ambiguous_stage", f"{question} Several may be joined with commas.", options)]


def _in_stages(net: Net, stages: Iterable[str]) -> Net:
    return replace(net, stages=frozenset(stages))


def _does_nothing(layer: Layer) -> bool:
    is_plain = layer.attributes.keys() <= {"dropout_ratio"} and "phase" not in layer.block
    return layer.type == "Dropout" and is_plain and list(layer.inputs) == list(layer.outputs)


def _model_in(net: Net, job: Job) -> Hashable:
    """All that makes the exported model, or None if these stages leave no whole network."""
    inputs, layers = split_inputs(net, job)
    layers, unread = drop_heads(layers, replace(job, warnings=[]))
    outputs = tuple(job.outputs or unread)
    positions, sources = needed(layers, outputs)
    fed = {
        item.name: (tuple((item.sizes or ())[1:]), *(steps_in_words(item.layer) if item.layer else ()))
        for item in inputs
    }
    if not positions or not fed.keys() >= set(sources):
        return None
    blocks = tuple(layers[position].block for position in positions if not _does_nothing(layers[position]))
    return blocks, outputs, tuple(fed[name] for name in sources)
