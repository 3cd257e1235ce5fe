"""Reading every version of the weight file, and refusing damaged ones."""

import struct
from pathlib import Path

import numpy as np
import pytest

from onnxport.plugin import InvalidError
from onnxport_mxnet.params import read_params
from tests.mxnet.files import MATRIX, load_stored, params

STORED = load_stored()


def read(content):
    return read_params(memoryview(content), Path("m.params"))


def code_of(content):
    with pytest.raises(InvalidError) as caught:
        read(content)
    assert caught.value.problems[0].file == "m.params"
    return caught.value.problems[0].code


def test_every_type_is_read():
    arrays = read(STORED["types"])
    assert len(arrays) == 7
    for name, array in arrays.items():
        assert (array.dtype.name, array.tolist()) == (name, MATRIX.tolist())


@pytest.mark.parametrize(("file", "want"), [("sparse", MATRIX), ("empty sparse", MATRIX * 0)])
def test_sparse_arrays_become_dense(file, want):
    got = {name: array.tolist() for name, array in read(STORED[file]).items()}
    assert got == {"row_sparse": want.tolist(), "csr": want.tolist()}


def test_numpy_mode_has_scalars():
    arrays = read(STORED["numpy mode"])
    assert (arrays["matrix"].tolist(), arrays["scalar"].tolist()) == (MATRIX.tolist(), 7)


@pytest.mark.parametrize("version", ["0.10", "0.11", "0.12"])
def test_old_layouts_are_read_and_an_array_with_no_shape_is_skipped(version):
    arrays = read(params({"never_set": bytes(4), "arg:w": MATRIX}, version))
    assert {name: array.tolist() for name, array in arrays.items()} == {"w": MATRIX.tolist()}


def test_bfloat16_is_widened():
    stored = struct.pack("<Iiiqiii2H", 0xF993FAC9, 0, 1, 2, 1, 0, 12, 0x3F80, 0xC020)
    assert read(params({"w": stored}))["w"].tolist() == [1, -2.5]


def zipped(**arrays):
    with open("m.params", "wb") as file:
        np.savez(file, **arrays)
    return Path("m.params").read_bytes()


def test_the_zip_format_of_mxnet_2_is_read_and_never_unpickled():
    assert read(zipped(**{"arg:w": np.asfortranarray(MATRIX)}))["w"].tolist() == MATRIX.tolist()
    assert code_of(zipped(w=np.array([{}]))) == "bad_weights"
    assert code_of(zipped(w=np.zeros([1] * 33))) == "limit_exceeded"


def test_a_file_cut_anywhere_is_reported_as_cut():
    whole = STORED["sparse"]
    assert {code_of(whole[:length]) for length in range(16, len(whole))} == {"truncated"}


def test_arrays_with_no_names_are_no_weights():
    assert code_of(STORED["nameless"]) == "bad_weights"


@pytest.mark.parametrize(
    ("array", "code"),
    [
        (struct.pack("<Iiiqqiii", 0xF993FAC9, 0, 2, 2**30, 2**30, 1, 0, 0), "limit_exceeded"),
        (struct.pack("<Iiiqiii", 0xF993FAC9, 0, 1, 2**33, 1, 0, 0), "truncated"),
        (struct.pack("<Iiiqiii", 0xF993FAC9, 0, 1, -4, 1, 0, 0), "bad_shape"),
        (struct.pack("<Iiiqiii", 0xF993FAC9, 0, 1, 1, 1, 0, 99), "bad_weights"),
        (struct.pack("<Iiiqqiqqiiiiiq", 0xF993FAC9, 1, 2, 0, 9, 2, 2**30, 9, 1, 0, 0, 6, 1, 0), "limit_exceeded"),
        (struct.pack("<Iiiqiqiiiiiqfq", 0xF993FAC9, 1, 1, 1, 1, 3, 1, 0, 0, 6, 1, 1, 0.5, 3), "bad_weights"),
    ],
    ids=["huge", "larger than the file", "negative", "unknown type", "huge once dense", "row out of range"],
)
def test_a_faulty_array_is_refused_before_anything_is_allocated(array, code):
    assert code_of(params({"w": array})) == code
