"""Where the marks of the charts go. Positions across are percentages, so that a chart fills any width."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnxport._base.durations import show_ms
from onnxport._base.problems import show_size
from onnxport._verify.criteria import show_agreement
from onnxport._verify.similarity import show_similarity

Item = Mapping[str, Any]
HEIGHT = 160
_MOST_BARS, _MOST_ROWS, _MOST_TICKS = 250, 300, 5
_LEAST_POWER, _MOST_POWER = -8, 4


def show_error(error: float | None) -> str:
    """JSON has no infinity."""
    return "\N{INFINITY}" if error is None else f"{error:.1e}" if error else "0"


class Bar(NamedTuple):
    left: float
    height: float
    layer: Item
    is_after_divergence: bool


@dataclass
class ErrorChart:
    bars: list[Bar]
    width: float
    layers_in_a_bar: int
    ticks: list[tuple[float, str]]
    tolerance: float | None
    """Its height."""
    divergence: Bar | None
    rows: list[tuple[int, Item]]
    """The layers for the table, each with its number: those around the divergence, or else the largest error."""


def _error(layer: Item) -> float:
    return math.inf if layer["error"] is None else float(layer["error"])


def error_chart(layers: Sequence[Item], tolerance: float | None) -> ErrorChart:
    """The scale is logarithmic. Where layers must share a bar, it shows the worst of them."""
    finite = [error for error in (*map(_error, layers), tolerance or 0) if 0 < error < math.inf]
    top = min(_MOST_POWER, math.ceil(math.log10(max([1e-4, *finite])) + 0.2))

    def height(error: float) -> float:
        share = (math.log10(error) - _LEAST_POWER) / (top - _LEAST_POWER) if error else 0
        return round(max(1, HEIGHT * min(share, 1)), 1)

    step = math.ceil(len(layers) / _MOST_BARS)
    first = next((index for index, layer in enumerate(layers) if layer["diverges"]), None)
    width, bars = 100 / math.ceil(len(layers) / step), list[Bar]()
    for start in range(0, len(layers), step):
        worst = max(layers[start : start + step], key=_error)
        is_after = first is not None and start + step > first
        bars.append(Bar(round(len(bars) * width, 3), height(_error(worst)), worst, is_after))
    powers = range(_LEAST_POWER, top + 1, math.ceil((top - _LEAST_POWER) / _MOST_TICKS))
    centre = max(range(len(layers)), key=lambda index: _error(layers[index])) if first is None else first
    start = max(0, min(centre - _MOST_ROWS // 2, len(layers) - _MOST_ROWS))
    return ErrorChart(
        bars=bars,
        width=round(width, 3),
        layers_in_a_bar=step,
        ticks=[(height(10.0**power), f"1e{power}" if power else "1") for power in powers],
        tolerance=height(tolerance) if tolerance else None,
        divergence=None if first is None else bars[first // step]._replace(layer=layers[first]),
        rows=list(enumerate(layers[start : start + _MOST_ROWS], start + 1)),
    )


class Recipe(NamedTuple):
    name: str
    outcome: str
    bars: list[tuple[float, str]]
    """For the size, the time and the agreement: the length as a share, and the figure."""


def recipe_chart(report: Item) -> tuple[list[str], list[Recipe]]:
    """The headings and the rows. The cosine stands in for the agreement where there were no decisive answers."""
    attempts = report["attempts"] or [{**report, **(report["after"] or {}), "recipe": report["recipe"] or "result"}]
    key = "agreement" if any(attempt["agreement"] is not None for attempt in attempts) else "similarity"
    rows = [{**report["before"], "recipe": "original", key: 1}, *attempts]
    shows = {
        "size_bytes": show_size,
        "latency_ms": show_ms,
        key: show_agreement if key == "agreement" else show_similarity,
    }
    most = {name: max(row.get(name) or 0 for row in rows) or 1 for name in shows}

    def outcome(row: Item) -> str:
        is_chosen = report["status"] == "ok" and row["recipe"] == (report["recipe"] or "result")
        return "" if row is rows[0] else "chosen" if is_chosen else "passed" if row.get("passed") else "failed"

    def bar(row: Item, name: str) -> tuple[float, str]:
        return (
            (0, "not measured") if row.get(name) is None else (max(0, row[name] / most[name]), shows[name](row[name]))
        )

    headings = ["Size", "Time", "Answers kept" if key == "agreement" else "Similarity"]
    return headings, [Recipe(row["recipe"], outcome(row), [bar(row, name) for name in shows]) for row in rows]
