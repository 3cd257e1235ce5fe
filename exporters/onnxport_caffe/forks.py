"""Telling apart the forks that give one layer the same name and settings, but another meaning."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxport.graph import listing, needed
from onnxport.plugin import Job, Problem, UsageError
from onnxport_caffe.reader import Layer

MISFIT = "do not fit together"
"""What a converter says of bottoms whose shapes disagree."""
_RESIZING = ("Interp", "Upsample", "Unpooling", "PriorBox", "PriorBoxClustered", "Reorg", "NdPooling", "Pooling3D")


def choose_by_shapes(layers: Sequence[Layer], job: Job, misfits: Callable[[], int]) -> list[UsageError]:
    """Take the rarer reading of a layer if the user asks, or if the shapes fit only with it. Returns what is open."""

    def choose(
        kind: Sequence[Layer], key: str, asked: bool | None, could_be: bool, note: str, *, seeks_tie: bool = False
    ) -> bool:
        """Whether both readings fit. If the usual one does, the other is tried only with `seeks_tie`."""

        def read(rare: bool) -> None:
            for layer in kind:
                layer.reading[key] = rare

        read(bool(asked))
        if asked is not None or not could_be:
            return False
        if not (before := misfits()) and not seeks_tie:
            return False
        read(True)
        after = misfits()
        read(after < before)
        if after < before:
            job.warn("fork_inferred", note, op=kind[0].type)
        return before == after == 0

    questions = []
    if priors := [layer for layer in layers if layer.type == "PriorBox"]:
        style = job.setting("priors", "", ("truncated", "fractional", "dense"))
        for layer in priors:
            layer.reading["fractional"] = style == "fractional"
        could_be = any(layer.attributes.get("min_size") == [32, 64, 128] for layer in priors)
        note = "the shapes fit only FaceBoxes' PriorBox, which has 21 boxes for the sizes 32, 64 and 128. It was used."
        if choose(priors, "dense", style == "dense" if style else None, could_be, note, seeks_tie=True):
            question = "a PriorBox has FaceBoxes' sizes, and no other layer shows whether it makes 21 boxes or 3."
            readings = {"For FaceBoxes' 21": ["--arg", "priors=dense"], "For SSD's 3": ["--arg", "priors=truncated"]}
            questions.append(job.ask("missing_setting", question, readings, where=priors[0].where))
    if zooms := [layer for layer in layers if layer.type == "Interp" and "zoom_factor" in layer.attributes]:
        style = job.setting("interp", "", ("deeplab", "multiplied"))
        could_be = not any("shrink_factor" in layer.attributes for layer in layers)
        note = "the shapes fit only if zoom_factor multiplies the size, as in Intel's fork, so it was read that way."
        choose(zooms, "multiplies", style == "multiplied" if style else None, could_be, note)
    if pools := [layer for layer in layers if _is_like_darknets(layer)]:
        style = job.setting("pooling", "", ("caffe", "darknet"))
        note = "the shapes fit only if 2x2 pooling with a stride of 1 keeps the size, as in Darknet, so it does."
        could_be = any(layer.type == "Upsample" for layer in layers)
        choose(pools, "keeps_size", style == "darknet" if style else None, could_be, note)
        if not style and not pools[0].reading["keeps_size"]:
            note = "2x2 pooling with a stride of 1 loses a row and a column, as in Caffe. In the tiny YOLOs' forks it"
            job.warn("fork_possible", f"{note} keeps the size: --arg pooling=darknet.", op="Pooling")
    return questions


def _is_like_darknets(layer: Layer) -> bool:
    """The forks that run the tiny YOLOs pad such a layer's input at its end."""
    usual = {"pool": ["MAX"], "stride": [1], "pad": [0]}
    settings = {key: values for key, values in layer.attributes.items() if key != "engine"}
    return layer.type == "Pooling" and len(layer.outputs) == 1 and usual | settings == usual | {"kernel_size": [2]}


def choose_by_company(layers: Sequence[Layer], job: Job) -> None:
    """Read a layer as the fork does that the network's other layers and settings come from."""
    is_textboxes = any("denser_prior_boxes" in layer.attributes for layer in layers)
    is_cascade = any(layer.type in ("BoxGroupOutput", "DecodeBBox", "ScaleRoute") for layer in layers)
    for layer in layers:
        if layer.type == "DetectionOutput":
            layer.reading["polygons"] = is_textboxes
        elif layer.type in ("ROIAlign", "RoIAlign"):
            readers = [other for other in layers if set(other.inputs) & set(layer.outputs)]
            if "sampling_ratio" in layer.attributes:
                evident = "detectron"
            else:
                is_averaged = "roi_pooling_param" in layer.block and readers and all(map(_averages_corners, readers))
                evident = "cascade" if is_cascade or is_averaged or "pad_ratio" in layer.attributes else ""
            layer.reading["style"] = job.setting("roi_align", "", ("cascade", "detectron")) or evident


def _averages_corners(layer: Layer) -> bool:
    settings = [layer.attributes.get(key, [default]) for key, default in (("kernel_size", 0), ("stride", 1))]
    return layer.type == "Pooling" and settings == [[2], [1]]


def suspects(fault: Problem, layers: Sequence[Layer]) -> list[Layer]:
    """The forks' layers that set the size of the bottoms at which `fault` lies, the nearest first."""
    position = next((index for index, layer in enumerate(layers) if layer.where == fault.where), None)
    if position is None or MISFIT not in fault.message:
        return []
    before = [layers[index] for index in needed(layers[:position], layers[position].inputs)[0]]
    return [layer for layer in reversed(before) if layer.type in _RESIZING]


def suspicion(fault: Problem, layers: Sequence[Layer]) -> str:
    shapes = fault.message.partition(f"{MISFIT}: ")[2].partition(". ")[0].rstrip(".")
    kinds = listing(dict.fromkeys(layer.type for layer in layers))
    return f"the model's fork may give {kinds} another size, since the layer {fault.where} gets the shapes {shapes}"
