"""`optimize` beside ONNX Runtime's default recipes, on unseen inputs: python -m benchmarks.optimize PHOTOS [MODEL...]

PHOTOS is a folder of two or more photos. Half of them give the samples that each method sees, and the other half
those on which it is measured. MODEL is `resnet18`, `minilm`, or an ONNX file of an image model; the default is the
first two, which need the `timm` and `hf` extras. Prints a Markdown table for each.
"""

import functools
import logging
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx

import onnxport
from onnxport._formats.onnx_file import read_onnx
from onnxport._inputs.feeding import load_feed
from onnxport._inputs.photo_files import photo_files
from onnxport._inputs.photo_reading import open_photo
from onnxport._runtime.ort import Session, onnxruntime
from onnxport._runtime.timing import latencies

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SOURCES = {"resnet18": "timm:resnet18.a1_in1k", "minilm": f"hf:{MINILM}"}
SAMPLES = 32
TOKENS = 64


def crops(model: Path, photos: list[str], folder: Path) -> dict[str, np.ndarray]:
    """Seeded crops of the photos, prepared as the model's metadata says."""
    file, rng = read_onnx(model), np.random.default_rng(0)
    feeds = []
    for index in range(SAMPLES):
        photo, share = open_photo(photos[index % len(photos)]), rng.uniform(0.6, 1)
        corner = rng.uniform(0, 1 - share, 2) * photo.size
        photo.crop((*corner, *(corner + share * np.array(photo.size)))).save(folder / "crop.bmp")
        feeds.append(load_feed(file, {"image": folder / "crop.bmp"}).arrays)
    return {name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]}


def paragraphs(half: int) -> dict[str, np.ndarray]:
    """Paragraphs of Python's own manual, as tokens."""
    from pydoc_data.topics import topics

    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(MINILM)
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS)
    texts = sorted({part for topic in topics.values() for part in topic.split("\n\n") if len(part) > 200})
    texts = [text for text in texts if text[0].isalpha()][half::2]
    rows = tokenizer.encode_batch(texts[:: len(texts) // SAMPLES][:SAMPLES])
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(row, field) for row in rows]) for name, field in fields.items()}


def one_by_one(arrays: dict[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
    return [{name: array[row : row + 1] for name, array in arrays.items()} for row in range(SAMPLES)]


def ours(precision: str, model: Path, output: Path, seen, fuse: bool = False) -> str:
    return onnxport.optimize(model, output, precision=precision, fuse=fuse, data=seen).raise_for_status().steps[-1]


def default(kind: str, model: Path, output: Path, seen) -> None:
    onnxruntime()  # turns its telemetry off
    from onnxruntime import quantization
    from onnxruntime.transformers.float16 import convert_float_to_float16

    if kind == "float16":
        onnx.save(convert_float_to_float16(onnx.load(model), keep_io_types=True), output)
    elif kind == "dynamic":
        quantization.quantize_dynamic(model, output)
    else:
        reader = SimpleNamespace(get_next=functools.partial(next, iter(one_by_one(seen)), None))
        quantization.quantize_static(model, output, reader)


METHODS = {
    **{f"onnxport {precision}": functools.partial(ours, precision) for precision in ("fp16", "int8", "int4")},
    "onnxport int8, fused": functools.partial(ours, "int8", fuse=True),
    **{f"ONNX Runtime's {kind}": functools.partial(default, kind) for kind in ("float16", "dynamic", "static")},
}


def cosine(got: np.ndarray, want: np.ndarray) -> float:
    got, want = got.astype(float).ravel(), want.astype(float).ravel()
    return got @ want / np.linalg.norm(got) / np.linalg.norm(want)


def measure(name: str, photos: list[str], folder: Path) -> None:
    model = folder / "model.onnx"
    if name in SOURCES:
        onnxport.export(SOURCES[name], model, verify="off").raise_for_status()
    else:
        onnx.save(onnx.load(name), model)
    seen, unseen = (paragraphs(half) if name == "minilm" else crops(model, photos[half::2], folder) for half in (0, 1))
    feeds, original = one_by_one(unseen), Session(model, threads=1)
    wanted = [original.run(feed) for feed in feeds]
    print(f"\n| {Path(name).stem} | Size | Least cosine | Same top class | Speed | Seconds to make | Recipe |")
    print("|---" * 7 + "|")
    for index, (title, method) in enumerate(METHODS.items()):
        output, started = folder / f"{index}.onnx", time.perf_counter()
        try:
            recipe = method(model, output, seen)
            seconds = time.perf_counter() - started
            session = Session(output, threads=1)
            results = [session.run(feed) for feed in feeds]
        except Exception as error:
            print(f"| {title} | fails: {' '.join(str(error).split())[:100]} | | | | | |", flush=True)
            continue
        pairs = [(got[key], want[key]) for got, want in zip(results, wanted, strict=True) for key in want]
        same = "" if name == "minilm" else f"{np.mean([got.argmax() == want.argmax() for got, want in pairs]):.0%}"
        before, after = latencies([functools.partial(each.run, feeds[0]) for each in (original, session)])
        size, least = output.stat().st_size / model.stat().st_size, min(cosine(*pair) for pair in pairs)
        cells = (title, f"{size:.2f}", f"{least:.5f}", same, f"{before / after:.2f}x", f"{seconds:.0f}", recipe or "")
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> int:
    if len(sys.argv) < 2 or len(photos := photo_files(sys.argv[1:2], [])) < 2:
        print(__doc__, file=sys.stderr)
        return 2
    logging.disable(logging.WARNING)
    for name in sys.argv[2:] or SOURCES:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, photos, Path(folder))
    return 0


if __name__ == "__main__":
    sys.exit(main())
