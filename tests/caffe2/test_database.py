"""Models and weights in a minidb. `python -m tests.caffe2.record` has the real Caffe2 write these files."""

import pytest

import onnxport
from onnxport.testing import assert_reproduces, load_fixtures
from tests.caffe2.record import DATABASES

FIXTURES = load_fixtures(DATABASES)
each_fixture = pytest.mark.parametrize("fixture", FIXTURES, ids=lambda fixture: fixture.name)


@each_fixture
def test_it_computes_what_caffe2_did(fixture):
    assert_reproduces(fixture, opset=18)


@pytest.mark.live("caffe2")
@each_fixture
def test_caffe2_reads_the_database_itself_to_verify(fixture, tmp_path):
    assert fixture.export(tmp_path, verify="require").raise_for_status().verification.reference == "framework"


def test_a_database_that_is_cut_short_or_holds_no_net(tmp_path):
    (tmp_path / "short").write_bytes(FIXTURES[0].files["model.minidb"][:-5])
    (tmp_path / "weights").write_bytes(FIXTURES[0].files["params.minidb"])
    short, weights = (onnxport.inspect(tmp_path / name).problems[0] for name in ("short", "weights"))
    assert "cut short" in short.message
    assert "as --weights" in weights.message


def test_an_init_net_beside_a_whole_model_is_refused(tmp_path):
    report = FIXTURES[0].export(tmp_path, source="model.minidb", weights="params.minidb")
    assert report.status == "usage"
    assert report.problems[0].code == "unused_option"
