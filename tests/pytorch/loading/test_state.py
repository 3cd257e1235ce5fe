"""A trial or a trace never changes the module that a later one sees, or that the caller gets back."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
import torch
from torch import nn

import onnxport
from tests.pytorch.helpers import OUT, assert_agrees, exported, refused
from tests.support.running import codes

pytestmark = pytest.mark.slow

BOTH = pytest.mark.parametrize("opset", [17, 18])


class CachedGrid(nn.Module):
    shape, grid = None, torch.empty(0)

    def forward(self, x):
        if self.shape != x.shape:
            self.grid, self.shape = torch.arange(x.shape[1]).float(), x.shape
        return x + self.grid


@BOTH
def test_a_grid_that_is_cached_by_shape_is_computed_in_the_file(opset):
    model = CachedGrid()
    report = exported(model, "batch,width", opset=opset)
    assert report.verification.reference == "framework"
    assert "state_carried" not in codes(report.warnings)
    assert not {"shape", "grid"} & set(vars(model))
    assert_agrees(model, (2, 8), (1, 21))


GRIDS = {}


@cache
def ramp(size):
    return torch.arange(size).float()


class GlobalCaches(nn.Module):
    def forward(self, x):
        if x.shape[1] not in GRIDS:
            GRIDS[x.shape[1]] = torch.arange(x.shape[1]).float()
        return x + GRIDS[x.shape[1]] * ramp(x.shape[1])


def test_a_trace_leaves_no_fake_tensor_in_a_global_cache():
    assert exported(GlobalCaches(), "2,8").method == "dynamo"
    assert not GRIDS
    assert_agrees(GlobalCaches(), (2, 8))


class GrowingTable(nn.Module):
    def __init__(self):
        super().__init__()
        self.grow(64)

    def grow(self, length):
        self.length, self.table = length, torch.arange(length).float().sin()

    def forward(self, x):
        if x.shape[1] > self.length:
            self.grow(x.shape[1])
        return x + self.table[: x.shape[1]]


@BOTH
def test_a_table_that_grows_is_found_by_every_exporter(opset):
    model = GrowingTable()
    assert "'seq' cannot be dynamic: at size 65" in refused(
        "mismatch", "dynamic_axis_fails", model, "batch,seq", opset=opset
    )
    assert (model.length, len(model.table)) == (64, 64)


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        self.total += x.sum(0)
        return x + self.total


@BOTH
def test_a_model_that_keeps_state_is_reported_and_left_as_found(opset):
    model = Accumulator()
    assert "state_carried" in codes(exported(model, "2,3", opset=opset).warnings)
    assert not model.total.any()


def test_a_lazy_layer_keeps_the_weights_of_its_first_run():
    model = nn.LazyLinear(2)
    exported(model, "batch,3", opset=17)
    assert_agrees(model, (3, 3), name="input")


def test_exports_from_several_threads_succeed_and_leave_the_settings_alone():
    def export(index):
        model = nn.Sequential(nn.Linear(4, 8), nn.ReLU())
        return onnxport.export(model, f"{index}-{OUT}", inputs="batch,4", opset=17 + index % 2).status

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(export, range(4))) == ["ok"] * 4
    assert (torch.backends.mkldnn.enabled, torch.backends.mha.get_fastpath_enabled()) == (True, True)
