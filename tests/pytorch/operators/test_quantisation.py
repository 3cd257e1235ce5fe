import pytest
import torch
from torch import nn
from torch.ao import quantization

from onnxport._runtime.ort import Session
from tests.pytorch.helpers import OUT, exported, graph, refused
from tests.pytorch.operators.comparing import assert_all_agree

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*(deprecated|reduce_range)")]


def trained(backend, version):
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Linear(6, 16), nn.Linear(16, 3)
    model = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub())
    model.qconfig = quantization.get_default_qat_qconfig(backend, version)
    quantization.prepare_qat(model, inplace=True)(torch.randn(8, 3, 8, 8))
    return model


def test_every_range_is_rounded_as_in_pytorch():
    scales, zeros = torch.tensor([0.1, 0.03, 0.7]), torch.tensor([0, 3, 7], dtype=torch.int32)

    def variants(x):
        found = {"fraction": torch.fake_quantize_per_channel_affine(x, scales, zeros + 0.3, 1, 0, 255)}
        for low, high in (0, 255), (-128, 127), (0, 127), (-8, 7), (0, 1023):
            found[f"numbers_{high - low}_{high}"] = torch.fake_quantize_per_tensor_affine(x, 0.1, 3, low, high)
            found[f"tensors_{high - low}_{high}"] = torch.fake_quantize_per_tensor_affine(
                x, scales[1], zeros[1], low, high
            )
            found[f"channels_{high - low}_{high}"] = torch.fake_quantize_per_channel_affine(
                x, scales, zeros, 1, low, high
            )
        return found

    ties = (torch.arange(-300, 300) + 0.5) * scales[:, None]
    assert_all_agree(variants, "batch,3,n", ties[None], 30 * torch.randn(3, 3, 50))


@pytest.mark.parametrize(("backend", "version"), [("qnnpack", 1), ("fbgemm", 1), ("fbgemm", 0)])
def test_a_model_with_frozen_observers_is_verified(backend, version):
    model = trained(backend, version).apply(quantization.disable_observer)
    model[3].apply(quantization.disable_fake_quant)
    assert exported(model, "batch,3,8,8").method == "dynamo"
    assert sum(node.op_type == "DequantizeLinear" for node in graph().node) == 5
    x = torch.randn(4, 3, 8, 8)
    got, want = (Session(OUT, optimise=False).run({"input": x.numpy()})["output"], model(x).detach().numpy())
    assert (abs(got - want) < 1e-6).mean() > 0.98  # a sum that lies on a tie may be rounded the other way


def test_live_observers_are_refused():
    assert "disable_observer" in refused("unsupported", "live_observer", trained("qnnpack", 1), "batch,3,8,8")
