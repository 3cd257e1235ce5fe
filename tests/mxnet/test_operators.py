"""Every converter, against results recorded from the real MXNet."""

import pytest

from onnxport.testing import assert_reproduces, load_fixtures, supported_opsets
from onnxport_mxnet.ops import ops
from tests.mxnet.cases import CASES, sampling
from tests.mxnet.record import DRAWN, RECORDINGS, digests
from tests.support.recording import out_of_date

FIXTURES = load_fixtures(RECORDINGS)
LAST_OPSET_WITH_REGIONS = 21
"""ONNX Runtime has no later kernel for pooling over regions."""


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda fixture: fixture.name)
class TestTheRecordingIsReproduced:
    def test_at_the_default_opset(self, fixture):
        assert_reproduces(fixture, opset=18)

    @pytest.mark.slow
    def test_at_every_opset(self, fixture):
        last = LAST_OPSET_WITH_REGIONS if "ROI" in fixture.name else max(supported_opsets())
        assert_reproduces(fixture, opsets=[opset for opset in supported_opsets() if opset <= last])

    @pytest.mark.slow
    def test_as_a_portable_model(self, fixture):
        assert_reproduces(fixture, portable=True)


def test_every_converter_has_a_recording():
    recorded = {kind for fixture in [*FIXTURES, *load_fixtures(DRAWN)] for kind in fixture.operators}
    assert sorted(ops.converters.keys() - recorded) == []


def test_the_recordings_are_current():
    assert len(digests()) == len(CASES)
    assert out_of_date(FIXTURES, digests()) == [], "run `python -m tests.mxnet.record`"
    assert out_of_date(load_fixtures(DRAWN), digests(sampling.CASES)) == [], "run `python -m tests.mxnet.record`"
