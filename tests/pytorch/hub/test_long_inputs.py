"""`run` uses all of a long text or sound, or refuses it and gives the limit."""

import numpy as np
import pytest
import torch
import transformers

from onnxport_pytorch.hub import windows
from tests.pytorch.hub.tiny import BERT, TEXT, WORDS, answered, exported, save, tokenizer, unanswered, write_sound

pytestmark = pytest.mark.slow

SHORT = TEXT | {"max_position_embeddings": 24, "initializer_range": 0.02}
FILLER = "the capital of France is " * 9


def save_pointing_at_paris(architecture, head, **options):
    model = save("model", architecture, tokenizer(segments=True), **SHORT, **options)
    with torch.no_grad():
        model.bert.embeddings.word_embeddings.weight[:] = torch.eye(8)[[int(word == "paris") for word in WORDS]]
        getattr(model, head).weight[:] = 5 * torch.eye(8)[[int(head == "qa_outputs"), 1]]
    model.save_pretrained("model")
    exported("model", verify="off")


def test_an_answer_is_found_anywhere_in_a_long_context():
    save_pointing_at_paris("BertForQuestionAnswering", "qa_outputs")
    for context in (f"PARIS {FILLER}", f"{FILLER} PARIS {FILLER}", f"{FILLER} PARIS"):
        assert answered(text=["who is paris", context]).answer.text == "PARIS"
    assert "24 tokens" in unanswered("text_too_long", text=[FILLER, "paris"])
    assert "--top" in unanswered("unused_option", text=["who", "paris"], top=2)


def test_each_entity_of_a_long_text_is_found_once():
    save_pointing_at_paris("BertForTokenClassification", "classifier", id2label={0: "O", 1: "B-PLACE"})
    spellings = ["Paris", "PARIS", "paris", "pAris"]
    assert [found.text for found in answered(text=f" {FILLER}".join(spellings)).answer.labels] == spellings


def test_the_limit_leaves_out_the_positions_that_a_model_reserves():
    options = SHORT | {"pad_token_id": 1, "num_labels": 1, "problem_type": "regression"}
    model = save("model", "RobertaForSequenceClassification", words := tokenizer(), **options)
    exported("model", verify="off")
    want = model(**words("we " * 20, return_tensors="pt")).logits.item()
    assert answered(text="we " * 20).answer.labels[0].score == pytest.approx(want, abs=1e-6)
    assert "23 tokens, and the model reads at most 22" in unanswered("text_too_long", text=["we " * 10] * 2)


def test_a_classifier_hears_all_of_a_sound_that_its_extractor_would_cut():
    sizes = {"max_length": 64, "num_mel_bins": 16}  # 0.655 seconds
    extractor = transformers.ASTFeatureExtractor(**sizes)
    model = save("model", "ASTForAudioClassification", extractor, **BERT, **sizes, initializer_range=0.5)
    exported("model", verify="off")
    write_sound("sound.wav", 0.64)
    assert answered(audio="sound.wav").warnings == []
    sound, size = write_sound("sound.wav", 1), windows.samples_heard(extractor, 16000)
    assert size == pytest.approx(0.655 * 16000, abs=80)
    want = model(**extractor([sound[:size], sound[-size:]], sampling_rate=16000, return_tensors="pt")).logits.detach()
    report = answered(audio="sound.wav")
    assert [warning.code for warning in report.warnings] == ["windows_joined"]
    np.testing.assert_allclose(report.arrays["logits"][0], want.mean(0), atol=1e-4)
    assert (want[0] - want[1]).abs().max() > 1e-3


def test_a_long_sound_is_split_in_its_pauses():
    sound = np.ones(7000, np.float32)
    sound[2700:2750] = 0
    first, second, third = windows.pieces(sound, 3000)
    assert 2700 < len(first) < 2750
    assert len(second) == 3000
    np.testing.assert_array_equal(np.concatenate([first, second, third]), sound)
