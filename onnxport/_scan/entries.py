"""From the files of a tree to its models, each with what it still needs."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from onnxport._base import registry
from onnxport._base.problems import OnnxportError, Problem, Progress, counted, listing
from onnxport._base.specs import spell_input
from onnxport._exporting.contract import Exporter
from onnxport._exporting.driver import GraphExporter
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import read_onnx
from onnxport._formats.recording import read_recording
from onnxport._formats.sniff import head
from onnxport._inputs.matching import feed_from
from onnxport._process.envs import store
from onnxport._scan.examining import Examination, examine
from onnxport._scan.files import ONNX, File, Tree
from onnxport._scan.pairing import Pair, pairs_of, words_of

_MODEL_CLASS = re.compile(
    rb"^class[ \t]+([A-Za-z]\w*)[ \t]*\([^)]*(?:Module|Model|Net|Chain|Link|Sequential)", re.MULTILINE
)
_FUNCTION = re.compile(rb"^def[ \t]+([A-Za-z]\w*)[^\n]*\n((?:[ \t)][^\n]*\n|\r?\n)*+)", re.MULTILINE)
_BUILDS = re.compile(rb"Sequential\(|create_model\(|\bmodels\.\w+\(")
_MOST_CHECKPOINTS = 8
"""In one folder. More are snapshots or saved tensors, and share one entry."""


@dataclass(kw_only=True)
class FoundModel:
    name: str = ""
    framework: str
    source: str | None
    """The model's file. For code, the class follows it."""
    weights: str | None = None
    inputs: list[str] = field(default_factory=list)
    """As `--input` spells them, where the source does not store them."""
    expect: str | None = None
    labels: str | None = None
    """A file beside it that may name its classes."""
    state: Literal["ready", "blocked", "incomplete", "alternative", "listed"] = "ready"
    """A `blocked` model is expected to fail. The next two are comments in the manifest, and the last was in it."""
    needs: list[Problem] = field(default_factory=list)
    """The code of each is shape, weights, graph, converter, environment, choice, source or repair."""
    _file: str
    """That of the source, or else the weights."""


def models_in(
    tree: Tree, exporters: Mapping[str, Exporter], warnings: list[Problem], progress: Progress
) -> list[FoundModel]:
    files: dict[str, list[File]] = defaultdict(list)
    for file in tree.files:
        files[file.framework].append(file)
    models: list[FoundModel] = []
    for framework, own in files.items():
        if isinstance(exporter := exporters.get(framework), GraphExporter):
            models += _graph_models(framework, exporter, own, tree, progress)
        elif exporter:
            models += [*_whole_models(framework, own, files.get(ONNX, ())), *_code_models(framework, own)]
    models += _onnx_models(files.get(ONNX, ()), tree, warnings)
    environments = {framework: _environment(framework) for framework in files}
    for model in models:
        labels = tree.labels.get(os.path.dirname(model._file), ())
        model.labels = labels[0] if len(labels) == 1 and model.framework != ONNX else None
        model.needs += environments[model.framework] if model.state != "alternative" and not model.expect else ()
    return sorted(models, key=lambda model: (model.state in ("incomplete", "alternative"), model._file))


def _graph_models(
    framework: str, exporter: GraphExporter, files: Sequence[File], tree: Tree, progress: Progress
) -> Iterator[FoundModel]:
    @functools.cache
    def examined(source: str, weights: str | None) -> Examination:
        progress(f"Examining {source}")
        return examine(exporter, source, weights)

    graphs, weights, whole = ([x.path for x in files if x.kind == kind] for kind in ("graph", "weights", "model"))
    pairs = [*pairs_of(graphs, weights, examined), *(Pair(path, None, examined(path, None)) for path in whole)]
    crowding = Counter(os.path.dirname(pair.source) for pair in pairs if not pair.instead_of)
    for pair in pairs:
        found, folder = pair.examination, os.path.dirname(pair.source)
        model = FoundModel(framework=framework, source=pair.source, weights=pair.weights, _file=pair.source)
        model.inputs = [spell_input(spec) for spec in found.fitting.specs] if found.fitting else []
        model.needs = list(found.needs())
        model.state = "ready" if found.ok else "blocked"
        if pair.instead_of:
            message = f"{os.path.basename(pair.instead_of)} is used in its place. Enable it if you want this one."
            model.state, model.needs = "alternative", [Problem("choice", message)]
        elif pair.rivals:
            message = f"{listing(map(os.path.basename, pair.rivals))} fits these weights too. Keep the right entry."
            model.needs.append(Problem("choice", message))
        elif pair.source in weights and found.ok:
            model.needs.append(Problem("graph", "none was found, so the one that was saved with the weights is used."))
        if model.state == "ready" and crowding[folder] == 1:
            _add_recording(model, found, tree.recordings.get(folder, ()))
        yield model


def _add_recording(model: FoundModel, found: Examination, recordings: Sequence[str]) -> None:
    """The one recording beside the model that has its inputs and some of its outputs. It settles an open shape too."""
    is_open, fitting = found.is_shape_open, []
    for path in recordings:
        with suppress(OnnxportError):
            run = read_recording(path).runs[0]
            if run.inputs.keys() == {spec.name for spec in found.inputs} and run.outputs.keys() & set(found.outputs):
                feed_from(run.inputs, () if is_open else found.inputs, path)
                fitting.append(path)
    if len(fitting) == 1:
        model.expect = fitting[0]
        if is_open:
            model.inputs, model.needs = [], [need for need in model.needs if need.code != "shape"]


def _whole_models(framework: str, files: Sequence[File], onnx_files: Sequence[File]) -> Iterator[FoundModel]:
    """A folder that has ONNX files in place of its weights was exported already, and those files are listed."""
    with_weights = {file.folder for file in files if file.kind == "checkpoint"}
    exported = {folder for file in onnx_files for folder in (file.folder, os.path.dirname(file.folder))}
    for file in files:
        source = file.folder if file.kind == "folder" else file.path
        model = FoundModel(framework=framework, source=source, _file=source)
        if file.kind == "model" or (file.kind == "folder" and file.folder in with_weights):
            yield model
        elif file.kind == "folder" and file.folder not in exported:
            model.state, model.needs = "blocked", [Problem("weights", "its folder has none that can be read.")]
            yield model


def _code_models(framework: str, files: Sequence[File]) -> Iterator[FoundModel]:
    """Code is never loaded here, so the user completes these. A checkpoint goes with the one script beside it."""
    folders = {file.folder for file in files if file.kind == "folder"}
    scripts, checkpoints = defaultdict(list), defaultdict(list)
    for file in files:
        if file.kind == "code" and not file.path.endswith(".py"):
            yield _incomplete(framework, file.path, None, file.path)
        elif file.kind == "code" and file.folder not in folders and (names := _builders(file.path)):
            scripts[file.folder].append((file.path, names))
        elif file.kind == "checkpoint" and file.folder not in folders:
            checkpoints[file.folder].append(file.path)
    for folder in dict.fromkeys([*scripts, *checkpoints]):
        saved, are_paired = checkpoints[folder], len(scripts[folder]) == 1 and checkpoints[folder]
        for path, names in scripts[folder] if not are_paired else ():
            yield _incomplete(framework, path, None, path, names)
        for weights in saved if len(saved) <= _MOST_CHECKPOINTS else saved[-1:]:
            script, names = scripts[folder][0] if are_paired else (None, [])
            model = _incomplete(framework, script, weights, script or weights, names)
            if len(saved) > _MOST_CHECKPOINTS:
                model.needs.append(
                    Problem("choice", f"its folder has {counted(len(saved), 'checkpoint')}. Choose one.")
                )
            yield model


def _builders(script: str) -> list[str]:
    """The classes, and then the functions, that seem to build a model. Unlike `ast`, patterns read Python 2."""
    text = head(script, 1 << 20).removeprefix(b"\xef\xbb\xbf") + b"\n"
    functions = [name for name, body in _FUNCTION.findall(text) if b"return" in body and _BUILDS.search(body)]
    return [name.decode() for name in (*reversed(_MODEL_CLASS.findall(text)), *functions)]


def _incomplete(
    framework: str, script: str | None, weights: str | None, file: str, names: Sequence[str] = ()
) -> FoundModel:
    source = f"{script}:{names[0]}" if names else script
    model = FoundModel(framework=framework, source=source, weights=weights, state="incomplete", _file=file)
    if script is None:
        model.needs.append(Problem("source", "name the code that builds the model, like net.py:Net."))
    if names[1:]:
        model.needs.append(Problem("choice", f"the model may also be {listing(names[1:])}."))
    if names and weights is None:
        model.needs.append(Problem("weights", "name its checkpoint, unless the code loads it."))
    model.needs.append(Problem("shape", "describe each input, or name real ones with the key data."))
    return model


def _onnx_models(files: Sequence[File], tree: Tree, warnings: list[Problem]) -> Iterator[FoundModel]:
    """Those that onnxport made from other files of the tree are results, and not sources."""
    names, results = {os.path.basename(file.path) for file in tree.files if file.framework != ONNX}, []
    for file in files:
        if (sources := read_metadata(read_onnx(file.path).model).sources) and names.issuperset(sources):
            results.append(file.path)
        else:
            yield FoundModel(framework=ONNX, source=file.path, _file=file.path)
    if results:
        message = f"these seem to be exported from models of this folder, and got no entry: {listing(results, 4)}."
        warnings.append(Problem("results_left_out", f"{message} To guard one, make it a source.", count=len(results)))


def _environment(framework: str) -> Sequence[Problem]:
    if framework not in registry.names("environments") or store.find(framework):
        return ()
    remedy = f"run: {store.command_for(framework)}" if store.can_install(framework) else "set the key python."
    return [Problem("environment", f"to verify and record it, {remedy}")]


def give_names(models: Sequence[FoundModel], root: str, taken: Sequence[str]) -> None:
    """The first that tells each from the others: a folder of its own, its files' words, or both."""

    crowding = Counter(os.path.dirname(model._file) for model in models if model.state != "alternative")

    def choices(model: FoundModel) -> list[str]:
        folders = Path(os.path.basename(os.path.abspath(root)), os.path.relpath(model._file, root)).parts[:-1]
        own = "-".join(words_of(model.weights or model._file) or words_of(model._file))
        own = Path(model.weights or model._file).stem if own.isdigit() else own
        stems = [Path(path).stem for path in filter(None, (model._file, model.weights))]
        paths = ["-".join([*folders[-depth:], own]).strip("-") for depth in range(1, len(folders) + 1)]
        is_alone = crowding[os.path.dirname(model._file)] <= 1 and folders[1:] and words_of(f"{folders[-1]}.folder")
        nested = ["-".join(folders[-depth:]) for depth in (1, 2)] if is_alone else []
        words = [*nested, own, *paths, *("-".join([*folders[1:], *dict.fromkeys(stems[start:])]) for start in (-1, 0))]
        return list(dict.fromkeys(re.sub(r"[^\w.+-]+", "_", word).lstrip("._-")[:50] for word in words if word))

    options = {id(model): choices(model) for model in models}
    used = {name.casefold() for name in taken}
    counts = Counter(name.casefold() for x in models if x.state != "alternative" for name in options[id(x)])
    for model in models:
        own, most = options[id(model)], int(model.state != "alternative")
        numbered = (f"{own[0][:44]}-{number}" for number in itertools.count(2))
        free = (name for name in own if name and counts[name.casefold()] <= most)
        model.name = next(
            name for name in itertools.chain(free, own[:1], numbered) if name and name.casefold() not in used
        )
        used.add(model.name.casefold())
