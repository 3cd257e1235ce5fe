"""Optimising each model of a task folder, and writing a new folder only if all succeed."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, fields, replace
from pathlib import Path

from onnxport._base.problems import MismatchError, Report, UsageError, reporting
from onnxport._base.specs import dynamic_axes
from onnxport._base.staging import private_folder, writing
from onnxport._formats import clients
from onnxport._formats.clients import ENCODER
from onnxport._formats.onnx_file import OnnxFile, input_specs
from onnxport._formats.opening import open_model
from onnxport._formats.ownership import refuse_overwrite
from onnxport._formats.task_folder import (
    TaskFolder,
    is_task_folder,
    read_folder,
    refuse_foreign,
    replacing_folder,
    require_complete,
)
from onnxport._formats.writer import data_path
from onnxport._inputs.data import UserSamples
from onnxport._optimize.original import fails_on_samples
from onnxport._optimize.pipeline import Pipeline
from onnxport._optimize.request import OptimizeReport, Request
from onnxport._optimize.sampling import with_texts
from onnxport._optimize.two_graphs import STATES, TwoGraphs
from onnxport._runtime.figures import Figures
from onnxport._runtime.ort import OrtError
from onnxport._verify.criteria import LoweredReport, causes, remedies


def adds_to(source: Path, request: Request) -> bool:
    """Whether the results have names of their own, as in a folder for Transformers.js."""
    return bool(request.precision) and is_task_folder(source) and read_folder(source).graph_folder != source


def optimize_folder(source: Path, target: Path, request: Request, report: OptimizeReport) -> None:
    folder = read_folder(source)
    require_complete(folder)
    suffix = clients.SUFFIXES[str(request.precision)] if adds_to(source, request) else ""
    is_in_place = bool(suffix) and target.resolve() == source.resolve()
    if not is_in_place:
        refuse_overwrite(target, [source, request.text_file])
    if request.inputs or request.outputs or request.embed_preprocessing:
        message = "clients of a task folder rely on its inputs and outputs, so those cannot be changed."
        raise UsageError("bad_option", message, advice="Name one ONNX file in the folder instead.")
    if request.labels or request.samples.truth or (request.photo_options and not request.samples.photos):
        message = "a task folder has its own labels and processor, and its accuracy cannot be measured."
        raise UsageError("bad_option", message, advice="Name one ONNX file in the folder instead.")
    if target.suffix == ".onnx":
        raise UsageError("bad_output_path", "a task folder gives a folder. Name one, like small/.", file=target)
    places = {m.name: m.with_stem(m.stem + suffix).relative_to(source).as_posix() for m in folder.models}
    replaced = [name for x in places.values() for name in (x, clients.weights_of(x), data_path(Path(x)).as_posix())]
    copied = [] if is_in_place else [name for name in folder.files if name not in replaced]
    refuse_foreign(target, [*copied, *places.values()])
    only = replaced if is_in_place else None
    with replacing_folder(target, folder.task, folder.framework, folder.source, only=only) as new, writing(target):
        for name in copied:
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, new / name)
        try:
            _Folder(folder, new, target, request, report).write()
        except OrtError as error:
            raise fails_on_samples(error) from None
        finally:
            report.warnings += [replace(x, file=x.file or part.model) for part in report.files for x in part.warnings]
        clients.arrange(new, places, source if is_in_place else None)
    report.output, report.precision = target, request.precision
    for part, model in zip(report.files, folder.models, strict=True):
        part.output = target / places[model.name]
    report.before, report.after = _total([p.before for p in report.files]), _total([p.after for p in report.files])


@dataclass
class _Folder:
    """The results go into the private folder `new`, which will become `target`."""

    folder: TaskFolder
    new: Path
    target: Path
    request: Request
    report: OptimizeReport
    _two: TwoGraphs | None = None

    def write(self) -> None:
        request, report = self.request, self.report
        for model in self.folder.models:
            self._optimize(model, request)
        worst = min(report.files, key=lambda part: part.similarity or 1)
        for name in {x.name for x in fields(LoweredReport)} - {x.name for x in fields(Report)} | {"samples", "input"}:
            setattr(report, name, getattr(worst, name))
        if self._two and request.precision:
            self._judge_together(self._two)

    def _judge_together(self, two: TwoGraphs) -> None:
        """An encoder has no answers of its own. If the pair falls short, the encoder takes its most accurate recipe."""
        request, criteria = self.request, self.request.criteria
        request.progress("Judging the encoder and the decoder together")
        if criteria.shortfalls(found := two.together(self.new)) and request.prefer != "accuracy":
            self._optimize(self.folder.graph_folder / ENCODER, replace(request, prefer="accuracy"))
            found = two.together(self.new)
        criteria.describe(found, self.report)
        criteria.describe_limits(found, self.report)
        if shortfalls := criteria.shortfalls(found):
            message = f"in {request.precision} each graph is close enough alone, but together {causes(shortfalls)}."
            advice = f"Use a higher precision. Or, if that loss is acceptable, {remedies(shortfalls)}."
            raise MismatchError("not_similar", message, advice=advice)

    def _optimize(self, model: Path, request: Request) -> None:
        part, path = OptimizeReport(model=str(model)), self.new / model.name
        self.report.files = list(
            ({earlier.model: earlier for earlier in self.report.files} | {part.model: part}).values()
        )
        with reporting(part), private_folder(path.parent, self.target) as scratch, writing(self.target):
            file = open_model(model)
            own = replace(
                self._fitted(request, file), progress=lambda stage: request.progress(f"{model.name}: {stage}")
            )
            Pipeline(file, own, part, scratch, stores_preparation=False).write(path)
        part.problems = [replace(problem, file=problem.file or part.model) for problem in part.problems]
        part.raise_for_status()

    def _fitted(self, request: Request, file: OnnxFile) -> Request:
        """The samples are what a user gives the task. A decoder needs more inputs than those, which are derived."""
        specs = input_specs(file.model)
        axes = dynamic_axes(specs)
        request = replace(request, dims={axis: size for axis, size in request.dims.items() if axis in axes})
        if file.path.name == ENCODER:  # the decoder has the answers
            request = replace(request, criteria=replace(request.criteria, min_agreement=None, max_perplexity=None))
        if any(spec.name == STATES for spec in specs) and (request.samples or request.text_file):
            self._two = TwoGraphs(file, request, self.folder.path)
            try:
                samples = UserSamples(self._two.decoder_samples())
            except OrtError as error:
                raise fails_on_samples(error) from None
            return replace(request, samples=samples, photo_options={}, text_file=None)
        return with_texts(request, file, self.folder.path)


def _total(parts: list[Figures | None]) -> Figures:
    known = [part for part in parts if part]
    size, nodes = sum(part.size_bytes for part in known), sum(part.nodes for part in known)
    return Figures(size_bytes=size, nodes=nodes, opset=max((part.opset or 0 for part in known), default=None))
