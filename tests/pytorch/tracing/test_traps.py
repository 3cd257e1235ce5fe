"""The ways in which `torch.onnx.export` returns normally with a wrong file, or fails without saying why."""

import os
from pathlib import Path

import onnx
import pytest
import torch
from torch import nn
from torchvision.models.vision_transformer import VisionTransformer

import onnxport
from onnxport._runtime.ort import newest_opset
from onnxport.plugin import TensorSpec
from onnxport_pytorch.loading import sources
from onnxport_pytorch.loading.loaded_model import LoadedModel
from onnxport_pytorch.tracing import attempts
from tests.pytorch.helpers import IMAGES, OUT, Lambda, Net, assert_agrees, exported, graph, refused, shapes
from tests.support.running import codes

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("traced_below_18")]

EITHER_WAY = pytest.mark.parametrize("verify", ["auto", "off"])


def test_an_example_batch_of_one_is_not_baked_in():
    model = VisionTransformer(32, 16, 1, 2, 8, 8, num_classes=3)
    nn.init.normal_(model.heads.head.weight)
    report = exported(model, "batch,3,32,32", dims={"batch": 1}, verify="off")
    assert shapes(report.outputs) == {"output": ("batch", 3)}
    assert_agrees(model, (1, 3, 32, 32), (3, 3, 32, 32))


def test_global_pooling_takes_any_size():
    model = nn.Sequential(nn.Conv2d(2, 2, 3), nn.AdaptiveAvgPool2d(1))
    exported(model, "batch,2,h,w", verify="off")
    assert_agrees(model, (1, 2, 9, 13), name="input")


class Tagger(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.rnn, self.head = kind(3, 4, batch_first=True), nn.Linear(4, 2)

    def forward(self, x):
        return self.head(self.rnn(x)[0])


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_length_stays_dynamic_in_every_export_of_a_process(kind):
    for batch in (1, "batch"):
        model = Tagger(kind)
        report = exported(model, f"{batch},time,3", verify="off")
        assert (report.method, shapes(report.outputs)) == ("dynamo", {"output": (batch, "time", 2)})
        assert_agrees(model, (1, 5, 3), (1, 11, 3))


@pytest.mark.parametrize("opset", [9, 11, 13, 17, 18, 21, 23, newest_opset()])
def test_the_file_has_exactly_the_opset_asked_for(opset):
    model = Net()
    report = exported(model, IMAGES, opset=opset)
    assert [(entry.domain, entry.version) for entry in onnx.load(OUT).opset_import] == [("", opset)]
    assert report.method == ("dynamo" if opset >= 18 else "TorchScript")
    assert shapes(report.outputs) == {"output": ("batch", 5)}
    assert graph().node[-1].name == "head"
    assert_agrees(model, (3, 3, 8, 8))


@pytest.mark.quick
def test_portable_is_opset_9_and_ir_3():
    exported(Net(), IMAGES, portable=True)
    model = onnx.load(OUT)
    assert (model.ir_version, model.opset_import[0].version) == (3, 9)


def test_an_opset_that_is_too_old_lists_each_operator_with_the_one_it_needs():
    model = nn.Sequential(Lambda(lambda x: x.cumsum(0).tril()))
    report = onnxport.export(model, OUT, inputs="3,3", opset=9)
    assert report.status == "unsupported"
    found = {problem.op: problem.message for problem in report.problems}
    assert found == {"aten::cumsum": "needs --opset 11", "aten::tril": "needs --opset 14"}
    assert report.problems[0].where.startswith("0 (test_traps.py:")


@pytest.mark.quick
@pytest.mark.parametrize("opset", [13, 18])
def test_a_model_in_training_mode_is_exported_for_inference_and_left_as_found(opset):
    model = Net().train()
    model.features[0].eval()
    before = [part.training for part in model.modules()], model.features[1].running_mean.clone()
    exported(model, IMAGES, opset=opset)
    assert "Dropout" not in [node.op_type for node in graph().node]
    assert [part.training for part in model.modules()] == before[0]
    assert torch.equal(model.features[1].running_mean, before[1])


def test_a_dropout_that_ignores_the_mode_is_refused():
    model = Lambda(lambda x: nn.functional.dropout(x, 0.5))
    assert "training=self.training" in refused("unsupported", "training_mode", model, "2,3", verify="off")


def test_a_model_that_draws_random_numbers_is_told_why_it_cannot_verify():
    refused("mismatch", "random_model", Lambda(lambda x: x + torch.randn_like(x)), "2,3", opset=13)


def test_no_side_file_is_written_unless_asked_for():
    model = nn.Linear(32, 32)
    exported(model, "batch,32")
    assert os.listdir() == [OUT]
    exported(model, "batch,32", external_data=True)
    assert sorted(os.listdir()) == [OUT, f"{OUT}.data"]


class Branch(nn.Module):
    def forward(self, x):
        if x.sum() > -1000:  # no test input takes the other branch
            return x + 1
        return x - 1


@EITHER_WAY
def test_a_branch_on_the_input_is_kept_by_scripting(verify):
    report = exported(Branch(), "batch,3", verify=verify)
    assert report.method == "TorchScript (scripted)"
    assert "other_exporter" in codes(report.warnings)
    assert_agrees(Branch(), (2, 3), torch.full((2, 3), -1000.0))


@EITHER_WAY
def test_a_branch_that_cannot_be_scripted_is_refused_with_its_line(verify):
    model = Lambda(lambda x: x + 1 if x.sum() > -1000 else x - 1)
    assert "at test_traps.py:" in refused("unsupported", "data_dependent", model, "2,3", verify=verify)


def test_a_check_on_the_input_is_no_branch():
    def checked(x):
        if x.isnan().any():
            raise ValueError("NaN")
        return x * 2

    assert exported(Lambda(checked), "batch,3", opset=13).method == "TorchScript"


def test_torch_cond_is_exported():
    model = Lambda(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)))
    exported(model, "batch,3")
    assert_agrees(model, torch.ones(2, 3), -torch.ones(3, 3))


@EITHER_WAY
@pytest.mark.parametrize("opset", [13, 18])
def test_a_batch_that_python_froze_is_an_error_when_the_user_asked_for_it(verify, opset):
    refused("mismatch", "dynamic_axis_fails", Lambda(lambda x: x / len(list(x))), "batch,3", verify=verify, opset=opset)


@EITHER_WAY
@pytest.mark.parametrize(
    "function", [lambda x: x / len(list(x)), lambda x: x.view(1, 3) * 2], ids=["frozen", "only one"]
)
def test_a_default_batch_that_cannot_be_dynamic_is_fixed_with_a_note(function, verify, monkeypatch):
    model = Lambda(function)
    known = LoadedModel(module=model, format="test", inputs=[TensorSpec("x", ("batch", 3))])
    monkeypatch.setattr(sources, "load", lambda job: known)
    report = exported(model, verify=verify)
    assert (shapes(report.inputs), codes(report.warnings)) == ({"x": (1, 3)}, ["batch_fixed"])
    assert_agrees(model, (1, 3))


@pytest.mark.parametrize(
    ("takes_branch", "size"), [(lambda n: n > 40, 41), (lambda n: n % 2, 1), (lambda n: n == 6, 6)]
)
def test_a_branch_on_a_size_is_tried_on_its_other_side(takes_branch, size):
    model = Lambda(lambda x: x * 2 if takes_branch(x.shape[0]) else x + 1)
    assert f"at size {size}," in refused("mismatch", "dynamic_axis_fails", model, "batch,3")


def test_a_branch_on_a_size_is_reported_without_verification():
    (warning,) = exported(Lambda(lambda x: x * 2 if x.shape[0] == 5 else x + 1), "batch,3", verify="off").warnings
    assert warning.code == "sizes_assumed"
    assert "batch 5" in warning.message


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)

    def forward(self, x):
        return self.attention(x, x, x)[0]


@EITHER_WAY
def test_the_tracer_does_not_bake_attention_s_length_unnoticed(verify):
    model = Attention()
    report = onnxport.export(model, OUT, inputs="1,time,4", opset=13, verify=verify)
    assert codes(report.problems) == ["dynamic_axis_fails"]
    exported(model, "1,time,4", verify=verify)
    assert_agrees(model, (1, 3, 4))


@pytest.fixture
def wrong_dynamo(monkeypatch):
    """An exporter that turns every Relu into a Tanh."""

    def export(*arguments, **options):
        result = attempts.dynamo.export(*arguments, **options)
        for node in result.model.graph:
            node.op_type = node.op_type.replace("Relu", "Tanh")
        return result

    monkeypatch.setattr(attempts, "DYNAMO", attempts.Route("dynamo", export))


def test_a_wrong_model_gives_way_to_the_other_exporter(wrong_dynamo):
    report = exported(Net(), IMAGES)
    assert report.method == "TorchScript"
    assert "features.2 (ReLU)" in report.warnings[0].message


@pytest.mark.parametrize("opset", [13, 18])
def test_a_mismatch_names_the_first_layer_that_diverges(opset):
    model = Net()
    model.features[2] = Lambda(lambda x: x.relu() + (0.5 if torch.onnx.is_in_onnx_export() else 0.25))
    text = refused("mismatch", "mismatch", model, IMAGES, opset=opset, keep_failed=True)
    assert "first diverges at features.2 (Lambda)" in text
    assert Path("out.failed.onnx").exists()


@pytest.mark.parametrize("opset", [13, 18])
def test_the_file_has_module_paths_as_names_and_nothing_of_this_machine(opset):
    model = nn.Sequential(Net())
    exported(model, IMAGES, opset=opset)
    content = Path(OUT).read_bytes()
    assert [word for word in (b".py", b"self.", b"onnx::", b"pkg.torch") if word in content] == []
    assert [node.name for node in graph().node] == ["0.features.0", "0.features.2", "0", "0.head"]
    assert {"0.head.weight", "0.head.bias"} <= {tensor.name for tensor in graph().initializer}
    exported(model, IMAGES, opset=opset)
    assert Path(OUT).read_bytes() == content


class Exotic(nn.Module):
    def forward(self, x):
        first = torch.linalg.eigvalsh(x) + torch.linalg.eigvalsh(x * 2)
        return first + torch.special.i0e(x).sum() + torch.kthvalue(x, 2)[0]


def test_all_unsupported_operators_are_listed_with_count_path_and_line():
    model = nn.Sequential(nn.Identity(), Exotic())
    report = onnxport.export(model, OUT, inputs="3,3")
    line = Exotic.forward.__code__.co_firstlineno
    assert report.status == "unsupported"
    assert [(problem.op, problem.count, problem.where) for problem in report.problems] == [
        ("aten::linalg_eigvalsh", 2, f"1 (test_traps.py:{line + 1})"),
        ("aten::special_i0e", 1, f"1 (test_traps.py:{line + 2})"),
        ("aten::kthvalue", 1, f"1 (test_traps.py:{line + 2})"),
    ]


def test_an_unsupported_operator_that_no_chosen_output_needs_is_not_reported():
    model = Lambda(lambda x: {"plain": x + 1, "exotic": torch.linalg.eigvalsh(x)})
    assert exported(model, "3,3", outputs="plain").method == "dynamo"


@pytest.mark.parametrize(
    ("model", "dims"),
    [
        (Lambda(lambda x: torch.fft.fft2(x).abs()), "1,4,4"),
        (nn.AdaptiveAvgPool2d(7), "1,2,12,12"),
        (nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), "batch,time,4"),
    ],
    ids=["fft2", "uneven pooling", "encoder layer"],
)
def test_what_only_dynamo_exports(model, dims):
    assert exported(model, dims).method == "dynamo"
