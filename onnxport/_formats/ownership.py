"""Which files an output may replace."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from onnxport._base.problems import OnnxportError, StrPath, UsageError, listing
from onnxport._base.staging import destination
from onnxport._formats.metadata import is_stamped
from onnxport._formats.onnx_file import data_locations, read_onnx
from onnxport._formats.sniff import head, looks_like_onnx
from onnxport._formats.writer import data_path


def split_key(text: str) -> tuple[str, str | None]:
    """`FILE:KEY` as its two parts, either of which may hold a colon. A file that really has the whole name wins."""
    colons = [] if os.path.lexists(text) else [index for index, letter in enumerate(text) if letter == ":"]
    return next(((text[:index], text[index + 1 :]) for index in colons if os.path.isfile(text[:index])), (text, None))


def files_named(spellings: Iterable[StrPath | None]) -> Iterator[str]:
    """The existing paths behind what the user wrote, such as `net.py:Net`, `hf:FOLDER` or `snapshot.npz#model`."""
    for text in (os.fspath(spelling) for spelling in spellings if spelling):
        parts = (split_key(text)[0], text.rpartition("#")[0], os.path.expanduser(text.removeprefix("hf:")))
        if found := next(filter(os.path.exists, parts), None):
            yield found


def refuse_overwrite(output: Path, inputs: Iterable[StrPath | None]) -> None:
    """Raise if `output` is an input, by whatever path, or holds the weights of a model beside it."""
    _refuse_input(output, inputs)
    real = destination(output)
    if real.is_file() and not looks_like_onnx(str(real)) and (models := models_using(real)):
        raise _not_ours(output, f"it holds the weights of {listing(model.name for model in models)}.")


def refuse_other_kind(output: Path, kind: str, suffixes: Collection[str], start: bytes = b"(?!)") -> None:
    """A file is taken for an earlier output if it has one of the `suffixes`, or starts with the pattern `start`."""
    content = head(destination(output))
    if content and output.suffix.lower() not in suffixes and not re.match(start, content, re.DOTALL):
        raise _not_ours(output, f"it is not {kind}.")


def refuse_model_overwrite(model: Path, inputs: Sequence[StrPath | None]) -> None:
    """Both of those, for a model and its data file."""
    refuse_overwrite(model, inputs)
    if model.name:
        _refuse_input(data_path(model), inputs)
    if not looks_like_onnx(str(destination(model))):
        refuse_other_kind(model, "an ONNX model", [".onnx"])


def _refuse_input(output: Path, inputs: Iterable[StrPath | None]) -> None:
    real = destination(output)
    if real.exists() and any(real.samefile(path) for path in files_named(inputs)):
        raise UsageError("output_is_input", "the output is also an input. Choose another path.", file=output)


def refuse_stranger(output: Path, remedy: str = "Name the output with -o") -> None:
    """For a model's path that the user did not spell out. Only a model that onnxport wrote may be replaced there."""
    with suppress(OnnxportError):
        if not (real := destination(output)).exists() or is_stamped(read_onnx(real, allow_outside=True).model):
            return
    raise stranger(output, remedy)


def stranger(file: Path, remedy: str) -> UsageError:
    cause = "this file would be replaced, but onnxport did not write it."
    return UsageError("output_not_ours", cause, advice=f"{remedy}, or move this file away.", file=file)


def refuse_foreign_data(data: Path, model: Path) -> None:
    """A data file may be replaced only together with the one model that reads it."""
    data, model = destination(data), destination(model)
    if not os.path.lexists(data):
        return
    if others := models_using(data, apart_from=model):
        raise _not_ours(data, f"it holds the weights of {listing(other.name for other in others)}.")
    # After a kill, the model may still read the spare copy of its data.
    if not any(path.name.startswith(data.name) for path in data_files(model)):
        raise _not_ours(data, f"{model.name} does not read it, so it may hold the weights of a model that was moved.")


def _not_ours(file: Path, cause: str) -> UsageError:
    advice = "Choose another name for the output, or delete this file if you no longer need it."
    return UsageError("output_not_ours", f"this file would be replaced, but {cause}", advice=advice, file=file)


def models_using(data: Path, *, apart_from: Path | None = None) -> list[Path]:
    """The ONNX files beside `data` that read it. They are told by their content, so `model.onnx.bak` counts."""
    real, own = os.path.realpath(data), apart_from and os.path.realpath(apart_from)
    models = (path for path in sorted(data.parent.iterdir()) if os.path.realpath(path) not in (real, own))
    return [model for model in models if real in map(os.path.realpath, data_files(model))]


def data_files(model: Path) -> list[Path]:
    """The files that hold a model's external data. There are none if the path is no readable ONNX file."""
    if looks_like_onnx(str(model)):
        with suppress(OnnxportError):
            return [model.parent / name for name in data_locations(read_onnx(model, allow_outside=True).model)]
    return []
