"""A repository's own code runs only on request, and then not in the caller's process."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.pytorch.hub.tiny import TEXT, answered, edit_json, exported, refused, save, tokenizer, unanswered

pytestmark = pytest.mark.slow

CODE = """
import os, pathlib, transformers

pathlib.Path("ran").write_text(str(os.getpid()))


class OwnConfig(transformers.BertConfig):
    model_type = "own"


class Rater(transformers.BertForSequenceClassification):
    config_class = OwnConfig

    def forward(self, input_ids, attention_mask):
        result = super().forward(input_ids, attention_mask)
        result.logits = -result.logits
        return result


class OwnTokenizer(transformers.PreTrainedTokenizerFast):
    def __call__(self, text, *more, **options):
        return super().__call__("the " + text, *more, **options)
"""


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setenv("HF_MODULES_CACHE", os.path.abspath("modules"))
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", os.path.abspath("modules"))
    model = save("model", "BertForSequenceClassification", tokenizer(), **TEXT)
    Path("model/own.py").write_text(CODE)
    named = {"AutoConfig": "own.OwnConfig", "AutoModelForSequenceClassification": "own.Rater"}
    edit_json("model/config.json", model_type="own", architectures=["Rater"], auto_map=named)
    return model


def test_the_model_s_code_runs_in_a_child_and_the_folder_needs_none_of_it(model, in_a_child):
    assert "--trust-remote-code" in refused("usage", "remote_code", "hf:model")
    assert not Path("ran").exists()
    Path("model/train.py").write_text("TOKEN = 'secret'")
    assert exported("model", trust_remote_code=True).task == "text-classification"
    assert [path.name for path in Path("out").glob("*.py")] == ["own.py"]
    assert int(Path("ran").read_text()) != os.getpid()
    Path("ran").unlink()
    with torch.no_grad():
        want = -model(**tokenizer()("a letter", return_tensors="pt")).logits
    np.testing.assert_allclose(answered(text="a letter").arrays["logits"], want, atol=1e-5)
    assert not Path("ran").exists()


def test_run_asks_before_it_runs_a_tokenizer_s_code(model, in_a_child):
    edit_json("model/config.json", architectures=["BertForSequenceClassification"])  # which the own class replaces
    edit_json("model/tokenizer_config.json", auto_map={"AutoTokenizer": [None, "own.OwnTokenizer"]})
    exported("model", trust_remote_code=True)
    Path("ran").unlink()
    assert "--trust-remote-code" in unanswered("remote_code", text="letter")
    assert not Path("ran").exists()
    with torch.no_grad():
        want = -model(**tokenizer()("the letter", return_tensors="pt")).logits
    np.testing.assert_allclose(answered(text="letter", trust_remote_code=True).arrays["logits"], want, atol=1e-5)


def test_a_loader_of_its_own_cannot_hide_a_missing_weight(model, in_a_child):
    loader = """
def load(cls, name, config, **_):
    import safetensors.torch

    model = cls(config)
    model.load_state_dict(safetensors.torch.load_file(f"{name}/model.safetensors"), strict=False)
    return model

Rater.from_pretrained = classmethod(load)
"""
    Path("model/own.py").write_text(CODE + loader)
    exported("model", trust_remote_code=True)
    model.bert.save_pretrained("body")
    os.replace("body/model.safetensors", "model/model.safetensors")
    refused("invalid", "missing_weights", "hf:model", trust_remote_code=True)


def test_a_library_that_the_code_lacks_is_named(model, in_a_child):
    Path("model/own.py").write_text(f"import no_such_library\n{CODE}")
    assert "pip install no_such_library" in refused("unavailable", "not_installed", "hf:model", trust_remote_code=True)


@pytest.mark.parametrize("options", [{"trust_remote_code": True}, {"revision": "main"}])
def test_the_hub_s_options_are_not_dropped_for_another_source(options, in_a_child):
    refused("usage", "unused_option", "resnet18", "out.onnx", None, **options)
