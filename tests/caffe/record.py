"""Record the new and changed cases: `python -m tests.caffe.record`.

It needs `onnxport env install caffe`. For the cases that OpenCV runs, it installs OpenCV in a temporary folder.
"""

import re
import subprocess
import tempfile
import venv
import zlib
from pathlib import Path

import numpy as np

from onnxport._process import workers
from onnxport._process.envs import store
from onnxport.testing import Fixture
from tests.caffe import cases, detector_cases, fork_cases, stand_in_cases
from tests.caffe.building import caffemodel
from tests.support.recording import digest, record_main

HERE = Path(__file__).parent
LAYERS, GEOMETRY = HERE / "layers.json.xz", HERE / "geometry.json.xz"
STREAMS = HERE / "streams.json.xz"
OPENCV = "opencv-python-headless==4.10.0.84"
_SHAPE_ONLY = {"Crop": ["a"], "PriorBox": ["x", "image"], "PriorBoxClustered": ["x", "image"], "Interp": ["like"]}


def fixture(case, weights, outputs):
    """An input that gives a layer nothing but its fixed shape is no input of the ONNX model."""
    operators = sorted(set(re.findall(r'type: "(\w+)"', case.text)))
    unused = [name for kind in operators for name in _SHAPE_ONLY.get(kind, ()) if len(operators) == 2]
    operators += [".".join(names) for names in re.findall(r'module: "(.*?)" layer: "(.*?)"', case.text)]
    feeds = [{name: array for name, array in feed.items() if name not in unused} for feed in case.feeds]
    return Fixture(
        case.name,
        {"net.prototxt": case.text.encode(), **({"net.caffemodel": weights} if weights else {})},
        {"source": "net.prototxt", **case.options},
        [{"inputs": feed, "outputs": result} for feed, result in zip(feeds, outputs, strict=True)],
        case.least_opset,
        operators=operators,
    )


def from_caffe(networks, seeds=None):
    """A fixture for each case, or None where Caffe refuses it. The seeds are those of the random weights."""
    seeded = zip(networks, seeds or range(len(networks)), strict=True)
    request = [
        {"text": c.stock_twin or c.text, "feeds": c.feeds, "seed": seed, "is_stream": isinstance(c, cases.Stream)}
        for c, seed in seeded
    ]
    replies = workers.call(store.require("caffe"), HERE / "record_worker.py", request)
    return [
        reply and fixture(case, reply["caffemodel"].tobytes(), reply["outputs"])
        for case, reply in zip(networks, replies, strict=True)
    ]


def from_opencv(networks):
    weights = [caffemodel(**{"none": [], **case.blobs}) for case in networks]
    request = [
        {
            "prototxt": np.frombuffer((c.stock_twin or c.text).encode(), np.uint8),
            "caffemodel": np.frombuffer(w, np.uint8),
            "feeds": c.feeds,
        }
        for c, w in zip(networks, weights, strict=True)
    ]
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)
        python = Path(folder) / "bin" / "python"
        subprocess.run([python, "-m", "pip", "install", "--quiet", OPENCV], check=True)
        replies = workers.call(workers.Interpreter(python), HERE / "opencv_worker.py", request)
    return list(map(fixture, networks, weights, replies))


def from_statement(case):
    arrays = [*case.feeds[0].values(), *case.blobs.get("it", ())]
    result = case.statement(*(array.astype(np.float64) for array in arrays))
    tops = dict(zip("yzw", result if isinstance(result, list) else [result], strict=False))
    wanted = {name: np.float32(top) for name, top in tops.items() if f'top: "{name}"' in case.text}
    return fixture(case, caffemodel(**case.blobs), [wanted])


def all_from_caffe(networks):
    fixtures = from_caffe(networks, [zlib.crc32(case.name.encode()) for case in networks])
    refused = [case.name for case, found in zip(networks, fixtures, strict=True) if found is None]
    assert not refused, f"Caffe refused {refused}"
    return fixtures


def all_from_statements(networks):
    return [from_statement(case) for case in networks]


def groups():
    """Each group of cases, with the file that holds it and the function that records it."""
    return [
        (LAYERS, all_from_caffe, [*cases.stock_cases(), *fork_cases.twin_cases(), *stand_in_cases.twin_cases()]),
        (LAYERS, from_opencv, [*fork_cases.opencv_cases(), *stand_in_cases.opencv_cases()]),
        (
            LAYERS,
            all_from_statements,
            [*fork_cases.stated_cases(), *stand_in_cases.stated_cases(), *detector_cases.stated_cases()],
        ),
        (GEOMETRY, all_from_caffe, list(cases.geometry_cases())),
        (STREAMS, all_from_caffe, list(cases.streams())),
    ]


def digests():
    """For each file, the digest of each case. A NumPy statement is left out, since a test can simply run it again."""
    found = {LAYERS: {}, GEOMETRY: {}, STREAMS: {}}
    for path, _, networks in groups():
        for case in networks:
            assert case.name not in found[path], f"Two cases are named {case.name!r}. Rename one."
            found[path][case.name] = digest(vars(case) | {"statement": None})
    return found


def record(names):
    for _, recorder, networks in groups():
        if chosen := [case for case in networks if case.name in names]:
            yield from recorder(chosen)


if __name__ == "__main__":
    record_main(digests(), record)
