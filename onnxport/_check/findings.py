"""Collecting faults, and the result for one file."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from onnxport._base.problems import Problem, Report, listing
from onnxport._base.specs import TensorSpec


@dataclass(kw_only=True)
class FileCheck(Report):
    """The result for one file."""

    file: str
    opset: int | None = None
    ir_version: int | None = None
    nodes: int | None = None
    inputs: list[TensorSpec] = field(default_factory=list)
    outputs: list[TensorSpec] = field(default_factory=list)
    runs: int = 0
    """On how many made-up inputs ONNX Runtime ran it."""
    sizes: dict[str, list[int]] = field(default_factory=dict)
    """The sizes at which each dynamic axis ran, in the order they were tried."""
    runtimes: list[Any] = field(default_factory=list)
    """The rows of `compare` for the runtimes that were asked for."""

    @classmethod
    def from_dict(cls, document: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {key: [Problem(**item) for item in document[key]] for key in ("problems", "warnings")}
        parts |= {key: [_spec(**item) for item in document[key]] for key in ("inputs", "outputs")}
        return cls(**(document | parts))


def _spec(name: str, shape: list[int | str] | None, dtype: str | None) -> TensorSpec:
    return TensorSpec(name, None if shape is None else tuple(shape), dtype)


class Place(NamedTuple):
    """A node. Inside a subgraph or a function, `where` is a path such as `loop/body/add`."""

    op: str
    where: str


class _Kind(NamedTuple):
    code: str
    op: str | None
    text: str
    is_fault: bool


class Findings:
    """What was found, with the nodes that share a cause listed together."""

    def __init__(self) -> None:
        self._found: dict[_Kind, dict[str, None]] = {}
        self._codes: set[str] = set()
        self.count = 0
        """How many times a fault was reported."""
        self.blocking: set[str] = set()
        """The codes of the faults that a runtime would only repeat in other words."""

    def fault(self, code: str, text: str, at: Place | None = None, *, loadable: bool = False) -> None:
        self._add(_Kind(code, at.op if at else None, text, True), at)
        self.count += 1
        if not loadable:
            self.blocking.add(code)

    def warn(self, code: str, text: str, at: Place | None = None) -> None:
        self._add(_Kind(code, at.op if at else None, text, False), at)

    def excuse(self, code: str, reason: str) -> None:
        """Turn these faults into warnings."""
        self.blocking.discard(code)
        for kind in [kind for kind in self._found if kind.code == code]:
            self._found[kind._replace(text=f"{kind.text} {reason}", is_fault=False)] = self._found.pop(kind)

    def _add(self, kind: _Kind, at: Place | None) -> None:
        self._codes.add(kind.code)
        places = self._found.setdefault(kind, {})
        if at:
            places[at.where] = None

    def has(self, *codes: str) -> bool:
        return not self._codes.isdisjoint(codes)

    def added_to(self, earlier: FileCheck) -> FileCheck:
        result = replace(earlier, problems=list(earlier.problems), warnings=list(earlier.warnings))
        for kind, places in self._found.items():
            (result.problems if kind.is_fault else result.warnings).append(_problem(kind, places, result.file))
        if result.problems and result.ok:
            result.status = "invalid"
        return result


def _problem(kind: _Kind, places: Collection[str], file: str) -> Problem:
    if not places:
        return Problem(kind.code, kind.text, file)
    names = listing((f'"{where}"' for where in places), 4)
    nodes = f"{kind.op} node {names}" if len(places) == 1 else f"{len(places):,} {kind.op} nodes, {names}"
    return Problem(kind.code, f"{nodes}: {kind.text}", file, kind.op, len(places), next(iter(places)))
