"""Every converter against what the real Caffe2 computed. `python -m tests.caffe2.record` renews the recordings."""

import pytest

from onnxport.testing import assert_reproduces, load_fixtures
from onnxport_caffe2.ops import ops
from tests.caffe2 import cases, geometry_cases
from tests.caffe2.record import GEOMETRY, OPERATORS
from tests.support.running import TARGETS

OPERATOR_FIXTURES = load_fixtures(OPERATORS)
GEOMETRY_FIXTURES = load_fixtures(GEOMETRY)
NEWEST_WITH_KERNEL = {"RoIAlign": 21, "RoIPool": 21, "Int8Quantize": 27}
"""ONNX Runtime cannot run what these become at later opsets."""


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("fixture", OPERATOR_FIXTURES, ids=lambda fixture: fixture.name)
def test_operators_compute_what_caffe2_did(fixture, target, tmp_path):
    newest = min(NEWEST_WITH_KERNEL.get(name, 99) for name in fixture.operators)
    if target.get("opset", 9) > newest:
        report = fixture.export(tmp_path, **target)
        assert report.status == "unsupported"
        assert f"--opset {newest} or older" in report.problems[0].message
        target = {"opset": newest}
    assert_reproduces(fixture, **target)


@pytest.mark.parametrize("opset", [pytest.param(9, marks=pytest.mark.slow), 18])
@pytest.mark.parametrize("fixture", GEOMETRY_FIXTURES, ids=lambda fixture: fixture.name)
def test_windows_land_where_caffe2_put_them(fixture, opset):
    assert_reproduces(fixture, opset=opset)


def test_every_converter_has_a_recording():
    recorded = {name for fixture in OPERATOR_FIXTURES + GEOMETRY_FIXTURES for name in fixture.operators}
    assert set(ops.converters) - recorded == set()


def test_the_recordings_are_of_the_present_cases():
    recorded = {fixture.name: fixture.files["predict_net.pb"] for fixture in OPERATOR_FIXTURES + GEOMETRY_FIXTURES}
    assert recorded == {item.name: item.files()["predict_net.pb"] for item in cases.CASES + geometry_cases.CASES}
