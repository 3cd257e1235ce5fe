import pytest

from onnxport_caffe.ops import ops
from tests.caffe.record import GEOMETRY, LAYERS
from tests.support.fixtures import load_fixtures
from tests.support.running import TARGETS

FIXTURES = load_fixtures(LAYERS)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda fixture: fixture.name)
def test_layer_gives_the_recorded_result(fixture, target, tmp_path):
    if "ROIPooling" in fixture.operators and target.get("opset", 9) > 21:  # ONNX Runtime has no later kernel
        assert "--opset 21" in fixture.export(tmp_path, **target).problems[0].message
    else:
        fixture.check(tmp_path, **target)


@pytest.mark.parametrize("opset", [9, 22])
@pytest.mark.parametrize("fixture", load_fixtures(GEOMETRY), ids=lambda fixture: fixture.name)
def test_window_geometry(fixture, opset, tmp_path):
    fixture.check(tmp_path, opset=opset)


def test_every_converter_has_a_fixture():
    assert set(ops.converters) <= {operator for fixture in FIXTURES for operator in fixture.operators}
