import numpy as np
import pytest

from onnxport.plugin import Job
from onnxport.testing import assert_reproduces, load_fixtures, supported_opsets
from onnxport_caffe.graph import CaffeGraph
from onnxport_caffe.ops import ops
from onnxport_caffe.stand_ins import stand_in
from onnxport_caffe.worker import numpy_box_layers, numpy_sampling_layers  # noqa: F401 (they register their layers)
from onnxport_caffe.worker.numpy_layers import NUMPY_LAYERS, Layer
from tests.caffe import cases, detector_cases, fork_cases, stand_in_cases
from tests.caffe.record import GEOMETRY, LAYERS, digests, from_statement
from tests.support.recording import out_of_date
from tests.support.running import TARGETS

FIXTURES = load_fixtures(LAYERS)
GEOMETRY_FIXTURES = load_fixtures(GEOMETRY)
STOCK_NAMES = {case.name for case in cases.stock_cases()}
FORK_FIXTURES = [fixture for fixture in FIXTURES if fixture.name not in STOCK_NAMES]


def last_opset(fixture):
    """ONNX Runtime has no kernel after opset 21 for its operators on regions."""
    return 21 if "ROIPooling" in fixture.operators or "Detectron" in fixture.name else max(supported_opsets())


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda fixture: fixture.name)
def test_layer_gives_the_recorded_result(fixture, target, tmp_path):
    if target.get("opset", 9) > last_opset(fixture):
        assert "--opset 21" in fixture.export(tmp_path, **target).problems[0].message
    else:
        assert_reproduces(fixture, **target)


@pytest.mark.slow
@pytest.mark.parametrize("opset", [9, 22])
@pytest.mark.parametrize("fixture", GEOMETRY_FIXTURES, ids=lambda fixture: fixture.name)
def test_window_geometry(fixture, opset):
    assert_reproduces(fixture, opset=opset)


@pytest.mark.slow
@pytest.mark.parametrize("fixture", FORK_FIXTURES, ids=lambda fixture: fixture.name)
def test_a_forks_layer_at_the_other_opsets(fixture):
    tested = {target.values[0].get("opset") for target in TARGETS}
    assert_reproduces(fixture, opsets=[n for n in supported_opsets() if n not in tested and n <= last_opset(fixture)])


@pytest.mark.parametrize("fixture", FORK_FIXTURES, ids=lambda fixture: fixture.name)
def test_a_numpy_stand_in_gives_the_recorded_result(fixture, tmp_path):
    """Most of these results come from OpenCV, from Caffe, or from a second statement."""
    fixture.unpack(tmp_path)
    graph = CaffeGraph(
        Job(source=str(tmp_path / "net.prototxt"), args=fixture.options.get("args", {}), wants_reference=False)
    )
    graph.convert()
    layer, (run,) = graph.layers[-1], fixture.runs
    step = stand_in(layer, "it", graph._weights.arrays.get(layer.block, []))[-1]
    if step.numpy_layer is None:
        assert 'type: "Python"' not in step.text
        return
    declared = {item.name: np.zeros(item.shape, np.float32) for item in graph.inputs} | run["inputs"]
    tops = NUMPY_LAYERS[step.numpy_layer["kind"]](Layer(step.numpy_layer), *(declared[name] for name in layer.inputs))
    for name, top in zip(layer.outputs, tops if isinstance(tops, list) else [tops], strict=False):
        np.testing.assert_allclose(top, run["outputs"][name], rtol=1e-5, atol=1e-5)


def test_every_converter_has_a_fixture():
    assert set(ops.converters) <= {operator for fixture in FIXTURES for operator in fixture.operators}


def test_the_recordings_are_of_the_present_cases():
    present = digests()
    stale = out_of_date(FIXTURES, present[LAYERS]) + out_of_date(GEOMETRY_FIXTURES, present[GEOMETRY])
    assert stale == [], "Run: python -m tests.caffe.record"


def test_the_recordings_are_of_the_present_numpy_statements():
    recorded = {fixture.name: fixture.runs[0]["outputs"] for fixture in FIXTURES}
    for case in [*fork_cases.stated_cases(), *stand_in_cases.stated_cases(), *detector_cases.stated_cases()]:
        stated, advice = from_statement(case).runs[0]["outputs"], f"Run: python -m tests.caffe.record {case.name!r}"
        np.testing.assert_allclose(recorded[case.name]["y"], stated["y"], rtol=1e-6, atol=1e-7, err_msg=advice)
