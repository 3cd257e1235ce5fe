from pathlib import Path

import pytest

import onnxport
from onnxport._runtime.ort import Session
from tests.keras.files import X, functional, write_hdf5


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(*layers, weights=None, **description):
    return write_hdf5("m.h5", functional(*layers, **description), weights)


def export(source="m.h5", **options):
    return onnxport.export(source, "out.onnx", **{"verify": "off", **options})


def results(report, *arrays):
    """The outputs by name."""
    session = Session(Path(report.raise_for_status().output))
    return session.run({spec.name: array for spec, array in zip(report.inputs, arrays or [X], strict=True)})


def failure(report):
    assert not Path("out.onnx").exists()
    return report.status, report.problems[0].code, report.problems[0].message
