"""Each parser as a function of bytes, with seeds from the project's own fixtures.

A target may return or raise `OnnxportError`. Anything else is a finding.
"""

import base64
import io
import json
import os
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import h5py
import numpy as np

import onnxport
from onnxport._base.specs import parse_args, parse_dims, parse_input, spell_input
from onnxport._formats.recording import read_recording
from onnxport._smoke.manifest import read_manifest
from onnxport_keras.lambdas.marshalled import NotPlain
from onnxport_keras.lambdas.reading import read_function
from onnxport_mxnet.params import read_params
from onnxport_mxnet.sources import File
from tests.keras.files import recorded
from tests.keras.record_lambdas import RECORDED
from tests.mxnet.files import archive, load_stored
from tests.support.fixtures import load_fixtures

ROOT = Path(__file__).resolve().parents[2]
LARGEST_SEED = 20_000


@dataclass(frozen=True)
class Target:
    seeds: Callable[[], list[bytes]]
    parse: Callable[[bytes], object]
    """Runs in a scratch folder."""

    def run(self, data):
        try:
            self.parse(data)
        except onnxport.OnnxportError as error:
            faults = [p for p in error.problems if p.code in ("internal_error", "out_of_memory") or not p.message]
        else:
            faults = []
        assert not faults, faults[0].message


def model_target(frameworks, wanted):
    """Exports fixtures with one file replaced. An input's first two bytes choose the fixture and the file."""

    @cache
    def slots():
        paths = sorted(path for name in frameworks for path in (ROOT / "tests" / name).rglob("*.json.xz"))
        files = [(f, name, data) for path in paths for f in load_fixtures(path) for name, data in f.files.items()]
        return [slot for slot in files if wanted(slot[2]) and len(slot[2]) < LARGEST_SEED]

    def parse(data):
        fixture, name, _ = slots()[int.from_bytes(data[:2]) % len(slots())]
        for stale in os.listdir():
            os.remove(stale)
        fixture.unpack(".")
        Path(name).write_bytes(data[2:])
        onnxport.export(**{**fixture.options, "output": "model.onnx", "verify": "off"}).raise_for_status()

    return Target(lambda: [index.to_bytes(2) + slot[2] for index, slot in enumerate(slots())], parse)


def file_target(seeds, read):
    def parse(data):
        Path("input").write_bytes(data)
        read("input")

    return Target(seeds, parse)


def is_text(data):
    return bool(data) and all(byte >= 32 or byte in b"\t\r\n" for byte in data[:200])


def is_cntk_v1(data):
    return data.startswith("BCN".encode("utf-16le"))


def mxnet_params_seeds():
    return list(load_stored().values())


def mxnet_archive_seeds():
    files = {path.name: path.read_bytes() for path in (ROOT / "examples" / "mxnet").glob("digits-*")}
    return [archive(files, "w"), archive(files, "w:gz")]


def inspect_as_mxnet(path):
    onnxport.inspect(path, framework="mxnet").raise_for_status()


def keras_lambda_seeds():
    saved = (text for functions in json.loads(RECORDED.read_text()).values() for text, _, _ in functions.values())
    return [text.encode("raw_unicode_escape") if text[0] in "c\xe3" else base64.b64decode(text) for text in saved]


def read_keras_lambda(data):
    with suppress(NotPlain):
        read_function([base64.b64encode(data).decode(), [2], [1.0, 3]], {}, len(data) % 3 or None)


def keras_architecture_seeds():
    """Those of the recorded models. They are converted with untrained weights, so any size may change."""
    seeds = []
    for content in (next(iter(fixture.files.values())) for fixture in recorded().values()):
        if content.startswith(b"PK"):
            seeds.append(zipfile.ZipFile(io.BytesIO(content)).read("config.json"))
        elif content.startswith(b"\x89HDF"):
            with h5py.File(io.BytesIO(content)) as file:
                version = {"keras_version": file.attrs["keras_version"]}
                seeds.append(json.dumps(json.loads(file.attrs["model_config"]) | version).encode())
    return [seed for seed in seeds if len(seed) < LARGEST_SEED]


def export_as_keras(path):
    onnxport.export(path, "model.onnx", framework="keras", weights="none", verify="off").raise_for_status()


def parse_specs(data):
    kind, text = data[:1], data[1:].decode(errors="surrogateescape")
    if kind == b"a":
        parse_args([text])
    elif kind == b"d":
        parse_dims([text])
    else:
        spec = parse_input(text)
        assert parse_input(spell_input(spec)).shape == spec.shape


def spec_seeds():
    inputs = [b"data=batch,3,227,227", b"ids=batch,seq:int64", b"1x3x224x224", b"x=():half"]
    return [b"i" + text for text in inputs] + [b"dbatch=4", b"an=[1, (2.5, 'a'), {'k': None}]"]


def recording_seeds():
    seeds = [(ROOT / "examples" / "cntk" / "io.npz").read_bytes()]
    arrays = {"in/x": np.ones((2, 3), ">f4", order="F"), "out/y": np.arange(2)}
    for save in (lambda f: np.savez(f, **arrays), lambda f: np.savez_compressed(f, **arrays), lambda f: np.save(f, 1)):
        save(file := io.BytesIO())
        seeds.append(file.getvalue())
    return seeds


TARGETS = {
    "wire": model_target(["caffe", "caffe2"], lambda data: not is_text(data)),
    "prototxt": model_target(["caffe", "caffe2"], is_text),
    "cntk-v1": model_target(["cntk"], is_cntk_v1),
    "cntk-v2": model_target(["cntk"], lambda data: not is_cntk_v1(data)),
    "mxnet-symbol": model_target(["mxnet"], is_text),
    "mxnet-params": file_target(mxnet_params_seeds, lambda path: read_params(File(Path(path)).read(), Path(path))),
    "mxnet-archive": file_target(mxnet_archive_seeds, inspect_as_mxnet),
    "keras-files": model_target(["keras"], lambda data: not is_text(data)),
    "keras-architecture": file_target(keras_architecture_seeds, export_as_keras),
    "keras-lambda": Target(keras_lambda_seeds, read_keras_lambda),
    "manifest": file_target(lambda: [(ROOT / "examples" / "models.toml").read_bytes()], read_manifest),
    "specs": Target(spec_seeds, parse_specs),
    "recording": file_target(recording_seeds, read_recording),
}
