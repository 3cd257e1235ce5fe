"""Record the new and changed cases in the real Keras: python -m tests.keras.record"""

from pathlib import Path

from tests.keras.cases import CASES
from tests.keras.real import run_cases
from tests.support.recording import record_main

RECORDINGS = Path(__file__).with_name("layers.json.xz")


def digests():
    return {case.name: case.digest() for case in CASES}


def record(names):
    cases = [case for case in CASES if case.name in names]
    pairs = list(zip(cases, run_cases(cases), strict=True))
    if rejected := [f"Keras rejects {case.name}: {reply}" for case, reply in pairs if isinstance(reply, str)]:
        raise SystemExit("\n".join(rejected))
    return [case.fixture(reply) for case, reply in pairs]


if __name__ == "__main__":
    record_main({RECORDINGS: digests()}, record)
