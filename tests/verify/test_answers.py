"""What a result of lower precision must keep."""

import numpy as np
import pytest

from onnxport._verify.criteria import Criteria
from onnxport._verify.purpose import Purpose
from onnxport._verify.similarity import Tally
from tests.optimize.models import normal


def judged(got, want, *, rows=None, feed=None, purpose=None, precision="int8"):
    """The figures, and the options that would have to change."""
    got, want = (side if isinstance(side, dict) else {"y": side} for side in (got, want))
    found = Tally(purpose).add(got, want, rows or len(next(iter(want.values()))), feed).result()
    return found, [shortfall.remedy.partition("--")[2] for shortfall in Criteria(precision).shortfalls(found)]


WANT = normal(4, 6)


@pytest.mark.parametrize(
    ("got", "want", "meets"),
    [
        (WANT * 1.01, WANT, True),
        (WANT * 2, WANT, False),
        (np.concatenate([WANT[:3], -WANT[3:] / 100]), np.concatenate([WANT[:3], WANT[3:] / 100]), False),
        (np.where(WANT > 1, np.nan, WANT), WANT, False),
        (np.where(WANT > 1, -np.inf, WANT), np.where(WANT > 1, -np.inf, WANT), True),
        (WANT[:, :5], WANT, False),
        (WANT * 0, WANT, False),
        (WANT * 0, WANT * 0, True),
        (np.abs(WANT[::-1, :1]), np.abs(WANT[:, :1]), False),
        (np.array([900, 901, 902, 903]), np.array([900, 901, 902, 904]), False),
    ],
)
def test_similarity_sees_what_one_cosine_would_not(got, want, meets):
    assert (not judged(got, want)[1]) == meets


def test_other_top_classes_fail_at_a_high_cosine():
    want = normal(400, 1000)
    found, short = judged(want + normal(400, 1000, seed=1, scale=0.11), want)
    assert found.similarity > 0.99
    assert short == ["min-agreement"]


@pytest.mark.parametrize("are_chances", [False, True])
def test_near_ties_may_go_either_way(are_chances):
    want = normal(200, 50).repeat(2, axis=1) + normal(200, 100, scale=1e-3)
    want[:40, 0] = 9
    got = want + normal(200, 100, seed=1, scale=1e-2)
    found, short = judged(*(np.exp(x) / np.exp(x).sum(1, keepdims=True) if are_chances else x for x in (got, want)))
    assert found.top_class_agreement < 0.7
    assert (found.agreement.kept, found.agreement.decisive, short) == (40, 40, [])


def test_an_embedding_has_no_top_class():
    want = normal(400, 384)
    got = want + normal(400, 384, seed=1, scale=0.11)
    assert judged({"sentence_embedding": got}, {"sentence_embedding": want})[1] == []
    assert judged(*(x / np.linalg.norm(x, axis=1, keepdims=True) for x in (got, want)))[1] == []


@pytest.mark.parametrize("shape", [(4, 3, 16, 16), (4, 21, 16, 16), (4, 16, 16, 5), (400, 1000, 1, 1)])
def test_classes_are_found_whatever_the_output_is_called(shape):
    want = normal(*shape)
    found = judged({"pool10": want + normal(*shape, seed=1, scale=0.1)}, {"pool10": want})[0]
    assert found.agreement.kind == "top classes"
    assert 0.8 < found.agreement.share < 0.99


@pytest.mark.parametrize(("width", "short"), [(384, []), (4, ["min-similarity"])])
def test_a_dead_feature_may_underflow_but_a_small_figure_may_not(width, short):
    want = normal(8, 20, width)
    want[..., 3] *= 1e-9
    assert judged(want.astype("e").astype("f"), want, precision="fp16")[1] == short


def test_a_picture_has_no_top_class():
    want = normal(4, 1, 16, 16) + normal(4, 3, 16, 16, scale=0.05)
    assert judged(want + normal(4, 3, 16, 16, seed=1, scale=0.05), want)[1] == []


def test_the_search_aims_for_a_margin_where_answers_are_few():
    want = np.arange(24)
    found = judged(want * (want != 5), want)[0]
    assert not Criteria("int8").shortfalls(found)
    assert Criteria("int8").shortfalls(found, with_margin=True)


def test_the_search_does_not_trust_luck():
    """The large errors happen to fall on the samples that can bear them."""
    want = np.float32([[5, 0, 0]] * 12 + [[0, 0.2, 0]] * 12) + normal(24, 3, scale=0.01)
    found = judged(want - np.float32([[0.3, 0, 0]] * 12 + [[0, 0, 0]] * 12), want)[0]
    assert (found.agreement.share, found.agreement.expected) == (1, 0.75)


def test_the_background_does_not_hide_a_lost_object():
    want = np.zeros((2, 64, 64), np.int64)
    want[:, :4, :4] = 3
    found, short = judged(want * 0, want)
    assert (found.agreement.kept, found.agreement.decisive, short) == (0, 32, ["min-agreement"])


def test_rare_scores_beside_boxes():
    want = np.concatenate([300 + normal(2, 4, 500, scale=100), np.full((2, 8, 500), 1e-3, "f")], axis=1)
    want[:, 6, :10] = 0.6
    got = want.copy()
    got[:, 6, :10] = 0.58
    assert judged(got, want)[1] == []
    got[0, 6, :3] = 0.48
    found, short = judged(got, want)
    assert (found.agreement.kept, found.agreement.decisive, short) == (17, 20, ["min-agreement"])


CORNERS = np.abs(normal(30, 2, scale=300))
BOXES = np.hstack([CORNERS, CORNERS + 40])
SCORES = np.linspace(0.95, 0.05, 30, dtype="f")
CLASSES = np.arange(30) % 3
LAYOUTS = {
    "three outputs": lambda b, s, c: {"boxes": b, "labels": c, "scores": s},
    "no classes": lambda b, s, c: {"boxes": b + 500 * c[:, None], "scores": s},
    "YOLO": lambda b, s, c: {"rows": np.column_stack([b, s, c])[None]},
    "YOLO with points": lambda b, s, c: {"rows": np.column_stack([b, s, c, b])[None]},
    "YOLOv7": lambda b, s, c: {"rows": np.column_stack([c * 0, b, c, s])},
    "SSD": lambda b, s, c: {"rows": np.column_stack([c * 0, c, s, b / 1000])[None, None]},
    "padded": lambda b, s, c: {
        "rows": np.pad(np.column_stack([c, s, b]), ((0, 40 - len(b)), (0, 0)), constant_values=-1)
    },
    "centres": lambda b, s, c: {"boxes": np.hstack([b[:, :2], b[:, 2:] - b[:, :2]]), "labels": c, "scores": s},
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_detections_are_judged_by_those_that_are_kept(layout):
    want = layout(BOXES, SCORES, CLASSES)

    def shortfalls(rows, boxes=BOXES + 1, scores=SCORES + 0.02, classes=CLASSES):
        got = layout(boxes[rows], scores[rows], classes[rows])
        return judged(got, want, rows=1, purpose=Purpose(None, set(want), set(want)))[1]

    every = np.arange(30)
    assert shortfalls(every[:24][::-1]) == []  # in another order, and without the faint ones
    assert "min-agreement" in shortfalls(every[3:])
    assert "min-agreement" in shortfalls(every[:0])
    assert "min-agreement" in shortfalls(every, boxes=BOXES + 25)
    assert "min-agreement" in shortfalls(every, scores=SCORES / 2)
    assert "min-agreement" in shortfalls(every, classes=(CLASSES + 1) % 3)
    assert "min-agreement" in shortfalls(np.r_[:30, :3])  # three are found twice


IDS = np.random.default_rng(0).integers(0, 200, (8, 50))


def language_model(sureness):
    """Logits near -100 that favour the token that really follows."""
    return normal(8, 50, 200) + sureness * np.eye(200, dtype="f")[np.roll(IDS, -1, axis=1)] - 100


def test_perplexity_is_that_of_the_tokens_that_are_not_padding():
    want, got, mask = language_model(8), language_model(7), np.ones_like(IDS)
    mask[:, :10], got[:, :10] = 0, 0
    found, short = judged({"logits": got}, {"logits": want}, feed={"input_ids": IDS, "attention_mask": mask})
    chances = np.exp(want[:, 10:-1].astype(float) + 100)
    right = np.take_along_axis(chances / chances.sum(2, keepdims=True), IDS[:, 11:, None], 2)
    assert found.perplexity.original == pytest.approx(np.exp(-np.log(right).mean()), rel=1e-4)
    assert (found.perplexity.tokens, short) == (8 * 39, ["max-perplexity"])
    assert Criteria("int4").shortfalls(found) == []


def test_an_untrained_language_model_is_not_excused_by_its_perplexity():
    want, got = normal(8, 50, 200, scale=0.1), normal(8, 50, 200, seed=1, scale=0.1)
    options = {"feed": {"input_ids": IDS}, "purpose": Purpose(has_cache=True), "precision": "int4"}
    found, short = judged({"logits": got}, {"logits": want}, **options)
    assert found.perplexity.ratio < 1.25
    assert short == ["min-similarity"]


def test_a_model_that_fills_gaps_has_no_perplexity():
    want = normal(8, 50, 200) + 9 * np.eye(200, dtype="f")[IDS]
    assert judged({"logits": want}, {"logits": want}, feed={"input_ids": IDS})[0].perplexity is None
