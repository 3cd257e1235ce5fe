"""Time onnxport against each framework's own exporter: python -m benchmarks.export

Needs the `pytorch` extra and `onnxport env install caffe2 cntk chainer keras mxnet tensorflow`.
Exits 1 if a minimum is missed.
"""

import argparse
import compileall
import multiprocessing
import pkgutil
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from statistics import median

import benchmarks.cases
from benchmarks.case import Case, Command
from benchmarks.measure import Cost, measure, typical

ONNXPORT = str(Path(sys.executable).with_name("onnxport"))


def all_cases() -> dict[str, Case]:
    modules = (import_module(f"benchmarks.cases.{m.name}") for m in pkgutil.iter_modules(benchmarks.cases.__path__))
    return {case.name: case for module in modules for case in getattr(module, "CASES", ())}


def build(name: str, folder: Path) -> None:
    all_cases()[name].build(folder)


def latencies(folder: Path) -> list[float]:
    """Median milliseconds in ONNX Runtime for our file and the peer's, run in turns on one sample."""
    import numpy as np

    from onnxport._formats.onnx_file import input_specs, read_onnx
    from onnxport._inputs.made_up import made_up_feed
    from onnxport._runtime.ort import Session

    runs = []
    for path in (folder / "ours.onnx", folder / "peer.onnx"):
        rng, ones = np.random.default_rng(0), defaultdict(lambda: 1)
        feed = made_up_feed(input_specs(read_onnx(path).model), ones, rng)
        runs.append((Session(path), feed, []))
    deadline = time.perf_counter() + 5
    while len(runs[0][2]) < 25 or time.perf_counter() < deadline:
        for session, feed, times in runs:
            start = time.perf_counter()
            session.run(feed)
            times.append(time.perf_counter() - start)
    return [median(times[3:]) * 1000 for _, _, times in runs]


def elsewhere(function, *arguments):
    """Keeps this process small: a child's peak memory starts from its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def race(commands: dict[str, Command], folder: Path, rounds: int) -> dict[str, Cost]:
    costs = defaultdict(list)
    for _ in range(rounds):
        for name, command in commands.items():
            for earlier in folder.glob(f"{name}.onnx*"):
                earlier.unlink()
            costs[name].append(measure(command, folder))
    return {name: typical(found) for name, found in costs.items()}


def run_case(case: Case, folder: Path, rounds: int) -> bool:
    if not (folder / case.weights).exists():
        folder.mkdir(parents=True, exist_ok=True)
        elsewhere(build, case.name, folder)
    export = [ONNXPORT, "export", *case.arguments]
    commands = {
        "copy": Command(["cp", "--reflink=never", case.weights, "copy.onnx"]),
        "peer": case.peer(),
        "ours": Command([*export, "-o", "ours.onnx", "--verify", "off"]),
        "verified": Command([*export, "-o", "verified.onnx", "--verify", "require"]),
    }
    cost = race(commands, folder, rounds)
    speedup, memory = cost["peer"].seconds / cost["ours"].seconds, cost["ours"].peak_bytes / cost["peer"].peak_bytes
    holds = speedup >= (case.least_speedup or 0) and memory <= (case.most_memory or float("inf"))
    verified = cost["peer"].seconds / cost["verified"].seconds
    holds &= verified >= (case.least_verified_speedup or 0)
    holds &= cost["verified"].peak_bytes / cost["peer"].peak_bytes <= (case.most_verified_memory or float("inf"))
    minimum = (
        f"{case.least_speedup}x, {case.most_memory}, {case.least_verified_speedup}x: {'holds' if holds else 'MISSED'}"
    )
    cells = [
        *(case.name, f"{cost['copy'].seconds:.2f} s", cost["peer"], cost["ours"], f"{speedup:.1f}x, {memory:.2f}"),
        minimum if case.least_speedup else "none",
        f"{cost['verified']}, {verified:.2f}x",
        "{:.2f} / {:.2f} ms".format(*elsewhere(latencies, folder)),
    ]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return holds


def main() -> int:
    cases = all_cases()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keep the models here, and use them again next time")
    options = parser.parse_args()
    for folder in ("onnxport", "exporters", "runtimes"):  # as installing a wheel does
        compileall.compile_dir(Path(__file__).parent.parent / folder, quiet=1)
    print("| Model | Copy | Peer | onnxport | Speed, memory | Minimum | Verified | Inference, ours / peer's |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        root = (options.folder or Path(scratch)).absolute()
        results = [run_case(cases[name], root / name, options.rounds) for name in options.only]
        starts = {"help": Command([ONNXPORT, "--help"]), "click": Command([sys.executable, "-c", "import click"])}
        ours, floor = (cost.seconds for cost in race(starts, root, 15).values())
    print(f"\n--help: {ours * 1000:.0f} ms, {ours / floor:.1f} times the {floor * 1000:.0f} ms of importing click")
    return 0 if all(results) and ours < 3 * floor else 1


if __name__ == "__main__":
    sys.exit(main())
