"""The command line exports a task in the child process, like any other PyTorch source."""

from pathlib import Path

import pytest

from tests.support.running import cli_json, codes

pytest.importorskip("transformers")
from tests.pytorch.hub.tiny import WORDS, exported, save, tokenizer

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("empty_folder")]


@pytest.fixture
def model():
    sizes = {"d_model": 8, "d_kv": 6, "d_ff": 8, "num_layers": 1, "num_heads": 2, "vocab_size": len(WORDS)}
    save("model", "T5ForConditionalGeneration", tokenizer(), **sizes, decoder_start_token_id=0)
    return "hf:model"


def test_the_folder_and_its_verification_are_those_of_this_process(model):
    code, document = cli_json("export", model, "--task", "auto", "-o", "apart")
    here = exported("model")
    assert code == 0
    assert document["verification"]["inputs"] == here.verification.inputs
    assert document["verification"]["sizes"] == here.verification.sizes
    assert Path("apart/onnxport.json").read_text() == Path("out/onnxport.json").read_text()  # it has each file's hash


def test_a_failure_tries_the_other_exporter_and_can_be_kept(model):
    code, document = cli_json("export", model, "--task", "auto", "-o", "out", "--tolerance", "0", "--keep-failed")
    assert (code, codes(document["problems"]), document["method"]) == (4, ["mismatch"], "dynamo")
    assert not Path("out").exists()
    assert Path("out.failed/encoder_model.onnx").exists()
    assert "other_exporter" in codes(document["warnings"])
