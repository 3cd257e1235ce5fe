"""Tasks that take one call: what the folder answers is what Transformers' own pipelines answer."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

import onnxport
from onnxport._answers.tasks import rows
from onnxport_pytorch.hub.one_call import Picked
from onnxport_pytorch.hub.sentences import _POOLINGS
from tests.pytorch.hub.tiny import (
    BERT,
    SPEECH,
    TEXT,
    answered,
    exported,
    names,
    refused,
    save,
    save_recipe,
    tokenizer,
    unanswered,
    write_json,
    write_sound,
)

pytestmark = pytest.mark.slow

SENTENCE = "Who wrote a letter to Paris on the water"


def photo(width=40, height=30):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))
    image.save("photo.png")
    return image


def test_a_sentence_embedding_has_the_model_s_pooling_dense_layer_and_normalisation():
    words = tokenizer(segments=True)
    model = save("model", "BertForMaskedLM", words, **TEXT).bert  # it has no pooler, which the embedding does not need
    save_recipe("Pooling", "Dense", "Normalize")
    dense = {"in_features": 16, "out_features": 3, "bias": False}
    write_json("model/2_Dense/config.json", dense | {"activation_function": "torch.nn.modules.activation.Tanh"})
    save_file({"linear.weight": (weight := torch.randn(3, 16) / 4)}, "model/2_Dense/model.safetensors")
    report = exported("model")
    assert names(report.inputs) == ["input_ids", "attention_mask", "token_type_ids"]
    outputs = {spec.name: spec.shape for spec in report.outputs}
    tokens = ("batch", "sequence", 8)
    assert outputs == {"token_embeddings": tokens, "sentence_embedding": ("batch", 3), "last_hidden_state": tokens}
    assert Path("out/1_Pooling/config.json").exists()
    tokens = model(**words(SENTENCE, return_tensors="pt")).last_hidden_state[0].detach()
    want = torch.tanh(weight @ torch.cat([tokens[0], tokens.mean(0)]))
    run = answered(text=SENTENCE)
    np.testing.assert_allclose(run.arrays["sentence_embedding"][0], want / want.norm(), atol=1e-5)
    (heading,), (values,) = rows(run.answer)
    assert heading == "An embedding of the shape [3]"
    np.testing.assert_allclose([*map(float, values.split(","))], want / want.norm(), atol=1e-5)
    assert "at most 64" in unanswered("text_too_long", text=SENTENCE * 20)
    write_json("out/config_sentence_transformers.json", {"prompts": {"query": "who "}, "default_prompt_name": "query"})
    prompted = answered(text=SENTENCE.removeprefix("Who ")).arrays["sentence_embedding"]
    np.testing.assert_array_equal(prompted, run.arrays["sentence_embedding"])
    for question in ({}, {"text": ["a", "b"]}, {"image": photo() and "photo.png"}):
        assert onnxport.run("out", **question).problems[0].code == "wrong_input"


@pytest.mark.parametrize(
    ("pooling", "right", "left"),
    [
        ("cls", 1, -2),
        ("max", 1, 4),
        ("mean", -0.5, 1),
        ("mean_sqrt_len_tokens", -1 / 2**0.5, 2 / 2**0.5),
        ("weightedmean", -1, 2),
        ("lasttoken", -2, 4),
    ],
)
def test_each_pooling_leaves_out_the_padding(pooling, right, left):
    tokens, mask = torch.tensor([[1.0, -2, 4]] * 2), torch.tensor([[1.0, 1, 0], [0, 1, 1]])
    assert _POOLINGS[pooling](tokens[..., None], mask[..., None])[:, 0].tolist() == pytest.approx([right, left])


def test_a_step_that_is_not_known_is_refused_and_not_skipped():
    save("model", "BertModel", tokenizer(), **TEXT)
    save_recipe("Pooling", "Router")
    assert "Router" in refused("unsupported", "unsupported_module", "hf:model")


def test_a_pair_of_texts_is_classified():
    words = tokenizer(segments=True)
    model = save("model", "BertForSequenceClassification", words, **TEXT, id2label={0: "no", 1: "yes", 2: "maybe"})
    assert names(exported("model", verify="off").inputs) == ["input_ids", "attention_mask", "token_type_ids"]
    want = transformers.pipeline("text-classification", model, tokenizer=words, top_k=2)
    want = want([{"text": "paris", "text_pair": SENTENCE}])[0]
    found = answered(text=["paris", SENTENCE], top=2).answer.labels
    assert [(f.label, f.score) for f in found] == [(w["label"], pytest.approx(w["score"], abs=1e-5)) for w in want]


def test_every_gap_is_filled():
    model = save("model", "BertForMaskedLM", words := tokenizer(), **TEXT)
    exported("model", verify="off")
    want = transformers.pipeline("fill-mask", model, tokenizer=words, top_k=1)("the [MASK] of [MASK]")
    found = answered(text="the [MASK] of [MASK]", top=1).answer.labels
    assert [(f.label, f.text) for f in found] == [
        (want[0][0]["token_str"], "gap 1"),
        (want[1][0]["token_str"], "gap 2"),
    ]


def test_a_branch_on_the_length_is_found_and_never_exported_as_one_side(monkeypatch):
    def forward(self, **inputs):
        logits = self.transformer(**inputs).logits
        return {"logits": -logits if 170 < inputs["input_ids"].shape[1] < 190 else logits}

    monkeypatch.setattr(Picked, "forward", forward)
    save("model", "BertForSequenceClassification", tokenizer(), **TEXT | {"max_position_embeddings": 256})
    assert "sequence 171" in refused("mismatch", "mismatch", "hf:model")


def test_words_are_grouped_into_entities():
    words, labels = tokenizer(), dict(enumerate(["O", "B-PLACE", "I-PLACE", "I-THING"]))
    model = save("model", "BertForTokenClassification", words, **TEXT, id2label=labels)
    exported("model", task="ner", opset=14)
    want = transformers.pipeline("ner", model, tokenizer=words, aggregation_strategy="simple")(SENTENCE)
    assert want
    found = answered(text=SENTENCE).answer.labels
    assert [(f.label, f.text) for f in found] == [(w["entity_group"], SENTENCE[w["start"] : w["end"]]) for w in want]


def test_a_question_is_answered_from_its_context_in_half_precision():
    words = tokenizer(segments=True)
    model = save("model", "BertForQuestionAnswering", words, **TEXT | {"initializer_range": 0.2})
    assert {spec.dtype for spec in exported("model", args={"dtype": "float16"}).outputs} == {"float16"}
    result, context = model(**words("who", SENTENCE, return_tensors="pt")), SENTENCE.split()
    spans = [(first, last) for first in range(len(context)) for last in range(first, len(context))]
    first, last = max(spans, key=lambda at: result.start_logits[0, 3 + at[0]] + result.end_logits[0, 3 + at[1]])
    assert answered(text=["who", SENTENCE]).answer.text == " ".join(context[first : last + 1])


def test_image_features_take_the_processor_s_size_with_or_without_a_task():
    processor = transformers.BitImageProcessor(size={"shortest_edge": 48}, crop_size={"height": 32, "width": 32})
    model = save("model", "Dinov2Model", processor, hidden_size=8, num_hidden_layers=1, num_attention_heads=2,
                 image_size=64, patch_size=16)  # fmt: skip
    want = model(**processor(photo(), return_tensors="pt")).pooler_output.detach()
    report = exported("model", images="photo.png")
    assert (report.inputs[0].shape, report.verification.inputs[-1]) == (("batch", 3, 32, 32), "photo.png")
    np.testing.assert_allclose(answered(image="photo.png").arrays["pooler_output"], want, atol=1e-4)
    assert exported("model", "plain.onnx", task=None).inputs[0].shape == ("batch", 3, "height", "width")
    assert answered("plain.onnx", image="photo.png").inputs[0].shape == (1, 3, 32, 32)


def test_speech_is_transcribed_though_a_weight_for_training_is_missing():
    extractor = transformers.Wav2Vec2FeatureExtractor()
    model = save("model", "Wav2Vec2ForCTC", extractor, **SPEECH, initializer_range=0.5)
    write_json("vocab.json", {letter: index for index, letter in enumerate(["<pad>", "<s>", "</s>", "|", "A", "B"])})
    (letters := transformers.Wav2Vec2CTCTokenizer("vocab.json", unk_token="<pad>")).save_pretrained("model")
    weights = load_file("model/model.safetensors")
    del weights["wav2vec2.masked_spec_embed"]
    save_file(weights, "model/model.safetensors", {"format": "pt"})
    assert exported("model").inputs[0].shape == ("batch", "samples")
    logits = model(**extractor(write_sound("sound.wav", 0.5), sampling_rate=16000, return_tensors="pt")).logits
    assert answered(audio="sound.wav").answer.text == letters.decode(logits[0].argmax(-1)) != ""


@pytest.mark.parametrize(
    ("status", "code", "options"),
    [
        ("usage", "unknown_task", {"task": "text-clasification"}),
        ("usage", "wrong_task", {"task": "object-detection"}),
        ("invalid", "missing_weights", {"task": "text-classification"}),
        ("usage", "bad_option", {"inputs": "input_ids=1,4"}),
        ("usage", "bad_arg", {"args": {"dtype": "bfloat16"}}),
        ("usage", "bad_arg", {"args": {"dtype": "int8"}, "task": None}),
        ("usage", "bad_output_path", {"output": "out.onnx"}),
        ("usage", "output_is_input", {"output": "model"}),
    ],
)
def test_a_wrong_request_writes_nothing(status, code, options):
    save("model", "BertModel", **BERT, vocab_size=20)
    refused(status, code, "hf:model", **options)
    assert [path.name for path in Path().iterdir()] == ["model"]


def test_only_a_hugging_face_model_has_a_task():
    refused("usage", "bad_option", "resnet18")
    refused("usage", "bad_option", Path(__file__).parents[3] / "examples/cntk/digits.model")


@pytest.mark.hub
def test_the_smallest_published_embedding_ranks_sentences():
    assert exported("sentence-transformers/all-MiniLM-L6-v2").warnings == []
    texts = ("The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium.")
    vectors = np.vstack([answered(text=text).arrays["sentence_embedding"] for text in texts])
    # The similarities that Sentence Transformers' quickstart prints for this model.
    np.testing.assert_allclose(vectors @ vectors[0], [1.0, 0.6660, 0.1046], atol=1e-4)
