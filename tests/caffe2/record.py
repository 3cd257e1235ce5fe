"""Record what the real Caffe2 computes for every case: python -m tests.caffe2.record"""

from pathlib import Path

from onnxport._process import workers
from onnxport._process.envs.store import require
from onnxport.testing import Fixture, save_fixtures
from tests.caffe2 import cases, geometry_cases
from tests.caffe2.case import run_in_caffe2

OPERATORS = Path(__file__).with_name("operators.json.xz")
GEOMETRY = Path(__file__).with_name("geometry.json.xz")
DATABASES = Path(__file__).with_name("databases.json.xz")


def database_fixtures():
    reply = workers.call(require("caffe2"), Path(__file__).with_name("database_worker.py"), None)
    files = {name: array.tobytes() for name, array in reply["files"].items()}
    ways = {
        "a whole model": {"source": "model.minidb"},
        "through Load": {"source": "predict_net.pb", "inputs": "x=batch,3"},
        "as weights": {"source": "predict_net.pb", "weights": "params.minidb", "inputs": "x=batch,3"},
    }
    return [Fixture(name, files, options, [reply["run"]]) for name, options in ways.items()]


if __name__ == "__main__":
    save_fixtures(DATABASES, database_fixtures())
    for path, items in ((OPERATORS, cases.CASES), (GEOMETRY, geometry_cases.CASES)):
        results = run_in_caffe2(items)
        if rejected := [f"{item.name}: {r}" for item, r in zip(items, results, strict=True) if isinstance(r, str)]:
            raise SystemExit("\n".join(["Caffe2 rejects:", *rejected]))
        save_fixtures(path, results)
