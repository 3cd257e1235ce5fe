"""A CNTK model over 2 GB, end to end: `python -m benchmarks.large_cntk`. It needs 8 GB of disk and 8 of memory."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.large import export_move_and_run
from onnxport._formats.sniff import head
from tests.cntk.real import call

WIDTH, LAYERS = 8192, 9


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "model.cntk")
        call("large", {"path": str(source), "width": WIDTH, "layers": LAYERS})
        if head(source, 4) != b"ktnc":
            raise SystemExit("CNTK did not write its large container")
        print(f"{source.name}: {source.stat().st_size:,} bytes")
        feed = {"x": np.random.default_rng(0).standard_normal((2, WIDTH), np.float32)}
        export_move_and_run(source.parent, [source.name], feed)


if __name__ == "__main__":
    main()
