"""How close a model of lower precision must stay to the original, and the figures that reports give for that."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from onnxport._answers.accuracy import Change
from onnxport._base.problems import Problem, Report, UsageError, add_new, listing
from onnxport._verify.answers import Agreement
from onnxport._verify.columns import Columns
from onnxport._verify.perplexity import Perplexity
from onnxport._verify.similarity import Similarity, show_similarity

PRECISIONS = ("fp16", "int8", "int4")
_MIN_SIMILARITY = {"fp16": 0.999, "int8": 0.99, "int4": 0.98}
_MAX_PERPLEXITY = {"fp16": 1.01, "int8": 1.02, "int4": 1.25}
_MIN_AGREEMENT = 0.95
_ALWAYS = 0.5
"""The least similarity where none is asked for. It stops NaN, and other shapes."""
BESIDE_PERPLEXITY = 0.9
"""The least similarity of a language model in int4, where its perplexity does not speak for every output."""


class Shortfall(NamedTuple):
    cause: str
    remedy: str
    """The change of an option that would accept it."""
    excess: float
    """How many times as far off the result is as it may be."""
    output: str | None = None


@dataclass(kw_only=True)
class LoweredReport(Report):
    """The fields that `optimize` and `compare` share."""

    similarity: float | None = None
    """The least cosine with the original, over all samples and outputs."""
    min_similarity: float | None = None
    top_class_agreement: float | None = None
    """The share of all top classes that are the same, near ties included."""
    agreement: float | None = None
    """The share of the decisive answers that are kept, for the output that keeps fewest."""
    min_agreement: float | None = None
    decisive_answers: int = 0
    answer_kind: str | None = None
    """What those answers are, such as `top classes` or `detections`."""
    perplexity: Perplexity | None = None
    max_perplexity: float | None = None
    changed: list[Change] = field(default_factory=list)
    """The photos whose likeliest class changed."""
    max_error: float | None = None
    """The largest error on the samples, as a share of the original's largest value."""


@dataclass(frozen=True)
class Criteria:
    """A limit that the user did not give is None, and goes by the precision."""

    precision: str | None = None
    min_similarity: float | None = None
    min_agreement: float | None = None
    max_perplexity: float | None = None

    def __post_init__(self) -> None:
        if (least := self.min_similarity) is not None and not 0 < least <= 1:
            message = f"--min-similarity takes a number above 0 and up to 1, like 0.99, not {least}."
            raise UsageError("bad_option", message)
        if (least := self.min_agreement) is not None and not 0 <= least <= 1:
            raise UsageError("bad_option", f"--min-agreement takes a share from 0 to 1, like 0.95, not {least}.")
        if (most := self.max_perplexity) is not None and not 1 <= most < math.inf:
            message = f"--max-perplexity takes a multiple of the original's from 1 up, like 1.02, not {most}."
            raise UsageError("bad_option", message)

    @property
    def given(self) -> list[str]:
        """The options that the user gave."""
        limits = {"--min-similarity": self.min_similarity, "--min-agreement": self.min_agreement}
        return [flag for flag, x in (limits | {"--max-perplexity": self.max_perplexity}).items() if x is not None]

    def require_use(self, found: Similarity) -> None:
        if self.max_perplexity is not None and not found.perplexity:
            message = "--max-perplexity is for a model that predicts the next token, on samples of several tokens."
            raise UsageError("bad_option", message, advice="Leave it out.")

    def agreement(self, found: Similarity) -> Agreement | None:
        """In four bits a language model picks another token wherever several fit, which its perplexity measures."""
        return found.confident if self.precision == "int4" else found.agreement

    def limits(self, found: Similarity) -> tuple[float | None, float, float]:
        """The least similarity, the least agreement and the largest perplexity.

        A language model needs no similarity, since most of its logits are for tokens that it never chooses.
        """
        precision = self.precision or "int8"
        usual = BESIDE_PERPLEXITY if precision == "int4" and found.perplexity else _MIN_SIMILARITY[precision]
        least = self.min_similarity or (None if found.is_only_text else usual)
        agreement = _MIN_AGREEMENT if self.min_agreement is None else self.min_agreement
        return least, agreement, self.max_perplexity or _MAX_PERPLEXITY[precision]

    def shortfalls(self, found: Similarity, *, with_margin: bool = False) -> list[Shortfall]:
        """Everything in which the result is not close enough, its answers first.

        With the margin, the share of answers that is kept must pass the limit by its standard error, or at most by half
        the way to 1. The share that is expected on other samples must then meet the limit too.
        """
        (least, least_kept, most), kept, shortfalls = self.limits(found), self.agreement(found), []
        share = kept.share if kept else 1.0
        if kept and with_margin:
            error = math.sqrt(least_kept * (1 - least_kept) / kept.decisive)
            share = min(share - min(error, (1 - least_kept) / 2), kept.expected)
        if kept and share < least_kept:
            cause = f"{kept.output!r} keeps {kept.kept:,} of {kept.decisive:,} decisive {kept.kind}"
            cause += f" ({show_agreement(kept.share)}), below {100 * least_kept:g}%"
            excess = 1 + (least_kept - share) / (1 - _MIN_AGREEMENT)
            shortfalls.append(Shortfall(cause, "lower --min-agreement", excess, kept.output))
        if (grown := found.perplexity) and grown.ratio > most:
            cause = f"the perplexity grows from {grown.original:.4g} to {grown.result:.4g}"
            cause += f", which is {show_growth(grown.ratio)} times and above {most:g}"
            shortfalls.append(Shortfall(cause, "raise --max-perplexity", (grown.ratio - 1) / (most - 1 + 1e-9)))
        return shortfalls + dissimilarity(found, least or _ALWAYS)

    def describe(self, found: Similarity, report: LoweredReport) -> None:
        """Write the figures into the report."""
        report.similarity, report.max_error = found.similarity, found.max_error
        report.top_class_agreement, report.perplexity = found.top_class_agreement, found.perplexity
        kept = self.agreement(found)
        report.agreement, report.decisive_answers = (kept.share, kept.decisive) if kept else (None, 0)
        report.answer_kind = kept.kind if kept else None

    def describe_limits(self, found: Similarity, report: LoweredReport) -> None:
        report.min_similarity, report.min_agreement, most = self.limits(found)
        report.max_perplexity = most if found.perplexity else None
        if self.min_agreement and not self.agreement(found):
            message = "--min-agreement had no effect, since no output holds classes, labels or detections."
            add_new(
                report.warnings, [Problem("no_answers", f"{message} If one holds classes, name them with --labels.")]
            )


def dissimilarity(found: Similarity, least: float) -> list[Shortfall]:
    """Lengths and columns may be twice as far off as directions may, and always by float32's own error."""
    allowed, remedy = 2 * math.sqrt(2 * (1 - least)) + 1e-4, "lower --min-similarity"
    if found.output and found.similarity < least:
        cause = f"the similarity of {found.output!r} is {show_similarity(found.similarity)}, below {least:g}"
        return [Shortfall(cause, remedy, (1 - found.similarity) / (1 - least + 1e-12), found.output)]
    if (growth := abs(math.log(found.scale))) > allowed:
        cause = f"the results point the same way, but one is {found.scale:.3g} times as large"
        return [Shortfall(cause, remedy, growth / allowed, found.output)]
    if (columns := found.columns).harm > allowed:
        return [Shortfall(str(columns), remedy, columns.harm / allowed, columns.output)]
    return []


def dissimilarity_of_one(found: Similarity, least: float) -> list[Shortfall]:
    """For a single input, which shows neither how the columns vary nor a share of answers."""
    return dissimilarity(replace(found, columns=Columns(), output=found.output or "the labels"), least)


def causes(shortfalls: list[Shortfall]) -> str:
    return ", and ".join(shortfall.cause for shortfall in shortfalls)


def remedies(shortfalls: list[Shortfall]) -> str:
    return listing(dict.fromkeys(shortfall.remedy for shortfall in shortfalls))


def show_agreement(share: float) -> str:
    """Rounded down, like a similarity."""
    return f"{math.floor(round(share * 1e3, 6)) / 10:.1f}%"


def show_growth(ratio: float) -> str:
    return f"{math.ceil(round(ratio * 1e3, 2)) / 1e3:.3f}" if math.isfinite(ratio) else "inf"
