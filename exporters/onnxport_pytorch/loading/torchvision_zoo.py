"""torchvision's models, by name."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from onnxport.graph import BATCH, did_you_mean, listing
from onnxport.plugin import InvalidError, Job, Preprocessing, TensorSpec, UsageError
from onnxport_pytorch.libraries import cause_of, patched, require
from onnxport_pytorch.loading.building import UNTRAINED, building, read_weights, unpublished
from onnxport_pytorch.loading.checkpoints import read_checkpoint
from onnxport_pytorch.loading.loaded_model import LoadedModel
from onnxport_pytorch.loading.weights import tables

_FORMAT = "torchvision model"
_VIDEO_FRAMES = 16
_FLOW_SIZE = (368, 496)  # what RAFT was trained on
_SIDE_HEADS = {"googlenet": ("aux_logits", "aux1."), "inception_v3": ("aux_logits", "AuxLogits.")}


def load(job: Job, name: str) -> LoadedModel:
    models = require("torchvision").models
    if name.lower() not in models.list_models():
        near = did_you_mean(name.lower(), models.list_models()) or " Other zoos are named timm:NAME and hf:NAME."
        raise UsageError("unknown_model", f"no such file, and torchvision has no model of this name.{near}", file=name)
    name = name.lower()
    builder, releases = models.get_model_builder(name), models.get_model_weights(name)
    family = builder.__module__.split(".")[2]
    release = _release(job, releases)
    loaded = _published(job, builder, release) if release else _unpublished(job, name, builder, family)
    steps = (release or releases.DEFAULT).transforms()
    loaded.inputs = _inputs(family, loaded.module, steps)
    if family == "detection":
        loaded.needs_tracing = True
        if not job.inputs:
            job.warn(
                "batch_fixed", "the batch size is fixed at 1, because a detector gives each image its own outputs."
            )
    if release:
        loaded.labels, loaded.preprocessing = release.meta.get("categories"), _preprocessing(family, steps)
    return loaded


def _release(job: Job, releases: Any) -> Any:
    """The published weights that `--weights` means, if it does. Some change how the model is built."""
    if job.weights is None:
        return releases.DEFAULT
    if job.weights == UNTRAINED:
        return None
    if os.path.lexists(job.weights) or not re.fullmatch(r"\w+", job.weights):
        return next((r for r in releases if _file_name(r) == os.path.basename(job.weights)), None)
    if job.weights.upper() not in releases.__members__:
        message = f"no such file, and the published weights are called: {listing(releases.__members__)}."
        raise InvalidError("missing_file", message, file=job.weights)
    return releases[job.weights.upper()]


def _file_name(release: Any) -> str:
    return str(release.url).rpartition("/")[2]


def _published(job: Job, builder: Callable[..., torch.nn.Module], release: Any) -> LoadedModel:
    is_file = job.weights is not None and os.path.basename(job.weights) == _file_name(release)
    path = Path(str(job.weights)) if is_file else _download(job, release)
    state = read_checkpoint(path, trust_pickle=job.trust_pickle)
    # The builder knows what else these weights need. It gets them from us, because its own loading is not safe.
    with building(job), patched(type(release), "get_state_dict", lambda *_, **__: state):
        try:
            return LoadedModel(module=builder(weights=release, **job.args), format=_FORMAT, files=[path])
        except RuntimeError as error:
            message = f"these are not torchvision's {release} ({cause_of(error)}). Delete or rename the file."
            raise InvalidError("weights_do_not_fit", message, file=path) from error


def _download(job: Job, release: Any) -> Path:
    """Into torchvision's own cache, unless the file is there."""
    path = Path(torch.hub.get_dir(), "checkpoints", _file_name(release))
    if not path.exists():
        job.progress("Downloading the weights")
        digest = torch.hub.HASH_REGEX.search(path.name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(release.url, str(path), digest and digest[1], progress=False)
        except Exception as error:
            raise job.weights_unavailable(release.url, cause_of(error)) from error
    return path


def _unpublished(job: Job, name: str, builder: Callable[..., torch.nn.Module], family: str) -> LoadedModel:
    saved = None if job.weights == UNTRAINED else read_weights(job)
    arguments: dict[str, object] = {"weights": None}
    if "weights_backbone" in inspect.signature(builder).parameters:
        arguments["weights_backbone"] = None
    if head := ("aux_loss", "aux_classifier.") if family == "segmentation" else _SIDE_HEADS.get(name):
        arguments[head[0]] = any(head[1] in str(key) for _, table in tables(saved) for key in table)
    if name in _SIDE_HEADS:
        arguments["init_weights"] = False
        if saved is not None and "transform_input" not in job.args:
            message = f"{name} can rescale its input, and the weights do not say whether it did in training."
            readings = {
                "If they were fine-tuned from torchvision's published weights": ["--arg", "transform_input=True"],
                "If they were trained from scratch": ["--arg", "transform_input=False"],
            }
            raise job.ask("input_transform_unknown", message, readings)
    return unpublished(job, _FORMAT, lambda: builder(**{**arguments, **job.args}), saved)


def _inputs(family: str, module: Any, steps: Any) -> list[TensorSpec]:
    names = list(inspect.signature(module.forward).parameters)
    if family == "optical_flow":
        return [TensorSpec(name, (BATCH, 3, *_FLOW_SIZE)) for name in names[:2]]
    if family == "detection":
        size = module.transform.fixed_size or module.transform.min_size[-1:]
        return [TensorSpec(names[0], (1, 3, *_square(size)))]
    size = _square(steps.resize_size if family == "segmentation" else steps.crop_size)
    if isinstance(getattr(module, "image_size", None), int):
        size = (module.image_size, module.image_size)
    return [TensorSpec(names[0], (BATCH, 3, _VIDEO_FRAMES, *size) if family == "video" else (BATCH, 3, *size))]


def _square(size: list[int]) -> tuple[int, int]:
    return size[0], size[-1]


def _preprocessing(family: str, steps: Any) -> Preprocessing | None:
    if family in ("video", "optical_flow"):
        return None
    if family == "detection":
        return Preprocessing(scale=1 / 255)
    cropped = family != "segmentation"
    return Preprocessing(
        size=_square(steps.crop_size) if cropped else None,
        resize=list(steps.resize_size) if cropped else None,
        interpolation=steps.interpolation.value,
        scale=1 / 255,
        mean=list(steps.mean),
        std=list(steps.std),
    )
