"""The inputs of a graph that does not store their shapes, as its weights allow them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from onnxport._base.job import Job
from onnxport._base.problems import OnnxportError, UsageError
from onnxport._base.shell import shell_words
from onnxport._base.specs import BATCH, TensorSpec, spell_input
from onnxport._exporting.shapes import Fit, Misfit, Shapes, ShapeSearch
from onnxport.graph import InvalidNode, SourceNode, Unsupported, Walker, WrongSize

if TYPE_CHECKING:
    from onnxport._exporting.driver import SourceGraph


@dataclass(frozen=True)
class FittingInputs:
    """Shapes with which the graph converts. It has a dynamic batch in `specs` if it allows one."""

    specs: Sequence[TensorSpec]
    fixed: Sequence[TensorSpec]
    is_only: bool
    is_image: bool
    choice: str
    """What else fits, as a clause."""

    @property
    def options(self) -> list[str]:
        return [word for spec in self.specs for word in ("--input", spell_input(spec))]

    def questions(self, job: Job) -> list[UsageError]:
        """The last has the command."""
        causes = {str(s.name): f"the model does not store the whole shape of the input {s.name!r}." for s in self.specs}
        *others, last = causes
        question = f"{causes[last]} By its weights, {self.choice}. Give the shape that it was trained at."
        return [
            *(UsageError("missing_input", causes[name], file=job.source or job.predict, where=name) for name in others),
            job.ask("missing_input", question, {"For example": self.options}, where=last),
        ]


def ask_for_shape(name: str, template: str, file: object) -> UsageError:
    """Where no shape is known to fit."""
    capitals = ", with numbers for the capitals" if template != template.lower() else ""
    cause = f"the model does not store the whole shape of the input {name!r}."
    advice = f"Give it, like --input {shell_words([name])}={template}{capitals}."
    return UsageError("missing_input", cause, advice=advice, file=None if file is None else str(file), where=name)


class _Stopped(Exception):
    def __init__(self, misfit: Misfit) -> None:
        self.misfit = misfit


class _TrialWalker(Walker):
    """It stops at the first node that does not fit."""

    _count = 0

    def convert(self, node: SourceNode, position: int = -1, context: object = None) -> None:
        super().convert(node, position, context)
        self._count += 1

    def _does_not_fit(self, node: SourceNode, error: InvalidNode) -> None:
        sizes = (error.found, error.wanted) if isinstance(error, WrongSize) else ()
        raise _Stopped(Misfit(self._count, *sizes))


class _StrictWalker(_TrialWalker):
    """It also stops at an operator that does not convert at these sizes, since it may at others."""

    def refuse(self, node: SourceNode, reason: str, code: str = Unsupported.code, *, apart: bool = False) -> None:
        if code == Unsupported.code:
            raise _Stopped(Misfit(self._count))
        super().refuse(node, reason, code, apart=apart)


def fit_inputs(read: Callable[[Job], SourceGraph], job: Job) -> FittingInputs | None:
    """Shapes for those inputs that neither the source nor the job describes. None if there are none, or none fit."""
    job = replace(job, warnings=[], wants_reference=False)
    graph = read(job)
    return _fit_inputs(read, graph, _StrictWalker) or _fit_inputs(read, graph, _TrialWalker)


def _fit_inputs(read: Callable[[Job], SourceGraph], graph: SourceGraph, kind: type[Walker]) -> FittingInputs | None:
    job, specs = graph.job, graph.input_specs(False)
    templates = {x.name: x.example for x in graph.inputs if any(s.name == x.name and s.shape is None for s in specs)}

    def walk(shapes: Shapes) -> tuple[SourceGraph, Walker, bool]:
        trial = [replace(spec, shape=shapes.get(str(spec.name), spec.shape)) for spec in specs]
        own = graph.with_inputs(trial)
        walker, outputs = own._walk(trial, kind)
        return own, walker, all(value.known for value in outputs.values())

    def attempt(shapes: Shapes) -> Misfit | None:
        try:
            walk(shapes)
        except _Stopped as stop:
            return stop.misfit
        except OnnxportError:
            return Misfit(-1)
        return None

    search = ShapeSearch(templates, attempt, len(graph.nodes))
    if not templates or not (fit := search.fit(has_weights=graph.trained != "untrained")):
        return None
    own, walker, is_whole = walk(fit.shapes)
    if own.obstacles(walker) or not (is_whole or fit.was_mended):  # no layer has had a say
        return None
    named = fit.with_axes()
    doubled = {
        n: tuple(2 if a == BATCH else b for a, b in zip(named[n], s, strict=True)) for n, s in fit.shapes.items()
    }
    for shapes in [fit.shapes] if attempt(doubled) else [named, fit.shapes]:
        if _converts(read, replace(job, inputs=[*job.inputs, *_specs(shapes)]), may_lack=not is_whole):
            return FittingInputs(_specs(shapes), _specs(fit.shapes), fit.is_only, fit.sides is not None, _choice(fit))
    return None


def _specs(shapes: Mapping[str, tuple[int | str, ...]]) -> list[TensorSpec]:
    return [TensorSpec(name, shape) for name, shape in shapes.items()]


def _converts(read: Callable[[Job], SourceGraph], job: Job, *, may_lack: bool) -> bool:
    """A question on something else does not count against the shapes."""
    try:
        read(job).convert()
    except OnnxportError as error:
        return error.status == "usage" or (may_lack and error.status == "unsupported")
    return True


def _choice(fit: Fit) -> str:
    if fit.is_only:
        return "no other square image fits, though an oblong one may" if fit.sides else "no other size fits"
    if fit.sides is None:
        return "several shapes fit"
    least, most = fit.sides
    if most is None:
        return "images of many sizes fit"
    return f"square images from {least} to {most} pixels fit" if least < most else "several shapes fit"
