import io
import zipfile

import numpy as np
import pytest

from onnxport._formats.recording import RecordedRun, Recording, is_ours, read_recording, write_recording
from onnxport.plugin import InvalidError

RUNS = [
    RecordedRun({"a/b": np.arange(3)}, {"file": np.ones((2, 2), np.float32)}, "batch.npz"),
    *(RecordedRun({"a/b": np.full(1, n)}, {"file": np.float32(n)[None]}, "normal values", True) for n in range(11)),
]


def test_round_trip(tmp_path):
    write_recording(tmp_path / "io.npz", Recording(RUNS, "Caffe 1.0.0", {"12ab": np.arange(2)}))
    recording = read_recording(tmp_path / "io.npz")
    np.testing.assert_equal([vars(run) for run in recording.runs], [vars(run) for run in RUNS])
    np.testing.assert_equal(recording.answers, {"12ab": [0, 1]})
    assert (recording.origin, recording.others) == ("recorded from Caffe 1.0.0", [])
    assert recording.runs[0].outputs["file"].dtype == np.float32


def test_numpy_reads_the_first_run_as_in_format_1_and_saving_it_again_loses_only_the_origin(tmp_path):
    write_recording(tmp_path / "io.npz", Recording(RUNS, "Caffe 1.0.0"))
    with np.load(tmp_path / "io.npz") as arrays:
        assert [name for name in arrays if name.startswith(("in/", "out/"))] == ["in/a/b", "out/file"]
        np.savez(tmp_path / "again.npz", **arrays)
    again = read_recording(tmp_path / "again.npz")
    assert (len(again.runs), again.origin) == (len(RUNS), None)
    assert is_ours(tmp_path / "io.npz")
    assert not is_ours(tmp_path / "again.npz")


@pytest.mark.parametrize("comment", [b"made by hand", b"[]", b'{"onnxport": 2, "source": "x", "runs": 3}'])
def test_another_comment_says_nothing(tmp_path, comment):
    np.savez(tmp_path / "io.npz", **{"in/x": np.ones(1)})
    with zipfile.ZipFile(tmp_path / "io.npz", "a") as archive:
        archive.comment = comment
    assert read_recording(tmp_path / "io.npz").origin is None


def test_a_later_format_is_refused(tmp_path):
    np.savez(tmp_path / "io.npz", **{"in/x": np.ones(1)})
    with zipfile.ZipFile(tmp_path / "io.npz", "a") as archive:
        archive.comment = b'{"onnxport": 3}'
    with pytest.raises(InvalidError, match="Upgrade onnxport"):
        read_recording(tmp_path / "io.npz")


def test_pickles_are_not_loaded(tmp_path):
    np.savez(tmp_path / "io.npz", x=np.array([{}], object))
    recording = read_recording(tmp_path / "io.npz")
    assert (recording.runs[0].inputs, recording.others) == ({}, ["x"])


@pytest.mark.parametrize(("shape", "cause"), [((10**12,), "pass the limit"), ((10**8,), "truncated")])
def test_a_declared_size_is_not_allocated(tmp_path, shape, cause):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    (tmp_path / "x.npy").write_bytes(header.getvalue())
    with pytest.raises(InvalidError, match=cause):
        read_recording(tmp_path / "x.npy")
