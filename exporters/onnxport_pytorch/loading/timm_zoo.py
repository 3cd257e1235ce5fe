"""timm's models, as `timm:NAME` or `timm:NAME.TAG`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from onnxport.graph import BATCH, did_you_mean
from onnxport.plugin import Job, Preprocessing, TensorSpec, UsageError, unused_option
from onnxport_pytorch.hub.repository import cached_files
from onnxport_pytorch.libraries import cause_of, require
from onnxport_pytorch.loading.building import building, unpublished
from onnxport_pytorch.loading.loaded_model import LoadedModel

_FORMAT = "timm model"


def load(job: Job, name: str) -> LoadedModel:
    timm = require("timm")
    name, published = name.removeprefix("timm/"), timm.list_pretrained()
    if not (name in published if "." in name else timm.is_model(name)):
        near = did_you_mean(name, published if "." in name else timm.list_models()) or " See timm.list_models()."
        raise UsageError("unknown_model", f"timm has no model of this name.{near}", file=job.source)
    if "pretrained" in job.args:
        raise unused_option("--arg pretrained", "--weights chooses the weights")
    if f"{name}.{job.weights}" in published:
        loaded = _published(job, timm, f"{name}.{job.weights}")
    elif job.weights is None:
        loaded = _published(job, timm, name)
    else:
        loaded = unpublished(job, _FORMAT, lambda: timm.create_model(name, **{**job.args, "pretrained": False}))
    config: Any = loaded.module.pretrained_cfg
    channels, *size = config["input_size"]
    if chosen := job.args.get("img_size"):
        size = list(chosen) if isinstance(chosen, list | tuple) else [chosen, chosen]
    if isinstance(asked := job.args.get("in_chans"), int):
        channels = asked
    loaded.inputs = [TensorSpec("x", (BATCH, channels, *size))]
    return loaded


def _published(job: Job, timm: Any, name: str) -> LoadedModel:
    config = timm.models.get_pretrained_cfg(name)
    if config is None or not config.has_weights:
        raise job.weights_unavailable(f"the weights of timm's {name}", "none are published")
    if job.args.get("num_classes", 0) not in (0, config.num_classes):
        message = (
            f"the published weights have {config.num_classes} classes, and a head of another size would be untrained. "
            "Pass your own with --weights FILE."
        )
        raise UsageError("bad_arg", message, file=job.source)
    with building(job):
        try:
            module = timm.create_model(name, **{**job.args, "pretrained": True})
        except Exception as error:
            timm.create_model(name, **{**job.args, "pretrained": False})  # raises if the arguments are at fault
            raise job.weights_unavailable(f"the weights of timm's {name}", cause_of(error)) from error
    files: list[Path] = cached_files(config.hf_hub_id) if config.hf_hub_id else []
    labels, steps = _labels(timm, module), _preprocessing(module.pretrained_cfg, job)
    return LoadedModel(module=module, format=_FORMAT, files=files, labels=labels, preprocessing=steps)


def _labels(timm: Any, module: torch.nn.Module) -> list[str] | None:
    subset = timm.data.infer_imagenet_subset(module)
    if subset is None:
        return None
    names = timm.data.ImageNetInfo(subset)
    return [names.index_to_description(index).split(",")[0] for index in range(names.num_classes())]


def _preprocessing(config: dict[str, Any], job: Job) -> Preprocessing | None:
    if job.args.keys() & {"img_size", "in_chans"}:
        return None
    size = list(config["input_size"][1:])
    resize = [int(side / config["crop_pct"]) for side in size]
    keeps_aspect = config.get("crop_mode") != "squash"
    if config.get("crop_mode") == "border" or (keeps_aspect and size[0] != size[1]):
        return None  # timm pads such a photo, or fits it to an oblong, and the metadata can describe neither
    return Preprocessing(
        size=size,
        resize=resize[:1] if keeps_aspect else resize,
        interpolation=config["interpolation"],
        scale=1 / 255,
        mean=list(config["mean"]),
        std=list(config["std"]),
    )
