"""Time `capture` against its script and the same `export`. It exits 1 past the script's time plus 1.2 exports."""

import sys
import tempfile
from pathlib import Path

import torch
import torchvision

from benchmarks.case import Command
from benchmarks.measure import measure, typical

NET = "import torchvision\n\ndef build():\n    return torchvision.models.resnet18()\n"
DEMO = """
import torch
import net

model = net.build().eval()
model.load_state_dict(torch.load("weights.pt"))
with torch.no_grad():
    for index in range(3):
        model(torch.load(f"{index}.pt"))
"""
COMMANDS = {
    "script": "demo.py",
    "export": "-m onnxport export net.py:build --weights weights.pt --data 0.pt --data 1.pt --data 2.pt -o out.onnx",
    "capture": "-m onnxport capture -o out.onnx -- demo.py",
}


def main() -> bool:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "net.py").write_text(NET)
        (folder / "demo.py").write_text(DEMO)
        torch.save(torchvision.models.resnet18().state_dict(), folder / "weights.pt")
        for index in range(3):
            torch.save(torch.rand(1, 3, 224, 224), folder / f"{index}.pt")
        costs = {
            label: typical([measure(Command([sys.executable, *line.split()]), folder) for _ in range(3)])
            for label, line in COMMANDS.items()
        }
    for label, cost in costs.items():
        print(f"{label}: {cost}")
    return costs["capture"].seconds <= costs["script"].seconds + 1.2 * costs["export"].seconds


if __name__ == "__main__":
    sys.exit(not main())
