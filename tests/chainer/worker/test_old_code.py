"""Code for Chainer 1 and Python 2, against results recorded from Chainer 1.24 on Python 2.7."""

import os
import sys
from dataclasses import replace

import numpy as np
import pytest

import onnxport
from onnxport.testing import load_fixtures
from onnxport_chainer.worker.python2 import Translator
from tests.chainer.models import model_code
from tests.chainer.old_models import MODELS, RECORDINGS
from tests.support.running import assert_computes, codes

live = pytest.mark.live("chainer")
FIXTURES = {fixture.name: fixture for fixture in load_fixtures(RECORDINGS)}


def test_the_recordings_are_current():
    assert {name: fixture.digest for name, fixture in FIXTURES.items()} == {m.name: m.digest() for m in MODELS}


@live
@pytest.mark.usefixtures("chainer")
@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
def test_computes_what_chainer_1_does(model, tmp_path):
    fixture = FIXTURES[model.name]
    answer = {"call": model.mode} if model.name == "stored averages" else {}
    report = fixture.export(tmp_path, verify="require", **answer).raise_for_status()
    assert_computes(tmp_path / "model.onnx", fixture.runs, fixture.tolerance)
    assert codes(report.warnings) == list(model.warnings)
    assert all((tmp_path / name).read_bytes() == content for name, content in fixture.files.items())


@live
@pytest.mark.usefixtures("chainer")
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("batch statistics", "the argument `test` is False by default"),
        ("batch statistics by default", "and Chainer 2 would not at net.py:11"),
    ],
)
def test_overriding_batch_statistics_is_a_question(name, words, tmp_path):
    (problem,) = FIXTURES[name].export(tmp_path, batch_statistics=False).problems
    assert words in problem.message
    assert "--batch-statistics" in problem.message
    assert "--call test=True" in problem.message
    FIXTURES[name].export(tmp_path, batch_statistics=False, call={"test": True}).raise_for_status()


@live
@pytest.mark.usefixtures("chainer")
def test_code_that_is_plainly_chainer_1s_gets_its_statistics_with_no_option(tmp_path):
    recorded = FIXTURES["batch statistics by default"]
    dated = replace(recorded, files={**recorded.files, "net.py": recorded.files["net.py"] + b"\nuse_cudnn = False\n"})
    dated.export(tmp_path, batch_statistics=False, verify="require").raise_for_status()
    assert_computes(tmp_path / "model.onnx", recorded.runs, recorded.tolerance)


@live
def test_later_code_keeps_its_own_meaning(export):
    body = "return self.n(F.convolution_2d(x, self.a.W, None, 2, 0, True)) * (1 / 2)"
    code = model_code(body, a="L.Convolution2D(1, 2, 3, 1, 0, True)", n="L.BatchNormalization(2)")
    report = export(code.replace("forward", "__call__"), "x=batch,1,6,6").raise_for_status()
    assert (report.outputs[0].shape, codes(report.warnings)) == (("batch", 2, 3, 3), ["untrained_weights"])
    assert "unused_option" in codes(export("return x * 2", batch_statistics=True).problems)


@pytest.mark.parametrize(
    "code",
    [
        "half = 1 / 2",
        "from six.moves import xrange\nhalf = len(xrange(1)) / 2",
        "try: text = unicode\nexcept NameError: pass",
        "import sys\nif sys.version_info[0] == 2: import cPickle",
        "def unused(): return f'{xrange}'",
        "def broken(:",
    ],
)
def test_what_may_be_python_3_is_left_alone(code):
    translator = Translator(False)
    translator.library = translator.library or pytest.skip("needs lib2to3 or fissix")
    assert translator(code, "net.py") == code


def test_a_missing_translator_is_reported():
    translator = Translator(False)
    translator.library = None
    with pytest.raises(SyntaxError):
        translator("print 1", "net.py")
    assert translator.verdict("import_failed") == "no_translator"


@pytest.mark.skipif(os.name == "nt", reason="the stand-ins are shell scripts")
@pytest.mark.parametrize(
    ("script", "words"),
    [
        (f'PYTHONPATH=$(dirname "$0") exec "{sys.executable}" "$@"', "Chainer 1.24.0 cannot trace"),
        ('[ "$1" = -c ] && echo 2 7 || exit 1', "Python 2.7 cannot trace"),
    ],
    ids=["Chainer 1", "Python 2"],
)
def test_an_interpreter_that_is_too_old_gets_advice(script, words, tmp_path):
    (tmp_path / "chainer.py").write_text("__version__ = '1.24.0'")
    (tmp_path / "python").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "python").chmod(0o755)
    report = onnxport.export(
        "vgg16", tmp_path / "m.onnx", framework="chainer", weights="none", python=tmp_path / "python"
    )
    assert (report.status, codes(report.problems)) == ("unavailable", ["framework_too_old"])
    assert words in report.problems[0].message
    assert "Leave out --python" in report.problems[0].message


FUNCTION_SET = """
import chainer, chainer.functions as F, numpy as np

class Net(chainer.FunctionSet):
    def __init__(self):
        super(Net, self).__init__(second=F.Linear(2, 1))
        self.first = F.Linear(4, 2)
        for array in self.parameters:
            array.fill(0.5)
        self.parameters = (*self.parameters[:2], np.float32([[1, 10]]), np.float32([100]))

    def __call__(self, x):
        return self.second(self.first(x))
"""


def test_a_function_set_has_its_parameters_in_the_order_of_their_names(export):
    report = export(FUNCTION_SET, weights=None).raise_for_status()
    assert_computes(
        report.output, [{"inputs": {"x": np.ones((1, 4), np.float32)}, "outputs": {"y": np.float32([[127.5]])}}]
    )
