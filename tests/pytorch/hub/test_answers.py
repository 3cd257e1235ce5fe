"""Chat templates, embeddings, and the boxes of DETR's kind, against Transformers itself."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import onnxport
from onnxport._answers.detections import find_detections
from tests.pytorch.hub.tiny import TEXT, VIT, answered, edit_json, exported, save, save_recipe, tokenizer, unanswered
from tests.support.running import codes

pytestmark = pytest.mark.slow
TEMPLATE = (
    "[CLS]{% for turn in messages %} {{ turn.content }} [SEP]{% endfor %}{% if add_generation_prompt %} to{% endif %}"
)


def test_a_chat_model_gets_its_template_once():
    (words := tokenizer()).chat_template = TEMPLATE
    words.add_special_tokens({"cls_token": "[CLS]", "sep_token": "[SEP]"})
    model = save("model", "LlamaForCausalLM", words, **TEXT, eos_token_id=None)
    exported("model")

    def reply(ids):
        return model.generate(torch.tensor([ids]), max_new_tokens=8, do_sample=False)[0, len(ids) :].tolist()

    def tokens(text, **options):
        return answered(text=text, max_tokens=8, **options).arrays["tokens"].tolist()

    chat = words.apply_chat_template(
        [{"role": "user", "content": "who wrote"}], add_generation_prompt=True, return_dict=True
    )
    assert tokens("who wrote") == reply(chat["input_ids"]) != reply(words("who wrote")["input_ids"])
    assert tokens("who wrote", chat_template=False) == reply(words("who wrote")["input_ids"])
    assert tokens("[CLS] who wrote") == reply(words("[CLS] who wrote")["input_ids"])
    edit_json("out/tokenizer_config.json", bos_token="[CLS]")
    assert tokens("[CLS] who wrote [SEP] to") == reply(chat["input_ids"])


def test_an_embedding_is_printed_and_saved_as_a_recording():
    model = save("model", "BertModel", words := tokenizer(), **TEXT)
    save_recipe("Pooling")
    exported("model")
    report = answered(text="who wrote a letter", save="io.npz")
    states = model(**words("who wrote a letter", return_tensors="pt")).last_hidden_state[0].detach()
    np.testing.assert_allclose(
        report.to_dict()["answer"]["embedding"], torch.cat([states[0], states.mean(0)]), atol=1e-5
    )
    assert np.load("io.npz")["out/sentence_embedding"][0].tolist() == report.answer.embedding
    assert onnxport.compare("out", data="io.npz", runtimes="onnxruntime").reference == "recorded"
    unanswered("unused_option", text="who", min_score=0.5)
    unanswered("output_is_input", text="who", save="out/config.json")


def test_a_folder_answers_for_each_photo_and_draws_its_boxes():
    processor = transformers.YolosImageProcessor(size={"height": 8, "width": 8})
    save("model", "YolosForObjectDetection", processor, **VIT | {"image_size": (8, 8)}, num_detection_tokens=3)
    exported("model")
    photos = [Image.new("RGB", (90, 60), colour) for colour in ("teal", "white")]
    alone = [answered(image=photo, min_score=0, draw="boxes.png").answer for photo in photos]
    assert [part.answer for part in answered(image=photos, min_score=0).photos] == alone
    assert (len(alone[1].labels), Image.open("boxes.png").size) == (3, (90, 60))
    assert len(Image.open("boxes.png").getcolors(10_000)) > 1
    none = answered(image=photos[0], min_score=1)
    assert (none.answer.labels, codes(none.warnings)) == ([], ["low_scores"])


@pytest.mark.parametrize("labels", [None, [*"abcde"]])
@pytest.mark.parametrize("family", ["Detr", "ConditionalDetr"])
def test_queries_are_read_as_their_own_processor_reads_them(family, labels):
    rng = np.random.default_rng(0)
    logits = rng.normal(-6, 1, (1, 12, 6 if family == "Detr" else 5)).astype(np.float32)
    logits[0, :, 5:] = 5
    logits[0, 3, 2], logits[0, 7, 0] = (6, 5.5) if family == "Detr" else (2, 0.5)
    outputs = {"logits": logits, "pred_boxes": rng.uniform(0.2, 0.4, (1, 12, 4)).astype(np.float32)}
    tensors = SimpleNamespace(**{name: torch.tensor(array) for name, array in outputs.items()})
    processor = getattr(transformers, f"{family}ImageProcessor")()
    (want,) = processor.post_process_object_detection(tensors, threshold=0.3, target_sizes=[(1, 1)])
    found = [x for x in find_detections(outputs, labels) if x.score > 0.3]
    assert [x.index for x in found] == want["labels"].tolist() == [2, 0]
    np.testing.assert_allclose([x.score for x in found], want["scores"], rtol=1e-5)
    np.testing.assert_allclose([x.box for x in found], want["boxes"], rtol=1e-5)
