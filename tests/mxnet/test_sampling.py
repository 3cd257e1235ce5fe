"""Random operators: fed the noise that the report asks for, a model draws from the distribution that MXNet does."""

import re

import numpy as np
import pytest

from onnxport._runtime.ort import Session
from onnxport.testing import load_fixtures, supported_opsets
from tests.mxnet.conftest import export, failure, save
from tests.mxnet.record import DRAWN

DRAW = {
    "a standard normal distribution": np.random.Generator.standard_normal,
    "a uniform distribution from 0 to 1": np.random.Generator.random,
    "an exponential distribution with mean 1": np.random.Generator.standard_exponential,
}


def noise_for(report, batch):
    rng, shapes = np.random.default_rng(0), {spec.name: spec.shape for spec in report.inputs}
    asked = [
        re.search(r"Feed (.*?) from (.*)\.", note.message) for note in report.warnings if note.code == "noise_input"
    ]
    return {
        name: DRAW[found[2]](rng, [batch if size == "batch" else size for size in shapes[name]]).astype(np.float32)
        for found in asked
        for name in re.findall(r"\w+_noise", found[1])
    }


@pytest.mark.parametrize(
    "opset", [pytest.param(opset, marks=[pytest.mark.slow] * (opset != 18)) for opset in supported_opsets()]
)
@pytest.mark.parametrize("fixture", load_fixtures(DRAWN), ids=lambda fixture: fixture.name)
def test_the_draws_have_the_recorded_distribution(fixture, opset, tmp_path):
    report = fixture.export(tmp_path, opset=opset)
    if opset < fixture.least_opset:
        assert f"--opset {fixture.least_opset}" in report.problems[0].message
        return
    session = Session(tmp_path / report.raise_for_status().output)
    for run in fixture.runs:
        got = session.run(run["inputs"] | noise_for(report, len(next(iter(run["inputs"].values())))))
        for name, shares in run["outputs"].items():
            np.testing.assert_allclose(got[name], shares, atol=fixture.tolerance, rtol=0)


def test_noise_with_no_shape_is_refused_rather_than_shared_by_the_batch():
    save(("_random_normal draw", {"shape": (0, 3)}), ("broadcast_add sum data draw", {}), weights=None)
    status, _, message = failure(export())
    assert (status, "shape is left open" in message) == ("unsupported", True)


def test_a_count_is_refused_as_random():
    save(("_sample_poisson draw data", {}), weights=None)
    status, _, message = failure(export())
    assert (status, "random" in message) == ("unsupported", True)
