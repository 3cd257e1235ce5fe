"""Windows, long rope, experts and hybrid models: the graph follows Transformers, or verification notices."""

import math
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import onnxport
from onnxport._inputs.texts import completed
from onnxport._runtime.ort import OrtError, Session
from onnxport_pytorch.hub import caching, experts
from tests.pytorch.hub.tiny import HYBRIDS, TEXT, answered, edit_json, exported, names, refused, save, tokenizer

pytestmark = pytest.mark.slow

DECODER = TEXT | {"bos_token_id": None, "eos_token_id": None, "pad_token_id": 0, "num_key_value_heads": 1}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0, 1.0], "long_factor": [3.0, 9.0]}


def saved(architecture, **options):
    return save("model", architecture, tokenizer(marks=False), **DECODER | options)


def assert_continues_alike(model, prompt="the capital of France is", count=12, **options):
    inputs = tokenizer(marks=False)(prompt, return_tensors="pt")
    want = model.generate(**inputs, max_new_tokens=count, **options)[0, -count:].tolist()
    assert len(set(want)) > 1
    assert answered(text=prompt, max_tokens=count).arrays["tokens"].tolist() == want


@pytest.mark.parametrize(("window", "axis"), [(300, "sequence"), (4096, "past")])
def test_verification_goes_past_the_window_and_sees_one_that_is_ignored(window, axis, monkeypatch):
    saved("MistralForCausalLM", sliding_window=window, max_position_embeddings=8192)
    assert max(exported("model").verification.sizes[axis]) > window
    right = caching.CausalDecoder.forward

    def without_window(self, **inputs):
        with monkeypatch.context() as patch:
            patch.setattr(self.transformer.config, "sliding_window", 8192)
            return right(self, **inputs)

    monkeypatch.setattr(caching.CausalDecoder, "forward", without_window)
    monkeypatch.setattr("onnxport_pytorch.hub.task_model.TaskModel.change_exporter", lambda _: False)
    refused("mismatch", "mismatch", "hf:model")


def test_a_long_rope_model_starts_its_cache_again_as_generate_does():
    model = saved("Phi3ForCausalLM", original_max_position_embeddings=8, rope_parameters=LONG_ROPE)
    report = exported("model")
    assert (report.method, [warning.code for warning in report.warnings]) == ("TorchScript", ["cache_restart"])
    assert_continues_alike(model)
    feed = {"input_ids": np.array([[5]]), "attention_mask": np.ones((1, 9), np.int64), "position_ids": np.array([[8]])}
    feed |= {f"past_key_values.0.{part}": np.ones((1, 1, 8, 4), np.float32) for part in ("key", "value")}
    with pytest.raises(OrtError, match="feed all of it again"):
        Session("out/model.onnx").run(feed)


def test_dynamic_rope_stretches_past_the_length_that_was_trained():
    rope = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 4.0}
    model = saved("LlamaForCausalLM", max_position_embeddings=32, rope_parameters=rope)
    exported("model")
    assert_continues_alike(model, count=60)


@pytest.mark.parametrize("architecture", ["MixtralForCausalLM", "GptOssForCausalLM"])
def test_each_expert_has_matrices_of_its_own(architecture):
    model = saved(architecture, **EXPERTS, head_dim=4)
    assert exported("model").method == "TorchScript"
    weights = [tensor for tensor in onnx.load("out/model.onnx").graph.initializer if ".experts." in tensor.name]
    assert (sum("bias" not in tensor.name for tensor in weights), {len(tensor.dims) for tensor in weights}) == (8, {2})
    assert_continues_alike(model)


def test_experts_are_verified_against_transformers_own_code_also_without_a_task(monkeypatch):
    saved("MixtralForCausalLM", **EXPERTS)
    exported("model", "out.onnx", None)
    right = experts._grouped
    monkeypatch.setattr(experts, "_grouped", lambda layer, x, choices, shares: right(layer, x, 3 - choices, shares))
    monkeypatch.setattr("onnxport_pytorch.hub.task_model.TaskModel.change_exporter", lambda _: False)
    refused("mismatch", "mismatch", "hf:model")


@pytest.mark.parametrize(
    ("architecture", "states"),
    [
        ("Lfm2ForCausalLM", ["0.conv"]),
        ("Qwen3NextForCausalLM", ["0.conv", "0.recurrent"]),
        ("BambaForCausalLM", ["0.conv", "0.ssm"]),
        ("MambaForCausalLM", ["0.conv", "0.ssm"]),
    ],
)
def test_a_hybrid_model_carries_its_state_beside_the_cache(architecture, states):
    model = saved(architecture, **HYBRIDS[architecture])
    edit_json("model/config.json", time_step_limit=[0.0, math.inf])  # as Transformers 4 wrote it
    model.generation_config.num_beams = 2
    model.generation_config.save_pretrained("model")
    report = exported("model")
    assert names(report.inputs)[-len(states) :] == [f"past_key_values.{state}" for state in states]
    assert "Infinity" not in Path("out/config.json").read_text()
    assert not Path("out/genai_config.json").exists()
    assert_continues_alike(model, "who wrote the letter to Paris " * 5)
    assert onnxport.check("out", strict=True).problems == []
    onnxport.optimize("out", "half", precision="fp16").raise_for_status()


def test_a_recurrence_s_projections_stay_outside_its_loop():
    saved("Qwen3NextForCausalLM", **HYBRIDS["Qwen3NextForCausalLM"])
    exported("model", verify="off")
    (loop,) = (node for node in onnx.load("out/model.onnx").graph.node if node.op_type == "Scan")
    body = onnx.helper.get_node_attr_value(loop, "body")
    assert [name for node in body.node for name in node.input if "proj.weight" in name or "in_proj" in name] == []


def test_a_state_may_be_more_precise_than_the_model():
    """The graph is compared with float32 here, since PyTorch's own float16 is the noisier of the two."""
    model = saved("Qwen3NextForCausalLM", **HYBRIDS["Qwen3NextForCausalLM"], initializer_range=0.1)
    specs = exported("model", args={"dtype": "float16"}, verify="off").inputs
    assert [spec.dtype for spec in specs[-2:]] == ["float16", "float32"]
    ids = torch.arange(1, 20)[None]
    got, want = Session("out/model.onnx").run(completed({"input_ids": ids.numpy()}, specs)), model(ids).logits.detach()
    np.testing.assert_allclose(got["logits"], want, atol=1e-2 * float(want.abs().max()))


def test_a_model_with_another_kind_of_state_is_refused():
    save("model", "RwkvForCausalLM", hidden_size=8, num_hidden_layers=2, vocab_size=20)
    refused("unsupported", "unsupported_cache", "hf:model")


def test_positions_may_turn_in_complex_numbers():
    model = saved("Llama4ForCausalLM", num_local_experts=2, intermediate_size_mlp=8, head_dim=4)
    exported("model")
    assert_continues_alike(model)


def test_axes_counted_from_the_end_need_no_slower_exporter():
    saved("Cohere2ForCausalLM")
    assert exported("model").method == "TorchScript"
