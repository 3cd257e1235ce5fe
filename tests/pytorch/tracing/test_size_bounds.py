"""Past a size at which the code branches, the file fails. It never gives other numbers."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch

import onnxport
from onnxport._runtime.ort import OrtError, Session
from tests.pytorch.helpers import IMAGES, NET, OUT, Lambda, assert_agrees, exported, metadata, refused
from tests.support.running import codes

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("traced_below_18")]

BRANCHES = {
    "agrees just past it": (
        lambda x: x * torch.where(torch.arange(x.shape[1]) < 64, 1, 0.5) if x.shape[1] > 16 else x * 1,
        17,
    ),
    "very large": (lambda x: x * 0.5 if x.shape[1] > 480_000 else x * 1, 480_001),
    "through len": (lambda x: x * 0.5 if len(x[0]) >= 300_000 else x * 1, 300_000),
    "through int": (lambda x: x * 0.5 if int(x.shape[1]) > 300_000 else x * 1, 300_001),
    "a loop over pieces": (lambda x: x * sum(1 for _ in range(math.ceil(x.shape[1] / 512_000))), 512_001),
    "after a division": (lambda x: x * 2 if x.shape[1] // 4 > 50 else x + 1, 204),
    "on an inner size": (lambda x: x * 0.5 if x[:, ::2].shape[1] > 100 else x * 1, 201),
}


def assert_fails(shape, path=OUT):
    with pytest.raises(OrtError, match="may compute something else"):
        Session(path).run({"x": np.ones(shape, "f")})


@pytest.mark.parametrize("opset", [9, 18])
@pytest.mark.parametrize("name", BRANCHES)
def test_the_file_is_right_up_to_the_bound_and_fails_there(name, opset):
    """Verification refuses the axis if it can show a difference, so it is on only where it cannot."""
    function, bound = BRANCHES[name]
    verify = "off" if name in ("after a division", "on an inner size") else "auto"
    report = exported(Lambda(function), "1,steps", dims={"steps": 8}, opset=opset, verify=verify)
    assert "size_limit" in codes(report.warnings)
    assert metadata().limits == {"steps": bound}
    assert_agrees(function, (1, 5), (1, bound - 1))
    assert_fails((1, bound))


@pytest.mark.parametrize("opset", [13, 18])
def test_a_bound_on_an_area_holds_for_every_shape_even_without_verification(opset):
    def function(x):
        return x * 0.5 if x.shape[0] * x.shape[1] > 4096 else x * 1

    exported(Lambda(function), "height,width", dims={"height": 8, "width": 8}, opset=opset, verify="off")
    assert_agrees(function, (64, 64), (2, 2048))
    assert_fails((65, 64))


def test_the_guard_survives_optimisation_and_passes_the_check():
    exported(Lambda(BRANCHES["very large"][0]), "1,steps", opset=13)
    onnxport.optimize(OUT, "simple.onnx").raise_for_status()
    assert_fails((1, 480_001), "simple.onnx")
    assert onnxport.check(OUT, strict=True).ok


def test_what_onnx_follows_at_any_size_gets_no_bound():
    function = lambda x: x[:, :100] * 2  # noqa: E731
    assert exported(Lambda(function), "1,steps", dims={"steps": 8}).warnings == []
    assert_agrees(function, (1, 500))


def test_data_on_both_sides_of_a_branch_is_refused():
    data = [torch.ones(1, 8), torch.ones(1, 400)]
    model = Lambda(lambda x: x.clone() if x.shape[1] > 300 else x * 1)
    assert "another branch" in refused("usage", "data_does_not_fit", model, data=data, opset=13)


def test_a_portable_file_with_weights_is_guarded_too():
    class Branching(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x * 0.5 if x.shape[0] > 300_000 else x)

    model = Branching(600, 3)
    exported(model, "rows,600", dims={"rows": 8}, data=[torch.ones(8, 600)], portable=True)
    assert metadata().limits == {"rows": 300_001}
    assert_agrees(model, (5, 600))


def in_pieces(length):
    def function(x):
        return torch.cat([x[:, start : start + length].softmax(1) for start in range(0, x.shape[1], length)], 1)

    return function


def test_a_loop_over_pieces_is_not_frozen_at_one_piece():
    refused("mismatch", "dynamic_axis_fails", Lambda(in_pieces(300)), "1,steps")
    exported(Lambda(in_pieces(480_000)), "1,steps", opset=13, verify="off")
    assert_agrees(in_pieces(480_000), (1, 480_000))
    assert_fails((1, 480_001))


def test_a_frozen_size_is_trusted_only_as_far_as_it_was_verified():
    def function(x):
        return x * float(np.ceil(float(x.shape[1]) / 480_000))

    exported(Lambda(function), "1,steps", opset=13)
    assert_agrees(function, (1, metadata().limits["steps"] - 1))
    assert_fails((1, 480_001))


@pytest.mark.parametrize("opset", [13, 18])
def test_a_bound_that_only_two_axes_reach_together_is_guarded(opset):
    def function(x):
        return x * 0.5 if min(x.shape) > 512 else x * 1

    exported(Lambda(function), "height,width", opset=opset)
    assert_agrees(function, (600, 30), (30, 600))
    assert_fails((513, 513))


def test_a_branch_on_a_remainder_is_verified_on_its_other_side():
    def function(x):
        rest = x.shape[1] % 320
        return torch.nn.functional.pad(x, (0, 320 - rest)) if rest != 0 else x * 1

    assert "at size 320" in refused("mismatch", "dynamic_axis_fails", Lambda(function), "1,steps", opset=13)


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize(
    ("is_other", "size"),
    [
        (lambda n: n % 2 == 1 and n > 100, 101),
        (lambda n: n % 16 == 0 and n > 40, 48),
        (lambda n: n % 2 == 1 and n % 5 == 0 and n > 200, 205),
    ],
    ids=["odd", "multiple", "three deep"],
)
def test_a_branch_inside_another_is_verified_too(is_other, size, opset):
    model = Lambda(lambda x: x * 2 if is_other(x.shape[1]) else x + 1)
    message = refused("mismatch", "dynamic_axis_fails", model, "1,steps", dims={"steps": 8}, opset=opset)
    assert f"at size {size}," in message


@pytest.mark.parametrize("opset", [13, 18])
def test_an_inner_branch_that_no_single_axis_reaches_is_guarded(opset):
    def function(x):
        return x * 2 if x.shape[0] == x.shape[1] and x.shape[0] > 50 else x + 1

    exported(Lambda(function), "height,width", dims={"height": 8, "width": 10}, opset=opset)
    assert_agrees(function, (50, 50), (70, 71))
    assert_fails((70, 70))


@pytest.mark.parametrize("opset", [13, 18])
def test_an_inner_branch_that_changes_nothing_gets_no_bound(opset):
    def function(x):
        return x.clone() + 1 if x.shape[1] % 2 == 1 and x.shape[1] > 100 else x + 1

    assert exported(Lambda(function), "1,steps", dims={"steps": 8}, opset=opset).warnings == []
    assert_agrees(function, (1, 301))


@pytest.mark.parametrize(
    "count",
    [
        lambda n: math.ceil((n + 1) / 128),
        lambda n: math.floor(n / 128),
        lambda n: int(n / 128),
        lambda n: int(n // 128),
    ],
    ids=["ceil", "floor", "int", "int of a whole number"],
)
def test_a_rounded_size_that_a_trace_makes_a_constant_is_verified_where_it_changes(count):
    model = Lambda(lambda x: x + count(x.shape[1]))
    assert "at size 128," in refused("mismatch", "dynamic_axis_fails", model, "1,steps", opset=10)


def test_the_number_of_pieces_of_a_split_is_a_bound():
    exported(Lambda(lambda x: torch.cat([part.softmax(1) for part in x.split(480_000, 1)], 1)), "1,steps")
    assert_fails((1, 480_001))


def test_a_branch_that_only_reports_is_no_bound():
    def function(x):
        if x.shape[1] > 512:
            print("longer than in training")
        return x * 2

    exported(Lambda(function), "1,steps")
    assert_agrees(function, (1, 700))


@pytest.mark.parametrize(
    "is_long",
    [lambda x: x.shape[1] > 300_000, lambda x: torch.gt(torch.ones_like(x[0]).long().sum(), 300_000)],
    ids=["operator", "function"],
)
def test_the_tracer_finds_a_bound_that_fake_tensors_do_not_reach(is_long):
    def function(x):
        x = x * float(torch.ones(1).numpy()[0])
        return x * 0.5 if is_long(torch.zeros(x.shape)) else x * 1

    exported(Lambda(function), "1,steps", opset=13)
    assert metadata().limits == {"steps": 300_001}


@pytest.mark.parametrize("opset", [13, 18])
def test_each_branch_that_is_no_bound_is_reported_without_verification(opset):
    model = Lambda(lambda x: x * 2 if x.shape[1] == 20 or x.shape[1] % 40 == 0 else x + 1)
    (warning,) = exported(model, "1,steps", dims={"steps": 8}, verify="off", opset=opset).warnings
    assert "steps 20, steps 40" in warning.message


def test_a_limit_that_the_model_declares_is_not_hidden_by_a_nearer_branch():
    def function(x):
        torch._check(x.shape[1] < 1000)
        return x * 2 if x.shape[1] == 30 else x + 1

    (warning,) = exported(Lambda(function), "1,steps", dims={"steps": 8}, verify="off").warnings
    assert "steps 30, steps 1000" in warning.message


@pytest.mark.parametrize("opset", [13, 18])
def test_pytorch_is_left_as_it_was(opset):
    owners = (torch.Tensor, torch.SymInt, torch.SymBool, torch.SymFloat)
    before = [dict(vars(owner)) for owner in owners], torch.gt
    exported(Lambda(BRANCHES["very large"][0]), "1,steps", opset=opset)
    assert ([dict(vars(owner)) for owner in owners], torch.gt) == before


@pytest.mark.parametrize("keep", [False, True])
def test_a_failed_export_warns_about_its_model_only_if_that_is_kept(keep):
    Path("net.py").write_text(NET.replace("features(x)", "features(x * 2 if x.shape[0] % 7 == 0 else x)"))
    report = onnxport.export("net.py:Net", OUT, inputs=IMAGES, weights="none", opset=10, keep_failed=keep)
    assert report.status == "mismatch"
    assert ("untrained_weights" in codes(report.warnings)) == keep
