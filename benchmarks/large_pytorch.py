"""A PyTorch model over 2 GB, end to end: `python -m benchmarks.large_pytorch`.

It is exported, verified against eager PyTorch, moved, checked and run again. That needs 5 GB of disk and 8 GB of
memory.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.large import export_move_and_run

WIDTH, LAYERS = 8192, 9
NET = f"""
import torch
from torch import nn

def make():
    layers = [(nn.Linear({WIDTH}, {WIDTH}), nn.LayerNorm({WIDTH}), nn.Tanh()) for _ in range({LAYERS})]
    return nn.Sequential(*(module for layer in layers for module in layer))

if __name__ == "__main__":
    torch.manual_seed(0)
    torch.save(make().state_dict(), "net.pt")
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "net.py").write_text(NET)
        subprocess.run([sys.executable, "net.py"], cwd=folder, check=True)
        print(f"net.pt: {(folder / 'net.pt').stat().st_size:,} bytes")
        arguments = ("net.py:make", "--weights", "net.pt", "--input", f"x=batch,{WIDTH}")
        export_move_and_run(folder, arguments, {"x": np.random.default_rng(0).standard_normal((2, WIDTH), np.float32)})


if __name__ == "__main__":
    main()
