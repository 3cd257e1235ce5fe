"""Reading what `torch.save` and safetensors write, without running code from the file."""

from __future__ import annotations

import argparse
import pickle
import re
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from onnxport.graph import listing, require_file
from onnxport.plugin import InvalidError, OnnxportError, UsageError
from onnxport_pytorch.libraries import cause_of, require
from onnxport_pytorch.loading.recognition import kind_of


class _Skipped:
    """Stands in for the bookkeeping that people save beside their weights. None of its own code runs."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class _Table:
    """Stands in for a subclass of dict. PyTorch's safe reader fills only the plain kinds."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


_SKIPPED = (
    *("types.SimpleNamespace", "pathlib.PosixPath", "pathlib.WindowsPath"),
    *("pathlib._local.PosixPath", "pathlib._local.WindowsPath", "datetime.datetime", "datetime.timedelta"),
    *("builtins.dict", "builtins.list", "builtins.int", "builtins.float", "builtins.range", "builtins.slice"),
    *("builtins.bytes", "numpy.dtype", "numpy.ndarray", "torch.torch_version.TorchVersion"),
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *(f"numpy.dtypes.{name}" for name in np.dtypes.__all__),
)
_TABLES = (
    "collections.defaultdict",
    "lightning.fabric.utilities.data.AttributeDict",
    "lightning_fabric.utilities.data.AttributeDict",
    "pytorch_lightning.utilities.parsing.AttributeDict",
)
_STAND_INS: list[Any] = [
    argparse.Namespace,
    *((_Skipped, name) for name in _SKIPPED),
    *((_Table, name) for name in _TABLES),
]


def is_skipped(item: object) -> bool:
    return isinstance(item, _Skipped) or item is _Skipped


def read_checkpoint(path: str | Path, *, trust_pickle: bool) -> object:
    """The saved object. Its tensors are on the CPU, and mapped from the file where the format allows."""
    kind = kind_of(path)
    require_file(path, allow_archive=kind is not None or trust_pickle)
    if kind in ("program", "python") or (kind is None and not trust_pickle):
        message = "this is no PyTorch checkpoint. Pass a file that torch.save or safetensors wrote."
        raise InvalidError("not_a_checkpoint", message, file=path)
    try:
        if kind == "safetensors":
            return require("safetensors.torch").load_file(path)
        if kind == "torchscript":
            return torch.jit.load(path, map_location="cpu").state_dict()
        # An open file keeps torch.load from going by the extension, but only a path can be mapped.
        with open(path, "rb") as file, torch.serialization.safe_globals(_STAND_INS):
            mapped = kind == "zip" and not str(path).endswith(".safetensors")
            return torch.load(path if mapped else file, map_location="cpu", mmap=mapped, weights_only=not trust_pickle)
    except (OnnxportError, MemoryError):
        raise
    except Exception as error:
        raise _explain(error, path, trust_pickle) from error


def _explain(error: Exception, path: str | Path, trust_pickle: bool) -> OnnxportError:
    if trust_pickle and isinstance(error, ImportError | AttributeError):
        message = (
            f"the pickle needs code that is not here ({cause_of(error)}). Run in the folder that holds its classes, "
            "or pass them as file.py:callable with a state dict as --weights."
        )
        return InvalidError("missing_class", message, file=path)
    if not trust_pickle and isinstance(error, pickle.UnpicklingError) and (culprits := _culprits(error, path)):
        message = (
            f"loading this file would run code from it ({listing(culprits, 4)}). "
            "If you trust its author, add --trust-pickle."
        )
        return UsageError("untrusted_pickle", message, file=path)
    message = f"the file is damaged or cut short ({cause_of(error)}). Download or save it again."
    return InvalidError("corrupt_file", message, file=path)


def _culprits(error: Exception, path: str | Path) -> list[str]:
    try:
        with torch.serialization.safe_globals(_STAND_INS):
            if found := torch.serialization.get_unsafe_globals_in_checkpoint(path):
                return sorted(found)
    except Exception:  # it reads only the zip format, and only pickle protocol 2
        pass
    if "Unsupported operand 149" in str(error):
        return ["pickle protocol 4 or later, which the safe reader lacks"]
    return re.findall(r"GLOBAL (\S+)", str(error))[:1]
