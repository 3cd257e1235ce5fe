"""How inputs reach `forward`, and what outputs are called."""

from collections import namedtuple
from dataclasses import dataclass

import pytest
import torch
from torch import nn

from tests.pytorch.helpers import IMAGES, Lambda, Net, assert_agrees, exported, refused, shapes
from tests.support.running import codes

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("traced_below_18")]

Pair = namedtuple("Pair", "low high")


@dataclass
class Result:
    scores: torch.Tensor
    loss: object = None


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda x: (x + 1, [x + 2, x + 3]), ["output_0", "output_1_0", "output_1_1"]),
        (lambda x: {"a": Result(x * 2), "b": Pair(x - 1, x + 1)}, ["a_scores", "b_low", "b_high"]),
        (lambda x: {"x": x, "same": (y := x * 2), "again": y}, ["x_out", "same", "again"]),
    ],
    ids=["sequences", "fields", "aliases"],
)
def test_outputs_are_named_by_position_key_and_field(function, names, opset):
    report = exported(Lambda(function), "batch,3", opset=opset)
    assert shapes(report.outputs) == dict.fromkeys(names, ("batch", 3))
    assert not report.warnings


@pytest.mark.parametrize("opset", [13, 18])
def test_results_that_are_no_tensors_are_named_unless_the_outputs_were_chosen(opset):
    model = Lambda(lambda x: {"y": x * 2, "size": 3, "loss": None, "more": [x + 1, "text"]})
    report = exported(model, "batch,3", opset=opset)
    assert list(shapes(report.outputs)) == ["y", "more_0"]
    assert codes(report.warnings) == ["results_left_out"]
    assert "size, more_1." in report.warnings[0].message
    assert not exported(model, "batch,3", outputs="y", opset=opset).warnings


def test_output_renames_a_nameless_result():
    assert shapes(exported(Net(), IMAGES, outputs="logits", opset=13).outputs) == {"logits": ("batch", 5)}


@pytest.mark.parametrize("opset", [13, 18])
def test_output_takes_a_submodule_before_the_next_overwrites_it(opset):
    model = Net()
    report = exported(model, IMAGES, outputs=["features.1"], opset=opset)
    assert shapes(report.outputs) == {"features.1": ("batch", 4, 6, 6)}
    assert_agrees(model.features[:2], (1, 3, 8, 8), output="features.1")


def test_a_misspelt_output_is_not_taken_for_a_new_name():
    assert "Did you mean features" in refused("usage", "unknown_output", Net(), IMAGES, outputs="feature")


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, 4)

    def forward(self, ids, scale=None, mask=None, unused=None):
        vectors = self.table(ids)
        return vectors if mask is None else vectors * mask[..., None]


@pytest.mark.parametrize("opset", [13, 18])
def test_inputs_reach_optional_parameters_by_name(opset):
    report = exported(Text(), ["unused=2", "mask=batch,seq:int64", "tokens=batch,seq:int64"], opset=opset)
    assert [spec.name for spec in report.inputs] == ["tokens", "mask", "unused"]
    assert shapes(report.outputs) == {"output": ("batch", "seq", 4)}
    assert codes(report.warnings) == []


@pytest.mark.parametrize(
    ("inputs", "code", "advice"),
    [
        ([], "missing_input", "--input ids="),
        (["ids=1,4:int64", "masks=1,4"], "unknown_input", "Did you mean mask?"),
        (["1,4"], "source_fails", ":int64"),
    ],
)
def test_wrong_inputs_are_the_user_s_to_fix(inputs, code, advice):
    assert advice in refused("usage", code, Text(), inputs)


def test_inputs_take_the_type_of_the_weights():
    assert exported(nn.Linear(3, 2).double(), "batch,3", opset=13).inputs[0].dtype == "float64"


def test_a_model_that_writes_to_its_input_verifies():
    exported(nn.Sequential(nn.LeakyReLU(0.5, inplace=True), nn.Linear(3, 2)), "batch,3")


def test_a_model_without_tensor_results_is_refused():
    refused("unsupported", "no_outputs", Lambda(lambda x: None), "1,3")
