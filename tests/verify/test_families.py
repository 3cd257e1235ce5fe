"""The benchmark's families of small models: every right form agrees, and every wrong one differs."""

import pytest

from benchmarks import mutants
from benchmarks.mutant_families import FAMILIES
from onnxport._base import registry


@pytest.mark.parametrize(
    ("seed", "routes"),
    [(0, mutants.ROUTES[:3]), pytest.param(1, mutants.ROUTES, marks=pytest.mark.slow)],
    ids=["export", "every command"],
)
@pytest.mark.parametrize("name", FAMILIES)
def test_the_verdict_is_right(name, seed, routes, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "load", lambda group, name: mutants.MutantExporter)
    found = list(mutants.verdicts_of(name, seed, tmp_path, routes))
    assert [row for row in found if row[3] != ("agrees" if row[2] else "differs")] == []
    assert {is_right for _, _, is_right, _ in found} == {True, False}
