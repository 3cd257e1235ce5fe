"""What a recurrent layer remembers between calls."""

import numpy as np
import pytest

import onnxport
from onnxport._runtime.ort import OrtError, Session
from onnxport.testing import load_fixtures
from tests.caffe.building import declare, layer, noise
from tests.caffe.record import STREAMS, digests
from tests.caffe.test_networks import shapes
from tests.support.recording import out_of_date
from tests.support.running import TARGETS, codes

FIXTURES = load_fixtures(STREAMS)
LSTM = layer("LSTM", "num_output: 3", "x cont", name="lstm")
RESHAPED = declare(x=(3, 2, 4), flat=(6, 1)) + layer("Reshape", "shape { dim: [3, 2] }", "flat", "cont") + LSTM


def test_the_recordings_are_of_the_present_cases():
    assert out_of_date(FIXTURES, digests()[STREAMS]) == [], "Run: python -m tests.caffe.record"


@pytest.mark.parametrize("target", [*TARGETS, pytest.param({"verify": "require"}, marks=pytest.mark.live("caffe"))])
@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda fixture: fixture.name)
def test_passing_the_state_along_gives_caffes_successive_results(fixture, target, tmp_path):
    report = fixture.export(tmp_path, **target).raise_for_status()
    session = Session(tmp_path / report.output)
    state = {"lstm_a_hidden": (1, 2, 3), "lstm_a_cell": (1, 2, 3), "rnn_y_hidden": (1, 2, 2)}
    state = {name: np.zeros(shape, np.float32) for name, shape in state.items()}
    for run in fixture.runs:
        results = session.run(run["inputs"] | state)
        np.testing.assert_allclose(results["y"], run["outputs"]["y"], atol=1e-5)
        state = {name: results[f"{name}_out"] for name in state}


def test_inspect_shows_the_state_and_reset_leaves_it_out(export):
    report = export(declare(x=(1, 2, 4), cont=(1, 2)) + LSTM, weights="none", state="reset")
    assert list(shapes(report.inputs + report.outputs)) == ["x", "cont", "y"]
    found = onnxport.inspect("net.prototxt").raise_for_status()
    assert list(shapes(found.inputs)) == ["x", "cont", "lstm_hidden", "lstm_cell"]
    assert list(shapes(found.outputs)) == ["y", "lstm_hidden_out", "lstm_cell_out"]


@pytest.mark.parametrize("options", [{"verify": "off"}, pytest.param({}, marks=pytest.mark.live("caffe"))])
def test_a_network_of_several_steps_keeps_its_inputs_and_refuses_to_continue_a_sequence(export, options):
    report = export(RESHAPED, weights="none", **{"verify": "require"} | options).raise_for_status()
    assert list(shapes(report.inputs + report.outputs)) == ["x", "flat", "y"]
    assert "new_sequences" in codes(report.warnings)
    session, x = Session(report.output), noise((3, 2, 4))
    session.run({"x": x, "flat": np.float32([[0], [0], [1], [1], [0], [1]])})
    with pytest.raises(OrtError):
        session.run({"x": x, "flat": np.float32([[0], [1], [1], [1], [1], [1]])})
    assert onnxport.check(report.output).ok


def test_markers_that_always_start_afresh_need_no_state(export):
    report = export(
        declare(x=(1, 2, 4)) + layer("DummyData", "shape { dim: [1, 2] }", "", "cont") + LSTM, weights="none"
    )
    assert list(shapes(report.inputs + report.outputs)) == ["x", "y"]
