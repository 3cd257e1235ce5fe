"""Each task that the docs list is exported, verified and run, and answers as Transformers does on PyTorch."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import onnxport
from onnxport._runtime.ort import Session
from onnxport_pytorch.hub import table
from tests.pytorch.hub.tiny import (
    SPEECH,
    TEXT,
    VIT,
    WORDS,
    answered,
    exported,
    names,
    save,
    save_recipe,
    tokenizer,
    unanswered,
    write_json,
    write_sound,
)

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[3] / "docs/hugging-face.md").read_text(encoding="utf-8")
DOCUMENTED = re.findall(r"^\| `([a-z2-]+)` \|", PAGE.partition("## Tasks")[2].partition("\n## ")[0], re.M)
SENTENCE, SQUARE = "Who wrote a letter to Paris", {"height": 8, "width": 8}
ENDLESS = {"bos_token_id": 2, "eos_token_id": None, "pad_token_id": 0}
HALVES = {"d_model": 8, "init_std": 0.5} | {
    f"{half}_{key}": size
    for half in ("encoder", "decoder")
    for key, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 8}.items()
}


@pytest.fixture
def photo():
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (4, 5, 3), np.uint8)).resize((40, 24))
    image.save("photo.png")
    return image


def pipeline(task, *arguments, **options):
    return transformers.pipeline(task, "model")(*arguments, **options)


def scores(labels):
    return [(found.label, pytest.approx(found.score, abs=1e-4)) for found in labels]


def ranked(results, key="label"):
    return [(item[key], item["score"]) for item in results]


def sentence_similarity(photo):
    model = save("model", "BertModel", words := tokenizer(), **TEXT)
    save_recipe("Pooling")
    yield {"text": SENTENCE}
    tokens = model(**words(SENTENCE, return_tensors="pt"))[0][0]
    yield (
        lambda run: run.arrays["sentence_embedding"][0],
        pytest.approx(torch.cat([tokens[0], tokens.mean(0)]), abs=1e-4),
    )


def feature_extraction(photo):
    save("model", "BertModel", tokenizer(), **TEXT)
    yield {"text": SENTENCE}
    want = np.array(pipeline("feature-extraction", SENTENCE))
    yield lambda run: run.arrays["last_hidden_state"], pytest.approx(want, abs=1e-4)


def text_classification(photo):
    save("model", "BertForSequenceClassification", tokenizer(), **TEXT, num_labels=1, problem_type="regression")
    yield {"text": SENTENCE}
    yield lambda run: scores(run.answer.labels), ranked(pipeline("text-classification", SENTENCE))


def token_classification(photo):
    save("model", "BertForTokenClassification", tokenizer(), **TEXT, id2label={0: "B-A", 1: "I-A", 2: "B-B"})
    yield {"text": SENTENCE}
    want = pipeline("token-classification", SENTENCE, aggregation_strategy="first")
    yield lambda run: scores(run.answer.labels), ranked(want, "entity_group")


def question_answering(photo):
    model = save("model", "BertForQuestionAnswering", words := tokenizer(segments=True), **TEXT)
    yield {"text": ["who", SENTENCE]}
    want = model(**words("who", SENTENCE, return_tensors="pt")).end_logits.numpy()
    yield lambda run: run.arrays["end_logits"], pytest.approx(want, abs=1e-4)


def fill_mask(photo):
    save("model", "BertForMaskedLM", tokenizer(), **TEXT)
    yield {"text": "the [MASK] is"}
    yield lambda run: scores(run.answer.labels), ranked(pipeline("fill-mask", "the [MASK] is"), "token_str")


def text_generation(photo):
    model = save("model", "LlamaForCausalLM", words := tokenizer(marks=False), **TEXT | ENDLESS)
    yield {"text": SENTENCE, "max_tokens": 6}
    want = model.generate(**words(SENTENCE, return_tensors="pt"), max_new_tokens=6)[0, -6:].tolist()
    yield lambda run: run.arrays["tokens"].tolist(), want


def text2text_generation(photo):
    ids = ENDLESS | {"decoder_start_token_id": 2, "forced_eos_token_id": None, "vocab_size": len(WORDS)}
    model = save("model", "PegasusForConditionalGeneration", words := tokenizer(), **HALVES, **ids)
    yield {"text": SENTENCE, "max_tokens": 6}
    want = model.generate(**words(SENTENCE, return_tensors="pt"), max_new_tokens=6)[0, -6:].tolist()
    yield lambda run: run.arrays["tokens"].tolist(), want


def image_classification(photo):
    save("model", "ViTForImageClassification", transformers.ViTImageProcessor(size=SQUARE), **VIT, num_labels=7)
    yield {"image": "photo.png"}
    yield lambda run: scores(run.answer.labels), ranked(pipeline("image-classification", photo))


def image_feature_extraction(photo):
    pixels = transformers.ViTImageProcessor(size=SQUARE)
    model = save("model", "CLIPVisionModelWithProjection", pixels, **VIT, projection_dim=3)
    yield {"image": "photo.png"}
    want = model(**pixels(photo, return_tensors="pt")).image_embeds.numpy()
    yield lambda run: run.arrays["image_embeds"], pytest.approx(want, abs=1e-4)


def object_detection(photo):
    pixels = transformers.YolosImageProcessor(size={"shortest_edge": 32, "longest_edge": 64})
    sizes = VIT | {"image_size": [32, 48], "patch_size": 16, "num_detection_tokens": 4}
    save("model", "YolosForObjectDetection", pixels, **sizes)
    yield {"image": "photo.png", "min_score": 0.0}
    want = sorted(pipeline("object-detection", photo, threshold=0.0), key=lambda item: -item["score"])
    boxes = [list(item["box"].values()) for item in want]
    yield (
        lambda run: (scores(run.answer.labels), [list(map(int, found.box)) for found in run.answer.labels]),
        (ranked(want), boxes),
    )


def semantic_segmentation(photo):
    sizes = {"depths": [1] * 4, "hidden_sizes": [4, 4, 5, 8], "decoder_hidden_size": 4, "initializer_range": 0.5}
    pixels = transformers.SegformerImageProcessor(size={"height": 64, "width": 64})
    save("model", "SegformerForSemanticSegmentation", pixels, **sizes, num_labels=4)
    yield {"image": "photo.png"}
    want = {item["label"]: np.mean(item["mask"]) / 255 for item in pipeline("image-segmentation", photo)}
    assert len(want) > 1
    yield lambda run: {found.label: found.score for found in run.answer.labels if found.score}, pytest.approx(want)


def depth_estimation(photo):
    backbone = VIT | {"model_type": "dinov2", "num_hidden_layers": 2, "initializer_range": 0.1, "patch_size": 16}
    backbone |= {"image_size": 32, "out_indices": [1, 2], "reshape_hidden_states": False}
    neck = {"reassemble_hidden_size": 8, "reassemble_factors": [2, 1], "neck_hidden_sizes": [4, 8], "patch_size": 16}
    pixels = transformers.DPTImageProcessor(
        size={"height": 64, "width": 64}, keep_aspect_ratio=True, ensure_multiple_of=16
    )
    settings = {
        "backbone_config": backbone,
        "fusion_hidden_size": 8,
        "depth_estimation_type": "metric",
        "initializer_range": 0.2,
    }
    save("model", "DepthAnythingForDepthEstimation", pixels, **neck, **settings)
    yield {"image": "photo.png", "draw": "depth.png"}
    want = pipeline("depth-estimation", photo)
    assert np.abs(np.asarray(Image.open("depth.png"), int) - want["depth"]).max() <= 1
    yield lambda run: run.arrays["depth"], pytest.approx(want["predicted_depth"].numpy(), abs=1e-4)


def save_clip():
    pixels = transformers.CLIPImageProcessor(size={"shortest_edge": 8}, crop_size=SQUARE)
    tokenizer().save_pretrained("model")
    return save("model", "CLIPModel", pixels, text_config=TEXT | {"eos_token_id": 3}, vision_config=VIT), pixels


def zero_shot_image_classification(photo):
    save_clip()
    yield {"image": "photo.png", "text": (labels := ["water", "the capital of France", "a letter"])}
    assert "at most 64" in unanswered("text_too_long", image="photo.png", text="we " * 64)
    want = pipeline("zero-shot-image-classification", photo, candidate_labels=labels)
    yield lambda run: scores(run.answer.labels), ranked(want)


def image_to_text(photo):
    decoder = HALVES | {"model_type": "trocr", "vocab_size": len(WORDS), "is_decoder": True} | ENDLESS
    parts = {"encoder": VIT | {"model_type": "vit"}, "decoder": decoder, "decoder_start_token_id": 2, "pad_token_id": 0}
    model = save("model", "VisionEncoderDecoderModel", pixels := transformers.ViTImageProcessor(size=SQUARE), **parts)
    model.encoder.pooler = None  # as TrOCR was published
    for part in (model, tokenizer()):
        part.save_pretrained("model")
    yield {"image": "photo.png", "max_tokens": 6}
    want = model.generate(**pixels(photo, return_tensors="pt"), max_new_tokens=6)[0, -6:].tolist()
    yield lambda run: run.arrays["tokens"].tolist(), want


def audio_classification(photo):
    extractor = transformers.Wav2Vec2FeatureExtractor()
    save("model", "Wav2Vec2ForSequenceClassification", extractor, **SPEECH, num_labels=3, initializer_range=0.2)
    sound = write_sound("sound.wav", 0.5)
    yield {"audio": "sound.wav"}
    yield lambda run: scores(run.answer.labels), ranked(pipeline("audio-classification", sound))


def automatic_speech_recognition(photo):
    save("model", "Wav2Vec2ForCTC", transformers.Wav2Vec2FeatureExtractor(), **SPEECH, initializer_range=0.5)
    write_json("vocab.json", {letter: index for index, letter in enumerate(["<pad>", "C", "D", "|", "A", "B"])})
    transformers.Wav2Vec2CTCTokenizer("vocab.json", unk_token="<pad>").save_pretrained("model")
    sound = write_sound("sound.wav", 0.5)
    yield {"audio": "sound.wav"}
    yield lambda run: run.answer.text, pipeline("automatic-speech-recognition", sound)["text"]


def test_the_docs_list_every_task():
    assert sorted(DOCUMENTED) == sorted(table.NAMES)


@pytest.mark.parametrize("task", DOCUMENTED)
def test_a_task_answers_as_transformers_does(task, photo):
    """A case saves its model and gives the question. Then it gives how to read the answer, and what that must be."""
    case = globals()[task.replace("-", "_")](photo)
    question = next(case)
    assert exported("model").task == task
    run = answered(**question)
    with torch.no_grad():
        read, want = next(case)
    assert read(run) == want
    assert onnxport.check("out").problems == []


@pytest.mark.parametrize("task", ["auto", None])
def test_photos_and_texts_have_axes_of_their_own(task):
    model, _ = save_clip()
    exported("model", "out" if task else "out.onnx", task)
    feed = dict(
        tokenizer()(["a letter", "water"], padding=True, return_tensors="pt"), pixel_values=torch.randn(5, 3, 8, 8)
    )
    got = Session("out/model.onnx" if task else "out.onnx").run({name: x.numpy() for name, x in feed.items()})
    np.testing.assert_allclose(got["logits_per_image"], model(**feed).logits_per_image.detach(), atol=1e-3)


def test_a_paired_model_is_lowered_on_photos_and_texts(photo):
    save_clip()
    exported("model")
    Path("texts.txt").write_text("water\na letter\nthe capital")
    lowered = onnxport.optimize("out", precision="fp16", images="photo.png", text_file="texts.txt", min_similarity=0.99)
    assert lowered.raise_for_status().samples == 3


def test_each_side_of_a_paired_model_is_a_task_of_its_own(photo):
    model, pixels = save_clip()
    want = model(**tokenizer()(SENTENCE, return_tensors="pt"), **pixels(photo, return_tensors="pt"))
    for task, medium, given in (
        ("feature-extraction", "text", SENTENCE),
        ("image-feature-extraction", "image", "photo.png"),
    ):
        name = f"{medium}_embeds"
        assert names(exported("model", task=task).outputs) == [name]
        (got,) = answered(**{medium: given}).arrays[name]
        np.testing.assert_allclose(got / np.linalg.norm(got), want[name][0].detach(), atol=1e-5)
