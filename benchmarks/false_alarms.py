"""Count the right models that verification refuses: python -m benchmarks.false_alarms caffe mxnet --count 200

For each framework that is named, random networks are exported with `--verify require`. A network is right if its file
gives what the framework recorded, which is checked without the verifier. With `--corpus`, each folder that has a
`case.json` and an `io.npz` is verified too, against its framework and that recording. Exits 1 if any is refused.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from importlib import import_module
from pathlib import Path
from unittest import mock

from tests.chainer.models import warm_chainer
from tests.support.running import assert_computes

FRAMEWORKS = ("caffe", "caffe2", "chainer", "cntk", "keras", "mxnet", "pytorch")


def outcome_of(document):
    verdict = document["verification"]["verdict"]
    if document["status"] == "ok":
        return verdict, ""
    problem = document["problems"][0]
    if problem["code"] == "no_reference":
        return "not loaded by its framework", problem["message"]
    return "unproven" if document["status"] == "unavailable" else "refused", problem["message"]


def random_networks(framework, seeds):
    """A new process for each network would take seconds to import Chainer or PyTorch."""
    in_process = mock.patch("onnxport_pytorch.exporter.needs_child", return_value=False)
    with warm_chainer() if framework == "chainer" else in_process:
        for fixture in import_module(f"tests.{framework}.random_networks").make_fixtures(seeds):
            with tempfile.TemporaryDirectory() as folder:
                report = fixture.export(folder, verify="require")
                if not (report.ok or fixture.export(folder).ok):
                    yield fixture.name, "not converted", ""
                    continue
                assert_computes(Path(folder, "model.onnx"), fixture.runs, fixture.tolerance)
                yield fixture.name, *outcome_of(report.to_dict())


def published_models(corpus):
    for case in sorted(file.parent for file in corpus.glob("*/*/case.json") if file.with_name("io.npz").exists()):
        with tempfile.TemporaryDirectory() as folder:
            arguments = [*json.loads((case / "case.json").read_text())["args"], "-o", folder, "--json"]
            command = [sys.executable, "-m", "onnxport", "export", *arguments, "--expect", "io.npz"]
            document = json.loads(subprocess.run(command, cwd=case, capture_output=True).stdout)
        is_converted = document["status"] == "ok" or document["verification"]["runs"]
        yield f"{case.parent.name}/{case.name}", *(outcome_of(document) if is_converted else ("not converted", ""))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("frameworks", nargs="*", metavar="|".join(FRAMEWORKS))
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--corpus", type=Path)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.count)
    groups = {name: random_networks(name, seeds) for name in options.frameworks}
    groups |= {"corpus": published_models(options.corpus)} if options.corpus else {}
    refused = 0
    for group, outcomes in groups.items():
        counts = Counter()
        for name, outcome, message in outcomes:
            counts[outcome] += 1
            if outcome != "agrees":
                print(f"{group}, {name}: {outcome}. {message}", flush=True)
        print(f"{group}: {dict(counts)}", flush=True)
        refused += counts["refused"]
    return int(refused > 0)


if __name__ == "__main__":
    sys.exit(main())
