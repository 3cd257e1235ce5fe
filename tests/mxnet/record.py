"""Record the new and changed cases in the real MXNet: python -m tests.mxnet.record"""

import json
from pathlib import Path

from tests.mxnet.cases import CASES, sampling
from tests.mxnet.files import MATRIX, STORED
from tests.mxnet.real import call
from tests.support.recording import record_main

RECORDINGS = Path(__file__).with_name("operators.json.xz")
DRAWN = Path(__file__).with_name("sampling.json.xz")


def digests(cases=CASES):
    return {case.name: case.digest() for case in cases}


def record(names):
    cases = [case for case in [*CASES, *sampling.CASES] if case.name in names]
    replies = call("recording", [case.request() for case in cases])
    pairs = list(zip(cases, replies, strict=True))
    if rejected := [f"MXNet rejects {case.name}: {reply}" for case, reply in pairs if isinstance(reply, str)]:
        raise SystemExit("\n".join(rejected))
    return [case.fixture(reply) for case, reply in pairs]


def record_weight_files():
    files = call("storing", {"matrix": MATRIX})
    STORED.write_text(json.dumps({name: content.tobytes().hex() for name, content in files.items()}, indent=1) + "\n")


if __name__ == "__main__":
    record_main({RECORDINGS: digests(), DRAWN: digests(sampling.CASES)}, record)
    record_weight_files()
