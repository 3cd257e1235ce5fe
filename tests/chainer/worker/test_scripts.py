"""Models that live in a training script, or whose code misbehaves."""

import os

import numpy as np
import pytest

from tests.chainer.loading.test_weights import ARRAYS, CODE, assert_holds, npz
from tests.chainer.models import IMPORTS, model_code
from tests.support.running import cli_json, codes

pytestmark = pytest.mark.live("chainer")

TRAINER = """
model = L.Classifier(Net())
optimizer = chainer.optimizers.SGD().setup(model)
data = [(np.random.rand(4).astype("f"), np.int32(i % 2)) for i in range(8)]
updater = chainer.training.StandardUpdater(chainer.iterators.SerialIterator(data, 4), optimizer)
chainer.training.Trainer(updater, (2, "epoch"), out="result").run()
chainer.serializers.save_npz("w.npz", model)
"""


@pytest.fixture
def weights(tmp_path):
    (tmp_path / "w.npz").write_bytes(npz(ARRAYS | {"bn/N": np.int64(0)}))
    return tmp_path / "w.npz"


def test_a_training_script_neither_trains_nor_saves(export, weights):
    before = weights.read_bytes()
    report = export(f"import training_plots\n{CODE}{TRAINER}", weights="w.npz").raise_for_status()
    assert codes(report.warnings) == ["code_skipped"]
    assert (weights.read_bytes(), sorted(os.listdir())) == (before, ["model.onnx", "net.py", "w.npz"])
    assert_holds(ARRAYS)


@pytest.mark.usefixtures("weights")
def test_a_model_whose_training_was_stopped_needs_its_weights_named(export):
    script = (
        "model = Net()\nchainer.serializers.load_npz('w.npz', model)\n"
        "def step(): getattr(F.sum(model(np.eye(4, dtype='f'))), 'back' + 'ward')()\nstep()\n"
    )
    assert codes(export(CODE + script, source="net.py:model", weights=None).problems) == ["no_weights"]
    export(CODE + script, source="net.py:model", weights="w.npz").raise_for_status()
    assert_holds(ARRAYS)


def test_argparse_gets_its_defaults_and_asks_for_what_the_model_reads(export):
    parser = (
        "import argparse\np = argparse.ArgumentParser()\np.add_argument('dataset')\n"
        "p.add_argument('--width', type=int, default=5)\np.add_argument('--classes', type=int, required=True)\n"
        "options = p.parse_args()\n"
    )
    code = parser + model_code("return self.a(x)", a="L.Linear(4, options.width * options.classes)")
    assert "--arg classes=" in export(code).problems[0].message
    assert export(code, args={"classes": 2}).raise_for_status().outputs[0].shape == ("batch", 10)


def test_a_package_may_import_the_file(export, tmp_path):
    (tmp_path / "zoo").mkdir()
    (tmp_path / "zoo/__init__.py").write_text("WIDTH = 3\nfrom .small import Net")
    (tmp_path / "zoo/small.py").write_text(
        "from . import WIDTH\n" + model_code("return self.a(x)", a="L.Linear(WIDTH)")
    )
    assert export(IMPORTS, source="zoo/small.py:Net").raise_for_status().outputs[0].shape == ("batch", 3)


@pytest.mark.parametrize(
    "write", ["np.savez('w.npz')", "import ctypes; ctypes.CDLL(None).truncate(b'w.npz', ctypes.c_long(0))"]
)
def test_code_that_writes_the_weights_leaves_them_whole(export, weights, write):
    before = weights.read_bytes()
    report = export(CODE.replace("return self.bn", f"{write}; return self.bn"), weights="w.npz")
    assert weights.read_bytes() == before
    assert codes(report.problems) in (["write_refused"], [])  # the system's refusal is not an exception
    assert os.path.exists("model.onnx") == report.ok


def test_a_changed_folder_and_closed_streams_do_not_matter(tmp_path, weights):
    mischief = "import io, os, sys; os.chdir('..'); sys.stdout = io.StringIO(); sys.stderr.close()"
    (tmp_path / "net.py").write_text(CODE.replace("return self.bn", f"{mischief}; return self.bn"))
    options = ["--weights", weights.name, "--input", "x=batch,4", "--verify", "require", "-o", "model.onnx"]
    code, report = cli_json("export", "net.py:Net", *options, cwd=tmp_path)
    assert code == 0, report
    assert sorted(os.listdir(tmp_path)) == ["model.onnx", "net.py", "w.npz"]
