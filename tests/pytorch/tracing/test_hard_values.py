"""Values and sizes on which one of PyTorch's exporters is wrong, or on which a right file used to be refused."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import onnxport
from tests.pytorch.helpers import OUT, Lambda, exported, refused
from tests.support.running import assert_computes, codes

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("traced_below_18")]

BOTH = pytest.mark.parametrize(("opset", "method"), [(17, "TorchScript"), (18, "dynamo")])


class Two(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, a, b):
        return self.function(a, b)


def assert_gives(model, a, b):
    with torch.no_grad():
        outputs = {"output": model.eval()(a, b).numpy()}
    assert_computes(OUT, [{"inputs": {"a": a.numpy(), "b": b.numpy()}, "outputs": outputs}])


def pairs(first, second):
    return torch.cartesian_prod(torch.tensor(first), torch.tensor(second)).T.contiguous()


@BOTH
def test_atan2_is_right_on_the_axes(opset, method):
    model = Two(torch.atan2)
    assert exported(model, ["a=n", "b=n"], opset=opset, verify="off").method == method
    assert_gives(model, *pairs([0.0, -0.0, 1.0, -2.0], [0.0, -0.0, 3.0, -1.0]))


def divisions(a, b):
    floored = torch.div(a, b, rounding_mode="floor")
    return torch.stack([a // b, floored, a % b, a // 3, a % -3, torch.div(a, b, rounding_mode="trunc")])


@BOTH
@pytest.mark.parametrize(
    ("dtype", "values"),
    [("float32", ([1.0, -1.0, 0.0, 7.5, 6.0], [0.1, -0.1, 2.0, -3.0])), ("int64", ([7, -7, 0, -6], [2, -2, 3]))],
)
def test_floor_division_rounds_as_pytorch_does(dtype, values, opset, method):
    model = Two(divisions)
    assert exported(model, [f"a=n:{dtype}", f"b=n:{dtype}"], opset=opset, verify="off").method == method
    assert_gives(model, *pairs(*values))


@BOTH
def test_floor_division_of_large_integers_is_exact(opset, method):
    model = Two(lambda a, b: torch.div(a, 3, rounding_mode="floor") - b)
    assert exported(model, ["a=n:int64", "b=n:int64"], opset=opset, verify="off").method == method
    assert_gives(model, torch.tensor([3 * 2**30 + 5]), torch.tensor([2**30]))


@BOTH
@pytest.mark.parametrize("additive", [False, True])
def test_attention_gives_zeros_for_a_row_that_is_all_masked(additive, opset, method):
    def attend(x, valid):
        mask = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).tril() & valid[:, None, None, :]
        mask = torch.zeros(mask.shape).masked_fill(~mask, -torch.inf) if additive else mask
        return functional.scaled_dot_product_attention(x[:, None], x[:, None], x[:, None], attn_mask=mask)

    model = Two(attend)
    assert exported(model, ["a=batch,seq,8", "b=batch,seq:bool"], opset=opset).method == method
    assert_gives(model, torch.randn(2, 4, 8), torch.tensor([[False, False, True, True], [True] * 4]))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1)

    def forward(self, a, b):
        return self.layers(a, src_key_padding_mask=b)[:, 0]


def test_a_padding_mask_is_no_reason_to_refuse():
    model = Encoder()
    exported(model, ["a=batch,s,8", "b=batch,s:bool"])
    assert_gives(model, torch.randn(3, 9, 8), torch.arange(9) >= torch.tensor([[4], [9], [2]]))


@pytest.mark.parametrize("opset", [17, 18])
@pytest.mark.parametrize(
    ("takes_branch", "size"),
    [(lambda n: n > 2048, 2049), (lambda n: n // 4 > 50, 204), (lambda n: n * 3 >= 300, 100), (lambda n: n < 3, 2)],
)
def test_a_far_branch_on_a_size_is_tried(takes_branch, size, opset):
    model = Lambda(lambda x: x * 2 if takes_branch(x.shape[1]) else x + 1)
    assert f"at size {size}," in refused("mismatch", "dynamic_axis_fails", model, "1,seq", opset=opset)


@pytest.mark.parametrize("opset", [17, 18])
def test_a_harmless_branch_does_not_hide_a_later_one(opset):
    def function(x):
        if x.shape[1] > 40:
            x = x.contiguous()
        return x * 2 if x.shape[1] > 500 else x + 1

    assert "at size 501," in refused("mismatch", "dynamic_axis_fails", Lambda(function), "1,seq", opset=opset)


@pytest.mark.parametrize("opset", [17, 18])
def test_a_branch_that_is_too_large_to_try_is_stated(opset):
    report = exported(Lambda(lambda x: x * 2 if x.shape[1] > 100_000 else x + 1), "1,seq,64", opset=opset)
    assert report.verification.limits == {"seq": 100_001}
    assert "size_limit" in codes(report.warnings)


@pytest.mark.parametrize("opset", [17, 18])
def test_a_branch_that_changes_nothing_at_first_is_tried_well_beyond(opset):
    model = Lambda(lambda x: x * (torch.arange(x.shape[1]) <= 100) if x.shape[1] > 100 else x * 1)
    assert "at size 151," in refused("mismatch", "dynamic_axis_fails", model, "1,seq", opset=opset)


class SkipConnection(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Conv2d(3, 4, 3, 2, 1), nn.ConvTranspose2d(4, 3, 2, 2)

    def forward(self, x):
        y = self.up(self.down(x))
        return x + (functional.interpolate(y, size=x.shape[-2:]) if y.shape[-2:] != x.shape[-2:] else y)


def test_a_resize_that_only_odd_sizes_need_is_missed_by_no_trial():
    refused("mismatch", "dynamic_axis_fails", SkipConnection(), "1,3,h,w", opset=13)


def record(model, x):
    np.savez("io.npz", **{"in/x": x.numpy(), "out/output": model(x).numpy()})


def test_the_axis_that_is_frozen_gets_the_blame():
    record(model := Lambda(lambda x: x.sum(1) / float(x.shape[1])), torch.rand(2, 8, 4))
    report = onnxport.export(model, OUT, inputs="batch,seq,4", expect="io.npz", opset=13)
    assert [(problem.code, problem.where) for problem in report.problems] == [("dynamic_axis_fails", "seq")]


def test_a_recording_does_not_replace_the_comparison_with_pytorch():
    record(model := Lambda(lambda x: x * 2 if x.shape[0] > 2 else x + 1), torch.ones(1, 4))
    assert "at size 3" in refused("mismatch", "dynamic_axis_fails", model, "batch,4", expect="io.npz")
