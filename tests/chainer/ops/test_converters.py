from contextlib import chdir

import pytest

import onnxport
from onnxport.testing import assert_reproduces, supported_opsets
from onnxport_chainer.ops import ops
from tests.chainer.cases import CASES as FUNCTIONS
from tests.chainer.numpy_cases import CASES as NUMPY
from tests.chainer.size_cases import CASES as SIZES
from tests.support.running import TARGETS

pytestmark = [pytest.mark.live("chainer"), pytest.mark.usefixtures("chainer")]

CASES = FUNCTIONS + NUMPY + SIZES
ONLY_IN_OLDER_CHAINER = {"MaxPooling2D"}
NEWEST_WITH_REGIONS = 21
"""ONNX Runtime has no later kernel for them."""


@pytest.fixture(scope="module", params=CASES, ids=lambda case: case.name)
def fixture(request, chainer):
    return request.param.fixture()


@pytest.mark.parametrize("target", TARGETS)
def test_computes_what_chainer_does(fixture, target, tmp_path):
    if "region" in fixture.name and target.get("opset", 9) > NEWEST_WITH_REGIONS:
        assert f"--opset {NEWEST_WITH_REGIONS} or older" in fixture.export(tmp_path, **target).problems[0].message
        target = {"opset": NEWEST_WITH_REGIONS}
    assert_reproduces(fixture, **target, state="reset")


@pytest.mark.parametrize("case", SIZES, ids=lambda case: case.name)
def test_arrays_made_from_sizes_verify_and_hold_at_every_opset(case, tmp_path):
    fixture = case.fixture()
    assert fixture.export(tmp_path, verify="require").raise_for_status().verification.reference == "framework"
    assert_reproduces(fixture, opsets=[opset for opset in supported_opsets() if opset not in (9, 13, 18)])


def test_every_converter_has_a_case(tmp_path):
    seen = set(ONLY_IN_OLDER_CHAINER)
    for case in CASES:
        (tmp_path / "net.py").write_text(case.code())
        with chdir(tmp_path):
            seen |= onnxport.inspect("net.py:Net", inputs=case.inputs.split()).raise_for_status().operators.keys()
    assert not ops.converters.keys() - seen
