"""The sizes at which a model is traced and tried, and what is said when it cannot have others."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

from onnxport._runtime.ort import OrtError, Session
from tests.pytorch.helpers import OUT, Lambda, assert_agrees, exported, refused

pytestmark = pytest.mark.slow


def ramp(height, width):
    return torch.arange(height)[:, None] * 0.01 + torch.arange(width) * 0.02


def with_a_short_cut(side, table):
    return Lambda(lambda x: x + (table if tuple(x.shape[2:]) == (side, side) else ramp(*x.shape[2:])))


def test_another_size_is_traced_if_the_example_has_a_short_cut():
    exported(model := with_a_short_cut(64, ramp(64, 64)), "1,3,height,width")
    assert_agrees(model, (1, 3, 64, 64), (1, 3, 20, 90))


@pytest.mark.parametrize("side", [64, 37])
def test_a_short_cut_that_gives_another_result_is_found(side):
    text = refused("mismatch", "dynamic_axis_fails", with_a_short_cut(side, ramp(side, side) + 1), "1,3,height,width")
    assert re.search(r"test_examples.py:\d+", text)


def test_a_model_that_refuses_the_usual_example_gets_another():
    model = Lambda(lambda x: functional.pixel_unshuffle(x, 7))
    assert min(exported(model, "1,3,height,width").verification.sizes["height"]) % 7 == 0
    assert_agrees(model, (1, 3, 14, 35))


def test_plain_numbers_follow_the_size():
    def stretched(x):
        table = functional.interpolate(
            ramp(8, 1)[None, None], scale_factor=(float(len(x) + 0.25) / 8, 1.0), mode="bilinear"
        )
        return (x + table[0, 0])[: int(len(x) * 0.7)] / len(x)

    assert exported(Lambda(stretched), "rows,1", dims={"rows": 12}).method == "dynamo"
    assert_agrees(Lambda(stretched), (5, 1), (90, 1))


@pytest.mark.parametrize("count", [lambda n: int(n / 128), lambda n: float(np.ceil(float(n) / 480_000))])
def test_a_rounded_size_is_right_far_from_the_example(count):
    exported(model := Lambda(lambda x: x + count(x.shape[1])), "1,steps", opset=13)
    assert_agrees(model, (1, 127), (1, 128), (1, 480_001))


@pytest.mark.parametrize("rows", [lambda x: [x[index] for index in range(x.shape[0])], lambda x: x.unbind(0)])
def test_a_frozen_axis_is_traced_to_its_line(rows):
    looped = Lambda(lambda x: sum(rows(x)))
    text = refused("mismatch", "dynamic_axis_fails", looped, "rows,3", verify="off")
    assert f"test_examples.py:{rows.__code__.co_firstlineno} makes a plain number" in text


def test_a_program_keeps_its_ranges_and_formulas():
    class Pair(torch.nn.Module):
        def forward(self, x, y):
            return x.tanh() + y[::2]

    rows = torch.export.Dim("rows", min=4, max=64)
    program = torch.export.export(
        Pair(), (torch.randn(6, 3), torch.randn(12, 3)), dynamic_shapes=({0: rows}, {0: 2 * rows})
    )
    torch.export.save(program, "net.pt2")
    report = exported("net.pt2")
    assert [spec.shape for spec in report.inputs] == [("batch", 3), ("2*batch", 3)]
    assert len(sizes := report.verification.sizes["batch"]) > 1
    assert set(sizes) <= set(range(4, 65))
    for count in 3, 65:
        with pytest.raises(OrtError, match="size_limit"):
            Session(OUT).run({"x": np.ones((count, 3), np.float32), "y": np.ones((2 * count, 3), np.float32)})


def test_a_check_of_values_does_not_stop_dynamo():
    def checked(x):
        if not torch.isfinite(x).all():
            raise ValueError("not finite")
        return x.view(-1).mul_(2).view_as(x) + x

    assert exported(Lambda(lambda x: checked(x + 1)), "batch,3", verify="off").method == "dynamo"
    assert_agrees(Lambda(lambda x: checked(x + 1)), (5, 3))


@pytest.mark.parametrize(
    ("body", "status", "code", "said"),
    [
        ("op.Sqrtt(x)", "invalid", "converter_failed", "fails at line 4"),
        ("None", "invalid", "converter_failed", "returned None"),
        ("op.Not(x)", "invalid", "converter_failed", "invalid Not"),
        ("op.Add(x, y)", "mismatch", "mismatch", r"aten::hypot at \w+.py:\d+, which mine.py converts"),
    ],
)
def test_a_mistake_in_a_converter_is_traced_to_its_file(body, status, code, said):
    start = "import torch\nfrom onnxscript import opset18 as op\ndef hypot(x, y):\n"
    Path("mine.py").write_text(f"{start}    return {body}\ntranslations = {{torch.ops.aten.hypot.default: hypot}}")
    model = Lambda(lambda x: torch.hypot(x.relu(), x + 1).tanh())
    assert re.search(said, refused(status, code, model, "batch,4", converters="mine.py"))
