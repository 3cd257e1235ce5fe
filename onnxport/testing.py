"""Test an exporter or a converter against results recorded from the real framework. See docs/testing.md.

A failed check raises `AssertionError`, so any test runner will do.
"""

from __future__ import annotations

import base64
import json
import lzma
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import chdir
from dataclasses import KW_ONLY, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from onnxport._base.problems import InvalidError, StrPath
from onnxport._base.specs import Arrays
from onnxport._commands.export import ExportReport, export
from onnxport._runtime.ort import OLDEST_OPSET, OrtError, Session, newest_opset
from onnxport._verify.measure import differences

__all__ = ["Fixture", "assert_reproduces", "load_fixtures", "save_fixtures", "supported_opsets"]

_PATH_OPTIONS = ("source", "weights", "predict", "init", "expect", "python", "converters")


@dataclass
class Fixture:
    """A small source model, with the results that its real framework gave."""

    name: str
    files: Mapping[str, bytes]
    """The source model: each file's content, by its relative path."""
    options: Mapping[str, Any]
    """Keyword arguments of `onnxport.export`, `source` among them, with paths relative to those files."""
    runs: Sequence[Mapping[str, Arrays]]
    """Each is `{"inputs": arrays, "outputs": arrays}`, by ONNX name. One exported model must give them all."""
    least_opset: int = OLDEST_OPSET
    """Below it, the export must be refused with a message that suggests it."""
    tolerance: float = 1e-5
    """The largest error allowed, as a share of an output's largest recorded value."""
    operators: Sequence[str] = field(default_factory=list)
    """The source operator types in the model, for a test that every converter has a fixture."""
    _: KW_ONLY
    digest: str = ""
    """Any fingerprint of the definition that this was recorded from, for a test that the recording is current."""

    def unpack(self, folder: StrPath) -> None:
        """Write the source model's files into `folder`."""
        for name, content in self.files.items():
            if Path(name).anchor or ".." in Path(name).parts:
                message = f"the fixture {self.name!r} has the file {name!r} outside its folder. Use a relative path."
                raise InvalidError("bad_fixture", message)
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)

    def export(self, folder: StrPath, **options: Any) -> ExportReport:
        """Unpack into `folder` and export, unverified, to `model.onnx` there. `options` override the fixture's own.

        A path in `options` names one of the fixture's files, or else a file of the caller's. The working directory
        is `folder` during the export, so run tests in parallel as processes and not as threads.
        """
        self.unpack(folder)
        options |= {key: _anchored(options[key], folder) for key in _PATH_OPTIONS if key in options}
        with chdir(folder):
            return export(**{"output": "model.onnx", "verify": "off", **self.options, **options})


def _anchored(value: Any, folder: StrPath) -> Any:
    """Make the caller's relative paths absolute, so that they survive the change of directory."""
    if isinstance(value, list | tuple):
        return [_anchored(item, folder) for item in value]
    if isinstance(value, str | os.PathLike) and os.path.exists(value) and not Path(folder, value).exists():
        return os.path.abspath(value)
    return value


def supported_opsets() -> list[int]:
    """Every opset that `onnxport.export` can write and the installed ONNX Runtime can run, oldest first."""
    return list(range(OLDEST_OPSET, newest_opset() + 1))


def assert_reproduces(fixture: Fixture, *, opsets: Iterable[int] | None = None, **options: Any) -> None:
    """Export the fixture at each opset, and assert that ONNX Runtime gives its recorded outputs.

    `options` are keyword arguments of `onnxport.export`, such as `converters`. Without `opsets`, every supported opset
    is tried, unless `opset` or `portable` chooses one. The error lists what went wrong at each.
    """
    __tracebackhide__ = True
    if not fixture.runs or not all(run["outputs"] for run in fixture.runs):
        raise AssertionError(f"The fixture {fixture.name!r} lacks recorded outputs, so it can prove nothing.")
    if opsets is None:
        given = {**fixture.options, **options}
        chosen = given.get("opset") or (OLDEST_OPSET if given.get("portable") else None)
        opsets = [chosen] if chosen else supported_opsets()
    if not (opsets := list(opsets)):
        raise ValueError("`opsets` is empty. Give at least one, or leave it out to try them all.")
    failures: dict[str, list[str]] = {}
    for opset in opsets:
        with tempfile.TemporaryDirectory() as folder:
            report = fixture.export(folder, **{**options, "opset": opset})
            for fault in _faults(fixture, report, opset, folder):
                failures.setdefault(fault, []).append(str(opset))
    if failures:
        lines = [f"  at opset {', '.join(where)}: {fault}" for fault, where in failures.items()]
        raise AssertionError("\n".join([f"The fixture {fixture.name!r} is not reproduced:", *lines]))


def _faults(fixture: Fixture, report: ExportReport, opset: int, folder: str) -> list[str]:
    said = " ".join(f"{p.where}: {p.message}" if p.where else p.message for p in report.problems)
    if opset < fixture.least_opset:
        advice = f"--opset {fixture.least_opset}"
        if report.status == "unsupported" and advice in said:
            return []
        return [f"expected a refusal that suggests {advice}, but the export's status is {report.status}. {said}"]
    if not report.ok or report.output is None:
        return [f"the export's status is {report.status}. {said}"]
    faults = []
    try:
        session = Session(Path(folder, report.output))
        for index, run in enumerate(fixture.runs):
            got = session.run({name: np.asarray(array, order="C") for name, array in run["inputs"].items()})
            if missing := [name for name in run["outputs"] if name not in got]:
                return [f"the model's outputs are {list(got)}, without the recorded {missing}."]
            faults += [
                f"in run {index}, {found.description} (the tolerance is {fixture.tolerance:g})."
                for found in differences(got, run["outputs"])
                if not found.error <= fixture.tolerance
            ]
    except OrtError as error:
        faults.append(f"ONNX Runtime fails: {error}")
    return faults


def save_fixtures(path: StrPath, fixtures: Iterable[Fixture]) -> None:
    """Write one LZMA-compressed JSON document, by convention `NAME.json.xz`. An old file stays until this is whole."""
    content = lzma.compress(json.dumps([vars(fixture) for fixture in fixtures], default=_encode).encode())
    draft = Path(f"{os.fspath(path)}.{os.getpid()}.part")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load_fixtures(path: StrPath) -> list[Fixture]:
    """Read what `save_fixtures` wrote. Reading runs no code, but exporting a fixture whose source is code runs that."""
    known = {item.name for item in fields(Fixture)}
    try:
        entries = json.loads(lzma.decompress(Path(path).read_bytes()), object_hook=_decode)
        return [Fixture(**{key: value for key, value in entry.items() if key in known}) for entry in entries]
    except (OSError, lzma.LZMAError, ValueError, TypeError, AttributeError) as error:
        message = f"cannot be read as fixtures ({error}). Give a file that `save_fixtures` wrote."
        raise InvalidError("bad_fixture", message, file=path) from None


def _encode(item: object) -> object:
    """Hexadecimal digits compress better than base 64 does, since they keep to the bytes' boundaries."""
    if isinstance(item, bytes):
        return {"bytes": base64.b16encode(item).decode()}
    if isinstance(item, np.ndarray | np.generic) and item.dtype.kind in "biufc":
        return {"array": item.tobytes(), "dtype": item.dtype.str, "shape": item.shape}
    if isinstance(item, os.PathLike):
        return os.fspath(item)
    raise TypeError(f"A fixture holds JSON values, bytes, paths and arrays of numbers, not {item!r:.80}.")


def _decode(item: dict[str, Any]) -> object:
    if item.keys() == {"bytes"} and isinstance(item["bytes"], str):
        return base64.b16decode(item["bytes"])
    if item.keys() == {"array", "dtype", "shape"} and isinstance(item["dtype"], str):
        return np.frombuffer(item["array"], item["dtype"]).reshape(item["shape"])
    return item
