"""Telling what a source is from its content or its spelling, without importing PyTorch."""

from __future__ import annotations

import os
import re
import sys
import zipfile
from importlib.machinery import PathFinder
from typing import Literal

from onnxport._formats.python_imports import uses_library
from onnxport._formats.sniff import is_safetensors
from onnxport._formats.torch_files import is_torch_file
from onnxport.graph import head
from onnxport.plugin import FileKind, Job

Kind = Literal["torchscript", "program", "zip", "pickle", "safetensors", "python"]
"""`zip` and `pickle` are the new and the old format of `torch.save`; `program` is a .pt2 file."""

_LIBRARIES = (
    "torch",
    "torchvision",
    "torchaudio",
    "timm",
    "transformers",
    "diffusers",
    "lightning",
    "pytorch_lightning",
    "segmentation_models_pytorch",
    "ultralytics",
    "monai",
)
_IMPORT = re.compile(rf"^[ \t]*(?:from|import)[ \t]+(?:[\w. ]+,[ \t]*)*(?:{'|'.join(_LIBRARIES)})\b".encode(), re.M)
_ARCHIVE_MEMBER = re.compile(rb"/(?:data|version|code/|models/|extra/|archive_|constants|byteorder)|serialized_")
_ARCHIVES: dict[Kind | None, FileKind] = {"program": "model", "torchscript": "code", "zip": "checkpoint"}
_CODE_BYTES = 1 << 18


def is_pytorch(job: Job) -> bool:
    if job.model is not None:
        torch = sys.modules.get("torch")
        return torch is not None and isinstance(job.model, torch.nn.Module | torch.export.ExportedProgram)
    source = job.source
    if source is None:
        return False
    if os.path.isdir(source):
        return is_hf_folder(source)
    if os.path.lexists(source):
        return kind_of(source) is not None
    if source.startswith(("timm:", "hf:")) or is_zoo_name(source):
        return True
    place, _, attribute = source.rpartition(":")
    if not place or not attribute:
        return False
    file = place if os.path.isfile(place) else _file_of(place)
    return place.split(".")[0] in _LIBRARIES or bool(file and uses_library(file, _LIBRARIES, rivals=["chainer"]))


def identify(path: str, start: bytes) -> FileKind | None:
    """TorchScript counts as code, since it does not store its inputs."""
    if path.endswith(".py"):
        return "code" if kind_of(path) == "python" else None
    if path.endswith("config.json") and os.path.basename(path) == "config.json":
        return "folder" if is_hf_folder(os.path.dirname(path)) else None
    if is_safetensors(start) or (is_torch_file(start) and b"__torch__" not in start):
        return "checkpoint"
    if start.startswith(b"PK\x03\x04") and _ARCHIVE_MEMBER.search(start[:512]):
        return _ARCHIVES.get(kind_of(path))
    return None


def is_zoo_model(job: Job) -> bool:
    """Whether the source is built by torchvision, timm or Transformers, with none of the user's code."""
    source = str(job.source)
    if os.path.lexists(source):
        return is_hf_folder(source)
    return source.startswith(("timm:", "hf:")) or is_zoo_name(source)


def is_transformers(job: Job) -> bool:
    return job.source is not None and (job.source.startswith("hf:") or is_hf_folder(job.source))


def extra_for(job: Job) -> str:
    """The extra that installs all that this source needs."""
    return "hf" if is_transformers(job) else "timm" if str(job.source).startswith("timm:") else "pytorch"


def is_zoo_name(source: str) -> bool:
    return re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", source) is not None


def is_hf_folder(path: str) -> bool:
    marks = {"config.json": b'"model_type"', "adapter_config.json": b'"peft_type"'}
    return any(mark in head(os.path.join(path, name), 1 << 22) for name, mark in marks.items())


def kind_of(path: str | os.PathLike[str] | None) -> Kind | None:
    start = head(path, _CODE_BYTES)
    if path is not None and start.startswith(b"PK\x03\x04"):
        return _archive_kind(path, start)
    if is_torch_file(start):
        return "pickle"
    if is_safetensors(start):
        return "safetensors"
    return "python" if b"\0" not in start and _IMPORT.search(start.removeprefix(b"\xef\xbb\xbf")) else None


def _archive_kind(path: str | os.PathLike[str], start: bytes) -> Kind | None:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.split("/", 1)[-1] for name in archive.namelist()}
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return "zip" if re.search(rb"/data(\.pkl|/)", start[:512]) else None  # cut short, but it began as ours
    if members & {"archive_format", "serialized_exported_program.json"}:
        return "program"
    if "constants.pkl" in members:
        return "torchscript"
    return "zip" if "data.pkl" in members else None


def _file_of(module: str) -> str | None:
    """Where a dotted module name leads, without running any package's `__init__`."""
    folders, file = [os.getcwd(), *sys.path], None
    for part in module.split("."):
        found = PathFinder.find_spec(part, folders) if part.isidentifier() else None
        if found is None:
            return None
        folders, file = list(found.submodule_search_locations or ()), found.origin
    return file
