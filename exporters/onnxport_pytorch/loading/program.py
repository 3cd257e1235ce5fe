"""Programs from `torch.export`, live or in a .pt2 file. They are traced again, like any other module."""

from __future__ import annotations

import io
import re
import sys
import zipfile
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from onnxport._base.dims import Formula, Term, spell
from onnxport.graph import BATCH, Dim
from onnxport.plugin import InvalidError, Job, OnnxportError, TensorSpec, UsageError
from onnxport_pytorch.libraries import cause_of
from onnxport_pytorch.loading.loaded_model import Arguments, LoadedModel

_ALWAYS_UNPICKLED = re.compile(r"(custom|opaque)_obj_|aotinductor/")
_ALWAYS_ALLOWED = 2
"""A program whose axis starts at this size also takes a size of 1."""
_SAVED_BY_TORCH = re.compile(r"\.pt$|/serialized_(state_dict|constants)\.json$")


def read_program(job: Job, path: str) -> torch.export.ExportedProgram:
    try:
        if not job.trust_pickle:
            _refuse_pickles(path)
        with open(path, "rb") as file:  # given a path, it goes by the extension
            return torch.export.load(file)
    except (OnnxportError, MemoryError):
        raise
    except Exception as error:
        message = f"the exported program cannot be loaded ({cause_of(error)}). Export it again with this PyTorch."
        raise InvalidError("corrupt_file", message, file=path) from error


def _refuse_pickles(path: str) -> None:
    """`torch.export.load` unpickles whatever its safe reader rejects."""
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if _ALWAYS_UNPICKLED.search(name) or not _is_plain(archive, name):
                message = f"loading this file would run code from it ({name}). If you trust it, add --trust-pickle."
                raise UsageError("untrusted_pickle", message, file=path)


def _is_plain(archive: zipfile.ZipFile, name: str) -> bool:
    if name.endswith("_config.json"):
        return not re.search(rb'"use_pickle"\s*:\s*(?!\s|false)|\\u', archive.read(name))
    if _SAVED_BY_TORCH.search(f"/{name}") and (content := archive.read(name)):
        try:
            torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        except Exception:
            return False
    return True


def from_program(program: torch.export.ExportedProgram) -> LoadedModel:
    placeholders = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    arguments = [spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
    values = [placeholders[argument.name].meta.get("val") for argument in arguments]
    axes: dict[Any, str] = {}
    sizes: dict[str, int] = {}
    ranges: dict[str, range] = {}

    def dim(size: int | torch.SymInt, input_name: str, position: int) -> Dim:
        """PyTorch calls a dynamic axis something like s31, and one that follows another 2*s31 + 1."""
        if isinstance(size, int) or size.node.expr.is_Integer:
            return int(size)
        (symbol, *others), formula = size.node.expr.free_symbols, size.node.expr
        times, offset = formula.coeff(symbol), formula.subs(symbol, 0)
        if others or formula != times * symbol + offset or times < 1 or offset < 0:
            symbol, times, offset = formula, 1, 0
        name = BATCH if position == 0 and BATCH not in axes.values() else f"{input_name}_{position}"
        name = axes.setdefault(symbol, name)
        if size.node.hint is not None:
            sizes[name] = int((size.node.hint - offset) // times)
        span = program.range_constraints.get(symbol)
        if span is not None and (span.lower > _ALWAYS_ALLOWED or span.upper.is_Integer):
            least = int(span.lower) if span.lower > _ALWAYS_ALLOWED else 1
            ranges[name] = range(least, int(span.upper) + 1 if span.upper.is_Integer else sys.maxsize)
        return spell(Formula((Term(name, int(times)),), int(offset)))

    inputs = [
        TensorSpec(
            argument.name,
            tuple(dim(size, argument.name, position) for position, size in enumerate(value.shape)),
            str(value.dtype).removeprefix("torch."),
        )
        for argument, value in zip(arguments, values, strict=True)
        if isinstance(value, torch.Tensor)
    ]

    def arrange(tensors: Sequence[torch.Tensor]) -> Arguments:
        """The other arguments were fixed when the program was exported."""
        given = iter(tensors)
        leaves = [next(given) if isinstance(value, torch.Tensor) else value for value in values]
        positional, keywords = pytree.tree_unflatten(leaves, program.call_spec.in_spec)
        return positional, keywords

    module: Any = program.module()
    module.train = module.eval = lambda *_: module  # its mode was fixed too, and its own methods raise
    return LoadedModel(
        module=module, format="exported program", inputs=inputs, sizes=sizes, ranges=ranges, arrange=arrange
    )
