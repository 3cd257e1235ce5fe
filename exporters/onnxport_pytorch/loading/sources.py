"""Loading each kind of source."""

from __future__ import annotations

import os

from onnxport.graph import require_file
from onnxport.plugin import Job
from onnxport_pytorch.loading import code, saved, torchvision_zoo
from onnxport_pytorch.loading.loaded_model import LoadedModel, seeded
from onnxport_pytorch.loading.recognition import is_hf_folder, is_zoo_name


def load(job: Job, *, own_process: bool = False) -> LoadedModel:
    """`own_process` says that this process exists only for this model."""
    job.progress("Loading the model")
    with seeded():
        return _load(job, own_process)


def _load(job: Job, own_process: bool) -> LoadedModel:
    source = job.source
    if source is None:
        return saved.load_live(job)
    if os.path.isfile(source):
        return saved.load_file(job, source)
    if source.startswith(("timm:", "hf:")) or (os.path.isdir(source) and is_hf_folder(source)):
        return _load_from_hub(job, source)
    if is_zoo_name(source):
        return torchvision_zoo.load(job, source)
    place, _, attribute = source.rpartition(":")
    if len(place) < 2:  # no colon, or a drive letter
        require_file(source)
    return code.load(job, place, attribute, own_process=own_process)


def _load_from_hub(job: Job, source: str) -> LoadedModel:
    from onnxport_pytorch.loading import hugging_face, timm_zoo  # only these sources need their libraries

    if os.path.isdir(source):
        return hugging_face.load(job, source)
    if source.startswith("timm:"):
        return timm_zoo.load(job, source.removeprefix("timm:"))
    return hugging_face.load(job, source.removeprefix("hf:"))
