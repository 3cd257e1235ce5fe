"""The figures that timing gives. No test depends on how long anything takes."""

import pytest

from onnxport._runtime.execution import NodeRun
from onnxport._runtime.profile import layer_times
from onnxport._runtime.timing import Timing, turns


def test_figures():
    row = Timing(name="any")
    row.summarise([ms / 1000 for ms in range(1, 12)], batch=3)
    assert (row.runs, row.min_ms, row.median_ms, row.p90_ms) == pytest.approx((11, 1, 6, 10))
    assert (row.spread, row.throughput) == pytest.approx((5 / 6, 500))


@pytest.mark.parametrize(("repeats", "contenders", "expected"), [(10, 1, [10]), (10, 2, [3, 3, 4]), (2, 3, [1, 1])])
def test_turns(repeats, contenders, expected):
    assert turns(repeats, contenders) == expected


def test_a_loop_is_not_charged_for_its_body():
    nodes = [("add", "Add", 10, 30), ("add", "Add", 50, 30), ("loop", "Loop", 0, 100), ("last", "Neg", 100, 100)]
    times = layer_times([NodeRun(name, op, "cpu", start, length) for name, op, start, length in nodes])
    assert times == {"last": (0.1, ["Neg"]), "add": (0.06, ["Add"]), "loop": (0.04, ["Loop"])}
