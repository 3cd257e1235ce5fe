"""Below opset 18 nothing may rest on verification, so it is off here."""

import sys

import pytest
import torch
from torch.nn import functional

from onnxport_pytorch.tracing import attempts
from tests.pytorch.helpers import Lambda, assert_agrees, exported, refused

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")]
ROWS = torch.tensor([0, 0, 1, 1])


def capped_through_a_view(x):
    scores = x * 2
    pairs = scores.view(-1, 3, 2)
    pairs.masked_fill_(pairs > 1, 1.0)
    return scores


def read_through_an_older_view(x):
    y = x * 2
    first = y[0]
    y.add_(1)
    return first


def written_twice(x):
    y = x * 2
    y[2].mul_(2).add_(1)
    return y


def written_under_a_mask(x):
    y = x * 2
    y[:, 0][y[:, 1] > 0] = 9
    return y


def assigned_to_slices(x):
    y = x * 2
    y[:, 0] += 1
    y[0][1] = 5
    y[:, 2:4].clamp_(0, 1)
    left, right = y.chunk(2, 1)
    return left.mul_(3) + right


def constants_in_freed_memory(x):
    """Some of the constants get the address of a tensor that was changed in place and then freed."""
    total = sum(part.tanh_().mean() for part in [x * scale for scale in range(100)])
    return x + total * torch.stack([torch.tensor([0.5] * 6) for _ in range(100)]).mean(0)


def from_the_end(x):
    return x[torch.arange(4) - 2, (x[:, 0] > 0).long() * 2 - 3]


def traced(function):
    torch.jit.trace(Lambda(function), torch.randn(4, 6)).save("traced.pt")
    return "traced.pt"


@pytest.mark.parametrize("opset", [9, 11, 13, 17])
def test_dynamo_goes_first(opset):
    def mixed(x):
        rows = functional.layer_norm(capped_through_a_view(x), [6]).softmax(0).tril()
        return functional.hardswish(rows - functional.max_pool2d(x[None], 3, 1, 1)[0]).chunk(4, 1)[-1].clamp(max=0.1)

    assert exported(Lambda(mixed), "batch,6", opset=opset, verify="off").method == "dynamo"
    assert_agrees(Lambda(mixed), (1, 6), (7, 6))


def test_axes_of_outputs_that_never_change_are_numbers():
    def best(x):
        return x.gather(1, x.sum(-1).topk(3, dim=1).indices.unsqueeze(-1).repeat(1, 1, x.shape[-1]))

    assert exported(Lambda(best), "batch,6,4", opset=16, verify="off").outputs[0].shape == ("batch", 3, 4)


@pytest.mark.parametrize(
    "function", [capped_through_a_view, read_through_an_older_view, written_twice, written_under_a_mask]
)
def test_torchscript_refuses_a_write_that_it_would_lose(function):
    refused("unsupported", "write_through_view", traced(function), "4,6", opset=17, verify="off")


@pytest.mark.parametrize(
    "body",
    [
        "parts = [y, x * 3]\n    for part in parts:\n        part.relu_()\n    return torch.cat(parts)",
        "z = y.float().contiguous()\n    z.relu_()\n    return y + z",
        "z = torch.nn.functional.dropout(y, 0.1, False)\n    return torch.nn.functional.relu(z, True) + y",
        "torch.sigmoid(y[:, 0], out=y[:, 1])\n    return y",
    ],
)
def test_a_script_is_refused_if_it_writes_under_another_name(body):
    model = torch.jit.script(type("Net", (torch.nn.Module,), {})())
    model.define(f"def forward(self, x):\n    y = x * 2\n    {body}\n")
    refused("unsupported", "write_through_view", model, "4,6", verify="off")


@pytest.mark.usefixtures("in_a_child")
def test_an_assignment_is_translated_in_a_process_that_has_exported_nothing_yet():
    exported(traced(assigned_to_slices), "4,6", python=sys.executable, verify="off")
    assert_agrees(Lambda(assigned_to_slices), (4, 6))


def test_the_lost_write_is_named_by_its_line(monkeypatch):
    monkeypatch.setattr(attempts.Attempts, "_routes", lambda _: [attempts.TRACE])
    text = refused("unsupported", "write_through_view", Lambda(capped_through_a_view), "4,6", verify="off")
    assert f"test_old_opsets.py:{capped_through_a_view.__code__.co_firstlineno + 3} " in text


def test_a_new_tensor_is_not_taken_for_one_that_was_freed(monkeypatch):
    monkeypatch.setattr(attempts.Attempts, "_routes", lambda _: [attempts.TRACE])
    assert exported(Lambda(constants_in_freed_memory), "4,6", verify="off").method == "TorchScript"
    assert_agrees(Lambda(constants_in_freed_memory), (4, 6))


@pytest.mark.parametrize(
    "function",
    [
        assigned_to_slices,
        from_the_end,
        lambda x: x.index_add(0, ROWS, x) + x.index_put((ROWS,), x, accumulate=True),
        lambda x: functional.max_pool2d(x[None], 3, 1, 1) + functional.avg_pool1d(x, 3, 1, 1),
    ],
)
def test_torchscript_is_right_where_it_is_not_refused(function):
    assert exported(traced(function), "4,6", opset=17, verify="off").method == "TorchScript"
    assert_agrees(Lambda(function), (4, 6), (4, 6))


@pytest.mark.parametrize(
    ("function", "opset", "least"),
    [
        (lambda x: x.scatter_add(0, (x > 0).long(), x), 15, 16),
        (lambda x: functional.interpolate(x[None, None], scale_factor=2, mode="bilinear"), 10, 11),
    ],
)
def test_what_neither_exporter_gets_right_names_the_opset_that_it_needs(function, opset, least):
    text = refused("unsupported", "unsupported_operator", Lambda(function), "4,6", opset=opset, verify="off")
    assert text == f"needs --opset {least}"
    exported(Lambda(function), "4,6", opset=least, verify="off")
    assert_agrees(Lambda(function), (4, 6))
