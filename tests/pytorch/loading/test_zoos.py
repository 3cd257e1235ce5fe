"""torchvision, timm and Transformers."""

import json
import sys
from pathlib import Path
from urllib.error import URLError

import numpy as np
import onnxruntime
import pytest
import torch
import torchvision

from onnxport.plugin import Job
from onnxport_pytorch.loading.sources import load
from onnxport_pytorch.tracing.examples import example
from onnxport_pytorch.tracing.inputs import bind
from onnxport_pytorch.tracing.io_wrapper import FlatIO
from onnxport_pytorch.tracing.untrained import rescale_untrained
from tests.pytorch.helpers import assert_agrees, exported, metadata, refused, shapes
from tests.support.running import codes

pytestmark = pytest.mark.slow

SMALL = "squeezenet1_1"
PUBLISHED = "squeezenet1_1-b8a52dc0.pth"


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    def unreachable(*arguments, **options):
        raise URLError("no route")

    monkeypatch.setattr(torch.hub, "download_url_to_file", unreachable)


def test_a_name_means_its_published_weights_from_the_cache():
    model = torchvision.models.squeezenet1_1()
    cache = Path(torch.hub.get_dir(), "checkpoints")
    cache.mkdir(parents=True)
    torch.save(model.state_dict(), cache / PUBLISHED)
    report = exported(SMALL)
    assert (shapes(report.inputs), report.warnings) == ({"x": ("batch", 3, 224, 224)}, [])
    assert_agrees(model, (1, 3, 224, 224))
    found = metadata()
    assert (found.weights, found.sources, found.labels[1]) == ("trained", [PUBLISHED], "goldfish")
    assert (found.preprocessing.resize, found.preprocessing.mean) == ([256], [0.485, 0.456, 0.406])


@pytest.mark.parametrize("weights", [None, "imagenet1k_v1"])
def test_unreachable_weights_give_the_two_other_commands(weights):
    lines = refused("unavailable", "weights_unavailable", SMALL, weights=weights, opset=17).splitlines()
    for line, choice in zip(lines[-2:], ("FILE", "none"), strict=True):
        assert all(part in line for part in ("onnxport export", SMALL, "--opset 17", f"--weights {choice}"))


def test_the_published_file_by_hand_builds_the_model_as_its_name_does():
    model = torchvision.models.googlenet(init_weights=False)
    torch.save(model.state_dict(), "googlenet-1378be20.pth")
    assert load(Job(source="googlenet", weights="googlenet-1378be20.pth")).module.transform_input
    Path("googlenet-1378be20.pth").rename("mine.pth")
    assert "--arg transform_input=True" in refused(
        "usage", "input_transform_unknown", "googlenet", framework="pytorch", weights="mine.pth"
    )
    assert not load(Job(source="googlenet", weights="mine.pth", args={"transform_input": False})).module.transform_input


def test_a_zoo_model_takes_the_user_s_weights_and_size():
    model = torchvision.models.squeezenet1_1(num_classes=4)
    torch.save(model.state_dict(), "mine.pth")
    assert "--arg num_classes=4" in refused("invalid", "misshapen_weights", SMALL, weights="mine.pth")
    exported(SMALL, "image=1,3,64,64", weights="mine.pth", args={"num_classes": 4}, opset=13)
    assert_agrees(model, (1, 3, 64, 64), name="image")
    assert metadata().labels is None


@pytest.mark.parametrize(
    ("source", "suggestion"),
    [("vgg16bn", "vgg16_bn"), ("timm:resnett18", "resnet18"), ("timm:resnet18.a1_in1", "resnet18.a1_in1k")],
)
def test_a_misspelt_name_gets_suggestions(source, suggestion):
    assert f"Did you mean {suggestion}" in refused("usage", "unknown_model", source)


@pytest.mark.parametrize(
    ("source", "size", "args"),
    [
        ("mobilenet_v3_small", 64, {}),
        ("efficientnet_b0", 64, {}),
        ("googlenet", 64, {}),
        ("inception_v3", 96, {}),
        ("shufflenet_v2_x0_5", 64, {}),
        ("timm:test_vit", 160, {}),
        ("timm:test_convnext", 64, {}),
        ("torchvision.models:VisionTransformer", 32, {"image_size": 32, "patch_size": 16, "num_layers": 1}),
    ],
)
def test_untrained_outputs_are_of_a_sane_size_and_depend_on_the_input(source, size, args):
    from onnxport._base.specs import parse_input

    args = args and {**args, "num_heads": 2, "hidden_dim": 8, "mlp_dim": 8}
    job = Job(source=source, weights="none", args=args, inputs=[parse_input(f"2,3,{size},{size}")])
    loaded = load(job)
    flat = FlatIO(job, loaded.module, bind(loaded, job.inputs))
    rescale_untrained(loaded, flat, example(job, loaded, flat.signature))
    with loaded.evaluating():
        first, second = flat(torch.randn(2, 3, size, size))[0]
    assert 0.1 < first.abs().max() < 100
    assert (first - second).abs().max() > 3e-3 * first.abs().max()


def test_an_untrained_detector_is_traced_and_verifies():
    report = exported("ssdlite320_mobilenet_v3_large", weights="none", args={"num_classes": 3})
    assert (report.method, [spec.name for spec in report.outputs]) == ("TorchScript", ["boxes", "scores", "labels"])
    on_rounding = ("tied_output", "noisy_output", "rounded_output")  # which of these appear depends on the processor
    assert [code for code in codes(report.warnings) if code not in on_rounding] == ["batch_fixed", "untrained_weights"]
    assert metadata().weights == "untrained"


def test_a_detector_that_proposes_no_region_gives_no_detections():
    args = {"num_classes": 3, "min_size": 96, "max_size": 96}
    report = exported("fasterrcnn_mobilenet_v3_large_320_fpn", weights="none", args=args)
    session = onnxruntime.InferenceSession(report.output)
    boxes, _, _ = session.run(None, {"images": np.full((1, 3, 96, 96), np.nan, np.float32)})
    assert boxes.shape == (0, 4)


def test_timm_uses_its_own_input_size():
    report = exported("timm:test_resnet", weights="none", opset=13)
    assert shapes(report.inputs) == {"x": ("batch", 3, 160, 160)}


def test_timm_never_puts_an_untrained_head_on_published_weights():
    assert "untrained" in refused("usage", "bad_arg", "timm:resnet18.a1_in1k", args={"num_classes": 10})


@pytest.mark.parametrize(("library", "source", "extra"), [("timm", "timm:x", "timm"), ("transformers", "hf:x", "hf")])
def test_a_missing_zoo_gives_the_install_command(library, source, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    assert f"pip install 'onnxport[{extra}]'" in refused("unavailable", "not_installed", source)


BERT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
TEXT = {"input_ids": ("batch", "sequence"), "attention_mask": ("batch", "sequence")}


def save_transformer(architecture, **options):
    import transformers

    kind = getattr(transformers, architecture)
    model = kind(kind.config_class(vocab_size=40, **options)).eval()
    model.save_pretrained("saved")
    return model


@pytest.mark.parametrize(
    ("architecture", "options", "outputs"),
    [
        ("BertModel", BERT, {"last_hidden_state": ("batch", "sequence", 8), "pooler_output": ("batch", 8)}),
        ("GPT2LMHeadModel", {"n_embd": 8, "n_layer": 1, "n_head": 2}, {"logits": ("batch", "sequence", 40)}),
        ("LlamaForCausalLM", BERT, {"logits": ("batch", "sequence", 40)}),
    ],
)
def test_encoders_and_decoders_have_a_dynamic_batch_and_sequence(architecture, options, outputs):
    save_transformer(architecture, **options)
    report = exported("hf:saved")
    assert shapes(report.inputs).items() >= TEXT.items()
    advice = [] if architecture == "BertModel" else ["task_available"]
    assert (shapes(report.outputs), codes(report.warnings)) == (outputs, advice)
    assert report.verification.sizes.keys() == {"batch", "sequence"}


def test_a_classifier_keeps_its_labels_and_other_inputs_follow_the_one_given():
    from tests.support.running import assert_computes

    model = save_transformer("BertForSequenceClassification", id2label={0: "no", 1: "yes"}, **BERT)
    report = exported("saved", "input_ids=1,4", opset=14)
    assert shapes(report.inputs) == dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (1, 4))
    assert (metadata().labels, metadata().sources) == (["no", "yes"], ["config.json", "model.safetensors"])
    feed = {"input_ids": [[5, 39, 7, 0]], "attention_mask": [[1, 1, 1, 0]], "token_type_ids": [[0, 0, 1, 1]]}
    want = model(**{name: torch.tensor(rows) for name, rows in feed.items()}).logits.detach().numpy()
    assert_computes("out.onnx", [{"inputs": {k: np.array(v) for k, v in feed.items()}, "outputs": {"logits": want}}])


def test_a_head_that_transformers_would_leave_untrained_is_refused():
    save_transformer("BertModel", **BERT)
    config = Path("saved/config.json")
    config.write_text(config.read_text().replace("BertModel", "BertForSequenceClassification"))
    assert "classifier.weight" in refused("invalid", "missing_weights", "hf:saved")


def test_a_repository_s_code_never_runs():
    Path("saved").mkdir()
    Path("saved/own.py").write_text("import os; os.mkdir('ran')")
    Path("saved/config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    refused("usage", "remote_code", "hf:saved")
    assert not Path("ran").exists()


@pytest.mark.hub
@pytest.mark.parametrize(
    ("source", "label"),
    [
        ("timm:resnet18.a1_in1k", "goldfish"),
        ("hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english", "POSITIVE"),
    ],
)
def test_published_models_verify_closely(source, label):
    report = exported(source, tolerance=1e-5, verify="require")
    assert (report.warnings, metadata().weights, metadata().labels[1]) == ([], "trained", label)
