"""A model that keeps state between calls gets inputs and outputs for it, or export asks."""

import copy
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import onnxport
from onnxport._runtime.ort import Session
from tests.pytorch.helpers import OUT, exported, refused, shapes

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("traced_below_18")]


class Filter(nn.Module):
    def __init__(self, start=0.0):
        super().__init__()
        self.register_buffer("level", torch.full((1, 4), start))
        self.calls = 0

    def forward(self, x):
        self.level = 0.5 * self.level + 0.5 * x
        self.last_input, self.calls = x, self.calls + 1
        return self.level * 2


class InPlace(Filter):
    def forward(self, x):
        return self.level.add_(x.mean(0, keepdim=True)) + x


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.hidden = nn.LSTMCell(4, 3), None

    def forward(self, x):
        self.hidden = self.cell(x, self.hidden)
        return self.hidden[0]


class Difference(nn.Module):
    """The same input twice gives the same result twice."""

    previous = None

    def forward(self, x):
        result, self.previous = x - (x if self.previous is None else self.previous), x
        return result


class WarmingUp(Filter):
    def forward(self, x):
        self.calls += 1
        return x * (2 if self.calls > 1000 else 1)


def assert_streams(model, state):
    session, model = Session(OUT), copy.deepcopy(model).eval()
    for x in torch.randn(4, 3, 4):
        found = session.run({"x": x.numpy(), **state})
        np.testing.assert_allclose(found["output"], model(x).detach(), atol=1e-5)
        state = {name: found[f"{name}_out"] for name in state}


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize(
    ("kind", "states"),
    [
        (Filter, {"level": ("batch", 4)}),
        (InPlace, {"level": (1, 4)}),
        (Recurrent, {"hidden.0": ("batch", 3), "hidden.1": ("batch", 3)}),
    ],
)
def test_state_that_starts_as_zeros_is_carried(kind, states, opset):
    report = exported(model := kind(), "batch,4", opset=opset)
    assert shapes(report.inputs) == {"x": ("batch", 4), **states}
    assert "call 3 of a stream" in report.verification.inputs
    assert_streams(
        model, {name: np.zeros([3 if n == "batch" else n for n in shape], "f") for name, shape in states.items()}
    )


def test_the_users_data_need_not_hold_the_state():
    np.save("x.npy", np.ones((2, 4), "f"))
    exported(Filter(), data="x.npy", opset=13)
    assert onnxport.run(OUT, data="x.npy").arrays["output"].tolist() == [[1] * 4] * 2


@pytest.mark.parametrize(
    ("model", "name"), [(Filter(1.0), "level"), (Difference(), "previous"), (WarmingUp(), "calls")]
)
def test_other_state_is_a_question_even_without_verification(model, name):
    message = refused("usage", "keeps_state", model, "batch,4", opset=13, verify="off")
    assert f"through {name}" in message
    assert ("--state carry" in message) == (name == "level")
    assert list(shapes(exported(model, "batch,4", opset=13, state="reset").inputs)) == ["x"]


def test_state_with_other_first_values_is_carried_on_request():
    exported(Filter(1.0), "batch,4", opset=13, state="carry")
    assert_streams(Filter(1.0), {"level": np.ones((3, 4), "f")})


def test_a_scripted_model_is_asked_about():
    torch.jit.script(InPlace()).save("model.pt")
    assert "level" in refused("usage", "keeps_state", "model.pt", "batch,4")


class Delay(Filter):
    """Its line shows in the result only after 500 calls."""

    def __init__(self):
        super().__init__()
        self.register_buffer("line", torch.zeros(500, 4))

    def forward(self, x):
        result, self.line = super().forward(x) + self.line[0], torch.cat([self.line[1:], x.mean(0, keepdim=True)])
        return result


class KeyFrames(Filter):
    def forward(self, x):
        self.calls += 1
        return super().forward(x) * (2 if self.calls % 100 == 0 else 1)


class FirstFrame(nn.Module):
    reference = None

    def forward(self, x):
        self.reference = x if self.reference is None else self.reference
        return x + self.reference


class InAHelper(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory = SimpleNamespace(line=deque([torch.zeros(4)] * 50, 50))

    def forward(self, x):
        self.memory.line.append(x[0])
        return x + self.memory.line[0]


class Window(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, x):
        self.seen.append(x)
        return x * 1 if len(self.seen) < 30 else torch.stack(self.seen[-30:]).mean(0)


class Trimmed(Window):
    def forward(self, x):
        self.seen.append(x)
        self.seen = self.seen[-200:]
        return x * 1 if len(self.seen) < 200 else torch.stack(self.seen).mean(0)


class Flushed(Window):
    def forward(self, x):
        self.seen.append(x)
        if len(self.seen) == 100:
            x, self.seen = torch.stack(self.seen).sum(0), []
        return x * 1


def test_a_state_whose_size_is_computed_from_an_axis_needs_that_axis_fixed():
    class Halving(nn.Module):
        level = 0

        def forward(self, x):
            self.level = self.level + x[:, ::2]
            return self.level

    assert "the state level" in refused("mismatch", "dynamic_axis_fails", Halving(), "1,steps", opset=13)
    assert list(shapes(exported(Halving(), "1,8", opset=13).inputs)) == ["x", "level"]


def test_a_long_delay_line_is_carried_beside_other_state():
    assert list(shapes(exported(Delay(), "batch,4", opset=13).inputs)) == ["x", "level", "line"]


@pytest.mark.parametrize("kind", [KeyFrames, FirstFrame, InAHelper, Window, Trimmed, Flushed])
def test_state_that_a_few_calls_do_not_show_is_a_question(kind):
    refused("usage", "keeps_state", kind(), "batch,4", opset=13)


def test_what_is_only_written_is_no_state():
    class Logging(Filter):
        def __init__(self):
            super().__init__()
            self.log = []

        def forward(self, x):
            self.calls, self.level, self.seen = self.calls + 1, x * 2, [x]
            self.log.append(x)
            self.log = self.log[-10:]
            return self.level + 1

    assert list(shapes(exported(Logging(), "batch,4", opset=13).inputs)) == ["x"]
