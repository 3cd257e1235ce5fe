"""Pairing one framework's graphs with its weights: by whether they fit, then by nearness, and then by name."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from onnxport._scan.examining import Examination

Examiner = Callable[[str, str | None], Examination]
_SNAPSHOT = re.compile(r"(?:_iter_([0-9]{1,12})|-([0-9]{4})(?=\.params))")
_COMMON_WORDS = {
    "deploy",
    "final",
    "init",
    "model",
    "models",
    "net",
    "predict",
    "snapshot",
    "symbol",
    "test",
    "train",
    "val",
    "weights",
}
_MOST_TRIED = 12


@dataclass(frozen=True)
class Pair:
    source: str
    weights: str | None
    examination: Examination
    instead_of: str | None = None
    """The file that is likelier than this graph, or later than this snapshot."""
    rivals: Sequence[str] = ()
    """The other graphs that suit the weights just as well."""


def words_of(path: str) -> list[str]:
    """Those of a file's name that tell it from other models' files."""
    stem = _SNAPSHOT.sub("", os.path.basename(path)).removesuffix(".h5").removesuffix(".gz")
    return [word for word in re.split(r"[\W_]+", Path(stem).stem) if word and word.lower() not in _COMMON_WORDS]


def pairs_of(graphs: Sequence[str], weights: Sequence[str], examine: Examiner) -> list[Pair]:
    """Every file is in some pair. Weights that have no graph are a source of their own."""
    series, beside = _snapshots(weights), _by_folder(graphs)
    found = {file: _best(file, beside[os.path.dirname(file)], examine) for file in series}
    supplied = {pair.source for pairs in found.values() for pair in pairs}
    for file in (file for file in series if not found[file]):
        near = (x for x in graphs if 0 < _distance(x, file) <= (1 if x in supplied else 2 + (_likeness(x, file) == 1)))
        found[file] = _best(file, near, examine)
    paired = {pair.source for pairs in found.values() for pair in pairs}
    lone_graphs, lone_weights = _by_folder(set(graphs) - paired), _by_folder(x for x in series if not found[x])
    for folder, files in lone_weights.items():
        if len(files) == len(lone_graphs[folder]) == 1:  # one of them may be damaged
            graph = lone_graphs[folder].pop()
            found[files[0]] = [Pair(graph, files[0], examine(graph, files[0]))]
    pairs = []
    for file, own in found.items():
        pairs += (own := own or [Pair(file, None, examine(file, None))])
        first = own[0]
        for earlier in series[file]:
            source = first.source if first.weights else earlier
            pairs.append(Pair(source, first.weights and earlier, first.examination, file))
    used = _by_folder(file for file in series if found[file])
    for folder, files_left in lone_graphs.items():
        for graph in sorted(files_left):
            tried = sorted(used[folder], key=lambda file: -_likeness(graph, file))[:_MOST_TRIED]
            fitting = next((file for file in tried if examine(graph, file).fits), None)
            pairs.append(Pair(graph, fitting, examine(graph, fitting), fitting and found[fitting][0].source))
    return pairs


def _by_folder(files: Iterable[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for file in files:
        found[os.path.dirname(file)].append(file)
    return found


def _snapshots(weights: Sequence[str]) -> dict[str, list[str]]:
    """The last of each series that training saved, with the earlier ones."""
    series = defaultdict(list)
    for file in weights:
        step = _SNAPSHOT.search(name := os.path.basename(file))
        series[os.path.dirname(file), _SNAPSHOT.sub("*", name)].append((int(step[1] or step[2]) if step else 0, file))
    ordered = ([file for _, file in sorted(steps, reverse=True)] for steps in series.values())
    return {files[0]: files[1:] for files in ordered}


def _distance(graph: str, weights: str) -> int:
    """0 in one folder, 1 if the weights lie below the graph, 2 if they lie above it or in the next folder, else 3."""
    home, other = Path(graph).parent, Path(weights).parent
    if other.is_relative_to(home):
        return int(other != home)
    return 2 if home.parent in (other, other.parent) else 3


def _likeness(graph: str, weights: str) -> float:
    ours, theirs = (
        {word.lower() for word in words_of(file) or words_of(f"{Path(file).parent.name}.folder")}
        for file in (graph, weights)
    )
    return len(ours & theirs) / (len(ours | theirs) or 1)


def _best(weights: str, graphs: Iterable[str], examine: Examiner) -> list[Pair]:
    """The graph that suits the weights best, or several that suit them equally."""

    def nearness(graph: str) -> tuple[int, float, bool]:
        return _distance(graph, weights), -_likeness(graph, weights), "deploy" not in os.path.basename(graph).lower()

    def fitting() -> Iterator[tuple[tuple[object, ...], str]]:
        sound = None
        for graph in sorted(graphs, key=nearness)[:_MOST_TRIED]:
            if sound and nearness(graph)[:2] > sound:
                return
            if (found := examine(graph, weights)).fits:
                sound = sound or (None if found.is_doubtful else nearness(graph)[:2])
                yield (found.is_doubtful, *nearness(graph)[:2], found.is_partial, nearness(graph)[2]), graph

    ranked = list(fitting())
    best = [graph for rank, graph in ranked if rank == min(rank for rank, _ in ranked)]
    return [Pair(graph, weights, examine(graph, weights), rivals=[x for x in best if x != graph]) for graph in best]
