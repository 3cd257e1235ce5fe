"""Choosing which of a manifest's models run here."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from fnmatch import fnmatchcase

from onnxport._base.problems import UsageError, did_you_mean, listing
from onnxport._smoke.manifest import Model


def matching(models: list[Model], patterns: Sequence[str]) -> list[Model]:
    """The models that match any pattern. A pattern that matches none is an error, since it is probably a typo."""
    chosen: set[str] = set()
    names = [model.name for model in models]
    for pattern in patterns:
        wanted = unicodedata.normalize("NFC", pattern).casefold()
        found = {name for name in names if wanted in name.casefold() or fnmatchcase(name.casefold(), wanted)}
        if not found:
            advice = did_you_mean(pattern, names) or f" The names are {listing(names)}."
            raise UsageError("no_models", f"-k {pattern} matches no model.{advice}")
        chosen |= found
    return [model for model in models if model.name in chosen or not patterns]


def shard_of(models: list[Model], shard: str) -> list[Model]:
    """Models are dealt out in the order of their names, so the split depends on nothing else."""
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", shard.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError("bad_option", f"--shard takes I/N with I from 1 to N, like 2/4, not {shard!r}.")
    chosen = set(sorted(model.name for model in models)[int(found[1]) - 1 :: int(found[2])])
    return [model for model in models if model.name in chosen]
