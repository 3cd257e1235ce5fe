"""`export --task` beside optimum: time, memory, the folder's size, and generation from each folder.

    python -m benchmarks.tasks --optimum PYTHON [MODEL...]

PYTHON is the interpreter of an environment with `optimum-onnx[onnxruntime]`. optimum's client generates from both
folders, so the graphs are all that differs. The run fails if our folder gives other tokens than Transformers does.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.case import Command
from benchmarks.measure import measure

MODELS = ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
CLIENT = Path(__file__).with_name("tasks_client.py")


def generate(python: str, client: str, model: str, folder: object) -> dict:
    done = subprocess.run([python, "-P", CLIENT, client, model, str(folder)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{client} cannot generate from {folder}:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def compare(model: str, python: str, home: Path) -> bool:
    eager = generate(python, "eager", model, model)  # this also downloads the model, outside the timings
    commands = {
        "onnxport": [sys.executable, "-m", "onnxport", "export", f"hf:{model}", "--task", "auto", "-o", "onnxport/"],
        "optimum": [python, "-m", "optimum.exporters.onnx", "--model", model, "optimum"],
    }
    figures, tokens = {}, {}
    for name, words in commands.items():
        cost = measure(Command(words), home)
        size = sum(path.stat().st_size for path in (home / name).rglob("*"))
        run = generate(python, "optimum", model, home / name)
        figures[name], tokens[name] = (cost.seconds, cost.peak_bytes, size, run["rate"]), run["tokens"]
        print(f"| {model} | {name} | {cost} | {size / 1e6:,.0f} MB | {run['rate']:.0f} | {eager['rate']:.0f} |")
    time, memory, size, rate = (ours / theirs for ours, theirs in zip(*figures.values(), strict=True))
    print(f"| {model} | ratio | {time:.2f}, {memory:.2f} | {size:.2f} | {rate:.2f} | |", flush=True)
    return tokens["onnxport"] == eager["tokens"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--optimum", required=True, metavar="PYTHON")
    parser.add_argument("models", nargs="*", default=MODELS)
    options = parser.parse_args()
    print("| Model | Exporter | Export | Folder | Tokens a second | In eager PyTorch |\n|---|---|---|---|---|---|")
    for model in options.models:
        with tempfile.TemporaryDirectory() as home:
            if not compare(model, str(Path(options.optimum).absolute()), Path(home)):
                raise SystemExit(f"our folder for {model} gives other tokens than Transformers")


if __name__ == "__main__":
    main()
