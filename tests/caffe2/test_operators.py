"""Every converter against what the real Caffe2 computed. `python -m tests.caffe2.record` renews the recordings."""

import pytest

from onnxport_caffe2.ops import ops
from tests.caffe2 import cases, geometry_cases
from tests.caffe2.record import GEOMETRY, OPERATORS
from tests.support.fixtures import load_fixtures
from tests.support.running import TARGETS

OPERATOR_FIXTURES = load_fixtures(OPERATORS)
GEOMETRY_FIXTURES = load_fixtures(GEOMETRY)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("fixture", OPERATOR_FIXTURES, ids=lambda fixture: fixture.name)
def test_operators_compute_what_caffe2_did(fixture, target, tmp_path):
    if target.get("opset", 9) > 21 and {"RoIAlign", "RoIPool"} & set(fixture.operators):
        report = fixture.export(tmp_path, **target)  # ONNX Runtime has no kernels for these
        assert report.status == "unsupported"
        assert "--opset 21" in report.problems[0].message
        fixture.check(tmp_path, opset=21)
    else:
        fixture.check(tmp_path, **target)


@pytest.mark.parametrize("opset", [9, 18])
@pytest.mark.parametrize("fixture", GEOMETRY_FIXTURES, ids=lambda fixture: fixture.name)
def test_windows_land_where_caffe2_put_them(fixture, opset, tmp_path):
    fixture.check(tmp_path, opset=opset)


def test_every_converter_has_a_recording():
    recorded = {name for fixture in OPERATOR_FIXTURES + GEOMETRY_FIXTURES for name in fixture.operators}
    assert set(ops.converters) - recorded == set()


def test_the_recordings_are_of_the_present_cases():
    recorded = {fixture.name: fixture.files["predict_net.pb"] for fixture in OPERATOR_FIXTURES + GEOMETRY_FIXTURES}
    assert recorded == {item.name: item.files()["predict_net.pb"] for item in cases.CASES + geometry_cases.CASES}
