"""Record the fixtures from the real CNTK: `python -m tests.cntk.record`."""

from pathlib import Path

import numpy as np

from tests.cntk import v1_writer
from tests.cntk.real import as_fixture, call
from tests.support.fixtures import Fixture, save_fixtures

RECORDINGS = Path(__file__).with_name("recordings.json.xz")
OLD_FILES = [
    *((v1_writer.classifier, version, ["z"]) for version in range(1, 32)),
    *((v1_writer.tagger, version, ["tags", "last"]) for version in (2, 3, 4, 8, 11, 12, 22, 24, 27)),
    (v1_writer.padded, 23, ["pooled", "cropped", "centred"]),
]


def old_files():
    """Files from our own v1 writer, with what CNTK makes of them."""
    requests = []
    for build, version, outputs in OLD_FILES:
        writer = v1_writer.Writer(version)
        file = np.frombuffer(build(writer), np.uint8)
        sizes = ((2, 4), (3, 6)) if build is v1_writer.tagger else ((2, 1), (1, 1))
        feeds = [writer.draw(*size, *writer.inputs["features"]) for size in sizes]
        requests.append({"file": file, "feeds": feeds, "outputs": outputs})
    for (build, version, _), request, answers in zip(OLD_FILES, requests, call("old_files", requests), strict=True):
        runs = [
            {"inputs": without_single_steps({"features": feed}), "outputs": without_single_steps(answer)}
            for feed, answer in zip(request["feeds"], answers, strict=True)
        ]
        files = {"model.cntk": request["file"].tobytes()}
        yield Fixture(f"v1_{build.__name__}_{version}", files, {"source": "model.cntk"}, runs)


def without_single_steps(arrays):
    return {name: array[:, 0] if array.shape[1] == 1 else array for name, array in arrays.items()}


if __name__ == "__main__":
    save_fixtures(RECORDINGS, [*map(as_fixture, call("catalogue")), *old_files(), as_fixture(call("unusual"))])
