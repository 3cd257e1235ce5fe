"""A Chainer model over 2 GB, end to end: `python -m benchmarks.large_chainer`. It needs 7 GB of disk, 8 of memory."""

import tempfile
import zipfile
from pathlib import Path

import numpy as np

from benchmarks.large import export_move_and_run

WIDTH, LAYERS = 8192, 9
CODE = f"""
import chainer
import chainer.functions as F
import chainer.links as L


class Large(chainer.ChainList):
    def __init__(self):
        super().__init__(*[L.Linear({WIDTH}, {WIDTH}, nobias=True) for _ in range({LAYERS})])

    def forward(self, x):
        for layer in self:
            x = F.tanh(layer(x))
        return x
"""


def save_weights(path: Path) -> None:
    """As `save_npz` would, but one array at a time."""
    rng = np.random.default_rng(0)
    with zipfile.ZipFile(path, "w") as archive:
        for layer in range(LAYERS):
            with archive.open(f"{layer}/W.npy", "w", force_zip64=True) as member:
                np.save(member, rng.standard_normal((WIDTH, WIDTH), np.float32) * WIDTH**-0.5)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "net.py").write_text(CODE)
        save_weights(folder / "weights.npz")
        print(f"weights.npz: {(folder / 'weights.npz').stat().st_size:,} bytes")
        arguments = ["net.py:Large", "--weights", "weights.npz", "--input", f"x=batch,{WIDTH}"]
        export_move_and_run(folder, arguments, {"x": np.random.default_rng(0).standard_normal((2, WIDTH), np.float32)})


if __name__ == "__main__":
    main()
