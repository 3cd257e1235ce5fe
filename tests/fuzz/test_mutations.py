"""A quick, seeded cousin of the fuzzer."""

import random

import pytest

from tests.fuzz.targets import TARGETS

pytestmark = pytest.mark.slow

TRAPS = [b"\xff" * 9 + b"\x01", b"\xff\xff\xff\x7f", b"\x00", b"-1", b"99999999999", b"{", b'"', b"nan"]


def mutate(data, rng):
    start = rng.randrange(len(data))
    end = start + rng.choice([1, 1, 1, 2, 4, 8, 40])
    filling = rng.choice(
        [b"", rng.choice(TRAPS), rng.randbytes(end - start), bytes([data[start] ^ 1 << rng.randrange(8)])]
    )
    return data[:start] if rng.random() < 0.1 else data[:start] + filling + data[end:]


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_input_ends_in_a_result_or_a_clear_error(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    target, rng = TARGETS[name], random.Random(name)
    seeds = target.seeds()
    assert seeds
    for _ in range(400):
        target.run(mutate(rng.choice(seeds), rng))
