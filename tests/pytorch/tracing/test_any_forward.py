"""Constants, dictionaries, lists and the user's own data as the arguments of `forward`."""

import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torchvision.ops import deform_conv2d

import onnxport
from onnxport_pytorch.tracing import attempts
from tests.pytorch.helpers import OUT, Lambda, Net, exported, refused, shapes
from tests.support.running import assert_computes, codes

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("traced_below_18")]


def assert_gives(expected, **inputs):
    feed = {name.replace("__", "."): tensor.numpy() for name, tensor in inputs.items()}
    assert_computes(OUT, [{"inputs": feed, "outputs": {"output": expected.detach().numpy()}}])


class Nested(nn.Module):
    def forward(self, batch, negate: bool, parts, scale=1):
        assert isinstance(parts, list)
        total = (batch["a"] - batch["more"]["b"] + parts[0] * 2 + parts[1] * 3) * scale
        return -total if negate else total


NESTED = ["parts.1=n,2", "batch.a=n,2", "batch.more.b=n,2", "parts.0=n,2"]


@pytest.mark.parametrize("opset", [13, 18])
def test_dotted_names_fill_dictionaries_and_lists_beside_constants(opset):
    exported(Nested(), NESTED, call={"negate": True, "scale": 5}, opset=opset)
    a, b, c, d = torch.randn(4, 3, 2)
    assert_gives(-5 * (a - b + 2 * c + 3 * d), batch__a=a, batch__more__b=b, parts__0=c, parts__1=d)


@pytest.mark.parametrize(
    ("inputs", "call", "code", "advice"),
    [
        (NESTED, {}, "missing_input", "--call negate=VALUE"),
        (NESTED, {"negat": True}, "bad_call", "Did you mean negate?"),
        (NESTED, {"negate": True, "parts": 1}, "bad_call", "both give 'parts'"),
        ([*NESTED, "batch=2"], {"negate": True}, "bad_input", "in place of what holds it"),
    ],
)
def test_arguments_that_do_not_fit_are_explained(inputs, call, code, advice):
    assert advice in refused("usage", code, Nested(), inputs, call=call)


def test_a_name_from_an_old_exporter_is_no_list():
    assert shapes(exported(nn.Linear(3, 2), "input.1=batch,3", opset=13).inputs) == {"input.1": ("batch", 3)}


def test_nested_data_gives_the_inputs():
    x = torch.randn(3, 2)
    data = ({"a": x, "more": {"b": x + 1}}, [x * 2, x * 3])
    report = exported(Nested(), data=data, call={"negate": False}, opset=13)
    assert shapes(report.inputs) == dict.fromkeys(["batch.a", "batch.more.b", "parts.0", "parts.1"], ("batch", 2))


def test_data_keeps_its_batch_size_where_the_model_fixes_it():
    report = exported(Lambda(lambda x: x.view(3, 2, 2)), data=torch.randn(3, 4))
    assert (shapes(report.inputs), codes(report.warnings)) == ({"x": (3, 4)}, ["batch_fixed"])


def test_a_photo_gives_the_input():
    Image.effect_noise((12, 10), 50).convert("RGB").save("photo.png")
    report = exported(Net(), images="photo.png", opset=13)
    assert shapes(report.inputs) == {"x": ("batch", 3, 10, 12)}
    assert "photo.png" in report.verification.inputs


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.rnn = nn.Embedding(50, 4), nn.LSTM(4, 4, batch_first=True, bidirectional=True)

    def forward(self, ids, counts):
        steps, _ = self.rnn(pack_padded_sequence(self.table(ids), counts, batch_first=True, enforce_sorted=False))
        return pad_packed_sequence(steps, batch_first=True)[0]


def test_packed_sequences_export_from_data():
    model, data = Packed(), {"ids": torch.randint(50, (3, 9)), "counts": torch.tensor([4, 9, 2])}
    exported(model, ["ids=batch,seq", "counts=batch"], data=data)
    ids, counts = torch.randint(50, (2, 7)), torch.tensor([3, 5])
    assert_gives(model(ids, counts), ids=ids, counts=counts)


class Cached(nn.Module):
    def forward(self, new, past, mask):
        return torch.cat([past, new], 1) * mask


@pytest.mark.parametrize("opset", [13, 18])
def test_an_axis_can_be_the_sum_of_others(opset):
    exported(Cached(), ["new=batch,seq", "past=batch,before", "mask=batch,before+seq"], opset=opset)
    new, past, mask = torch.randn(1, 1), torch.randn(1, 6), torch.ones(1, 7)
    assert_gives(Cached()(new, past, mask), new=new, past=past, mask=mask)


class Deformed(nn.Module):
    def forward(self, x):
        return deform_conv2d(x, x[:, :2], torch.ones(1, 3, 1, 1))


class Sine(nn.Module):
    def forward(self, x):
        return x.sin()


def test_an_operator_of_a_later_opset_says_which():
    report = onnxport.export(Deformed(), OUT, inputs="1,3,4,4")
    assert (report.status, report.problems[0].message) == ("unsupported", "needs --opset 19")
    assert "test_any_forward.py:" in report.problems[0].where


def test_an_invalid_graph_is_reported_by_operator_and_line(monkeypatch):
    def export(*arguments):
        result = attempts.dynamo.export(*arguments)
        result.model.graph[0].op_type = "Not"
        return result

    monkeypatch.setattr(attempts.Attempts, "_routes", lambda self: [attempts.Route("dynamo", export)])
    text = refused("unsupported", "invalid_graph", Sine(), "2,3")
    assert "an invalid Not of the code in forward (test_any_forward.py:" in text
