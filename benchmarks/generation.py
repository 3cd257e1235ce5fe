"""A fused language model beside ONNX Runtime GenAI's builder: python -m benchmarks.generation PYTHON [MODEL]

PYTHON is an interpreter that has onnxruntime-genai, PyTorch and Transformers. MODEL is a name on the Hub, by default
SmolLM2-135M-Instruct. `optimize` sees paragraphs of Python's manual, and the files are measured on a chapter that it
did not see. Prints a Markdown table, and exits 1 if a target is missed.
"""

import math
import os
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import onnxport
from benchmarks.case import Command
from benchmarks.measure import measure
from onnxport._formats.onnx_file import input_specs, read_onnx
from onnxport._runtime.ort import Session

MODEL, CHAPTER = "HuggingFaceTB/SmolLM2-135M-Instruct", "compound"
PROMPT, STEPS, ROUNDS, TOKENS, LINES = 256, 32, 5, 1000, 64


class Decoder:
    """The builder's files take no positions, and do not declare the size of a head."""

    def __init__(self, folder: Path, head_size: int) -> None:
        self.session, self.specs = Session(folder / "model.onnx"), input_specs(read_onnx(folder / "model.onnx").model)
        pasts = (spec for spec in self.specs if spec.name.startswith("past"))
        self.empty = {spec.name: np.zeros((1, spec.shape[1], 0, head_size), np.float32) for spec in pasts}

    def step(self, ids: list[int], start: int, cache: dict) -> tuple[np.ndarray, dict]:
        end = start + len(ids)
        rows = {"input_ids": ids, "attention_mask": [1] * end, "position_ids": range(start, end)}
        feed = {spec.name: np.array([rows[spec.name]], np.int64) for spec in self.specs if spec.name in rows}
        results = self.session.run(feed | cache)
        return results["logits"][0], {name: results[name.replace("past_key_values", "present")] for name in cache}

    def tokens_a_second(self, ids: list[int]) -> float:
        cache, started = self.step(ids[:PROMPT], 0, self.empty)[1], time.perf_counter()
        for place in range(PROMPT, PROMPT + STEPS):
            cache = self.step([ids[place]], place, cache)[1]
        return STEPS / (time.perf_counter() - started)

    def perplexity(self, ids: list[int]) -> float:
        logits = self.step(ids, 0, self.empty)[0][:-1]
        logits -= logits.max(1, keepdims=True)
        return math.exp(np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), ids[1:]]))


def make_files(python: str, model: str, folder: Path) -> dict[str, object]:
    """The name of each folder, with what it cost to make."""
    onnxport.export(f"hf:{model}", folder / "float32", task="auto").raise_for_status()
    unseen = " ".join(topics[CHAPTER].split())
    parts = sorted({" ".join(part.split()) for topic in topics.values() for part in topic.split("\n\n")})
    lines = [part for part in parts if 250 < len(part) < 900 and part[0].isalpha() and part not in unseen]
    (folder / "texts.txt").write_text("\n".join(lines[:: len(lines) // LINES][:LINES]), encoding="utf-8")
    costs = {"float32": ""}
    for precision in ("int8", "int4"):
        words = ["optimize", "float32", "--fuse", "--precision", precision, "--text-file", "texts.txt", "-o", precision]
        costs[precision] = measure(Command([sys.executable, "-m", "onnxport", *words]), folder)
    for precision in ("fp32", "int4"):
        words = [
            "-m",
            model,
            "-o",
            f"builder-{precision}",
            "-p",
            precision,
            "-e",
            "cpu",
            "--extra_options",
            "hf_token=false",
        ]
        command = Command([python, "-m", "onnxruntime_genai.models.builder", *words], {"ORT_DISABLE_TELEMETRY": "1"})
        costs[f"builder-{precision}"] = measure(command, folder)
    return costs


def main(python: str, model: str = MODEL) -> int:
    from tokenizers import Tokenizer

    with tempfile.TemporaryDirectory() as name:
        costs = make_files(os.path.abspath(python), model, folder := Path(name))
        tokenizer = Tokenizer.from_file(str(folder / "float32/tokenizer.json"))
        ids = tokenizer.encode(" ".join(topics[CHAPTER].split())[:9000]).ids[:TOKENS]
        head_size = input_specs(read_onnx(folder / "float32/model.onnx").model)[-1].shape[3]
        decoders = {key: Decoder(folder / key, head_size) for key in costs}
        rounds = [{key: decoder.tokens_a_second(ids) for key, decoder in decoders.items()} for _ in range(ROUNDS)]
        speeds = {key: max(each[key] for each in rounds) for key in costs}
        perplexities = {key: decoder.perplexity(ids) for key, decoder in decoders.items()}
        sizes = {key: sum(path.stat().st_size for path in (folder / key).glob("model.onnx*")) for key in costs}
    print("| File | Tokens a second | Perplexity | Size | To make |\n|---|--:|--:|--:|--:|")
    for key, cost in costs.items():
        print(f"| {key} | {speeds[key]:.0f} | {perplexities[key]:.2f} | {sizes[key] / 1e6:.0f} MB | {cost} |")
    targets = {
        "int8 is 1.7 times as fast as the builder's float32": speeds["int8"] >= 1.7 * speeds["builder-fp32"],
        "int8 has at most 1.02 of the perplexity": perplexities["int8"] <= 1.02 * perplexities["float32"],
        "int4 has 0.85 of the builder's speed": speeds["int4"] >= 0.85 * speeds["builder-int4"],
        "int4 has at most 0.9 of the builder's perplexity": perplexities["int4"] <= 0.9 * perplexities["builder-int4"],
        "int4 has at most a quarter of the size": sizes["int4"] <= sizes["float32"] / 4,
        "each takes under 3 minutes and 3 GB": all(
            x.seconds < 180 and x.peak_bytes < 3e9 for x in (costs["int8"], costs["int4"])
        ),
    }
    for target in (target for target, is_met in targets.items() if not is_met):
        print(f"Missed: {target}.")
    return int(not all(targets.values()))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if 1 < len(sys.argv) < 4 else __doc__)
