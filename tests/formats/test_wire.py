import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnxport._formats import wire
from onnxport.plugin import InvalidError

INT64 = st.integers(-(2**63), 2**63 - 1)


def read(data):
    return list(wire.fields(memoryview(data)))


@pytest.mark.slow
@given(st.lists(INT64), st.text(), st.integers(0, 3000))
def test_reads_what_protobuf_wrote(numbers, name, count):
    floats = np.arange(count, dtype=np.float32)
    unpacked = read(onnx.AttributeProto(name=name, f=2, floats=floats, ints=numbers).SerializeToString())
    assert unpacked[0].text() == name
    assert [n for field in unpacked if field.number == 8 for n in field.integers()] == numbers
    assert [field.array().tolist() for field in unpacked if field.number == 7] == [floats.tolist()] * bool(count)
    packed = read(onnx.TensorProto(float_data=floats, int64_data=numbers).SerializeToString())
    assert [n for field in packed if field.number == 7 for n in field.integers()] == numbers
    assert [n for field in packed if field.number == 4 for n in field.array()] == floats.tolist()


@given(st.binary(max_size=60))
def test_any_bytes_give_fields_within_the_data_or_an_error(data):
    try:
        assert all(field.offset < field.start <= field.end <= len(data) for field in read(data))
    except wire.WireError as error:
        offset = error.offset
    else:
        offset = 0
    assert 0 <= offset <= len(data)


def test_a_length_past_the_end_is_reported_with_its_offset():
    data = b"\x08\x01" + wire.field_header(2, 2**40) + b"short"
    with (
        pytest.raises(InvalidError, match=r"net\.pb: the file is truncated.* at byte 2"),
        wire.parsing("net.pb", "a net"),
    ):
        read(data)
