"""What the sources that build a model from its name or its code have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from onnxport.plugin import InvalidError, Job, OnnxportError, UsageError
from onnxport_pytorch.libraries import cause_of, require_libraries_of
from onnxport_pytorch.loading.checkpoints import read_checkpoint
from onnxport_pytorch.loading.loaded_model import LoadedModel
from onnxport_pytorch.loading.weights import build_with_weights

UNTRAINED = "none"


@contextmanager
def building(job: Job) -> Iterator[None]:
    """Report what a model's constructor raises."""
    try:
        yield
    except (OnnxportError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        require_libraries_of(error)
        message = f"the model cannot be built ({cause_of(error)})."
        if job.args or (isinstance(error, TypeError) and "argument" in str(error)):
            advice = "Check its arguments, which are passed like --arg num_classes=10."
            raise UsageError("bad_arg", f"{message} {advice}", file=job.source) from error
        raise InvalidError("build_failed", f"{message} Run with -v for the traceback.", file=job.source) from error


def read_weights(job: Job) -> object:
    return read_checkpoint(str(job.weights), trust_pickle=job.trust_pickle)


def unpublished(job: Job, format: str, build: Callable[[], torch.nn.Module], saved: object = None) -> LoadedModel:
    """A zoo's architecture, untrained or with the user's file. `saved` is that file's content, if it was read."""
    with building(job):
        if job.weights == UNTRAINED:
            return LoadedModel(module=build(), format=format, trained="untrained")
        module = build_with_weights(job, build, read_weights(job) if saved is None else saved)
    return LoadedModel(module=module, format=format, files=[Path(str(job.weights))])
