import gzip
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import onnxport
from tests.caffe.building import SMALL, SMALL_BLOBS, SMALL_LAYERS, SMALL_WEIGHTS, caffemodel, layer, noise
from tests.mxnet.files import archive
from tests.support.folders import EXAMPLES
from tests.support.running import cli, codes

OTHER = SMALL.replace("num_output: 3", "num_output: 7")
OTHER_WEIGHTS = caffemodel(**SMALL_BLOBS | {"fc": [noise((7, 8)), noise(7)]})
TRAINING = layer("Data", "", "", "data label") + SMALL_LAYERS + layer("SoftmaxWithLoss", "", "fc label", "loss")
SCRIPT = "import os, torch\nos.mkdir('ran')\nclass Block(torch.nn.Module): pass\nclass Net(torch.nn.Module): pass\n"

pytestmark = pytest.mark.usefixtures("empty_folder", "no_environments")


def write(files):
    for name, content in files.items():
        (path := Path("m", name)).parent.mkdir(parents=True, exist_ok=True)
        content = (EXAMPLES / content).read_bytes() if isinstance(content, Path) else content
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def scan(files=None):
    write(files or {})
    return onnxport.scan("m", "models.toml").raise_for_status()


def pairs(report, state="ready"):
    return {tuple(x and x[2:] for x in (m.source, m.weights)) for m in report.models if m.state == state}


def needs(report):
    return {m.name: [need.code for need in m.needs if need.code != "environment"] for m in report.models}


def entries():
    return tomllib.loads(Path("models.toml").read_text()).get("model", [])


@pytest.mark.slow
def test_every_format_is_found_by_its_content_and_smoke_runs_the_manifest():
    mxnet = {name: (EXAMPLES / "mxnet" / name).read_bytes() for name in ("digits-symbol.json", "digits-0000.params")}
    report = scan(
        {
            'a "b"/graph.txt': (EXAMPLES / "caffe/deploy.prototxt").read_text().encode("utf-16"),
            'a "b"/blob': Path("caffe/digits.caffemodel"),
            "é/one.bin": Path("caffe2/predict_net.pb"),
            "é/two.bin": Path("caffe2/init_net.pb"),
            "é/three": Path("cntk/digits.model"),
            "c/x": mxnet["digits-symbol.json"],
            "c/y": mxnet["digits-0000.params"],
            "d/model.tar.gz": archive(mxnet),
            "d/log.gz": gzip.compress(b"text"),
            "d/solver.prototxt": 'net: "x" base_lr: 0.1',
            "d/labelmap.prototxt": 'item { label: 0 name: "a" }',
            "venv/pyvenv.cfg": "",
            "venv/test.model": Path("cntk/digits.model"),
        }
    )
    assert (sorted(m.framework for m in report.models), report.warnings) == (
        ["caffe", "caffe2", "cntk", "mxnet", "mxnet"],
        [],
    )
    done = onnxport.smoke("models.toml", jobs=2, out_dir="m/onnx").raise_for_status()
    assert [model.outcome for model in done.models] == ["passed"] * 5
    assert [model.state for model in scan().models] == ["listed"] * 5


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        (
            {"a.prototxt": SMALL, "b.prototxt": OTHER, "1.caffemodel": OTHER_WEIGHTS, "2.caffemodel": SMALL_WEIGHTS},
            {("a", "2"), ("b", "1")},
        ),
        (
            {
                "cat_deploy.prototxt": SMALL,
                "dog_deploy.prototxt": SMALL,
                "cat.caffemodel": SMALL_WEIGHTS,
                "dog.caffemodel": SMALL_WEIGHTS,
            },
            {("cat_deploy", "cat"), ("dog_deploy", "dog")},
        ),
        ({"g.prototxt": SMALL, "x_train.prototxt": TRAINING, "x.caffemodel": SMALL_WEIGHTS}, {("g", "x")}),
        (
            {"g.prototxt": SMALL, "day.caffemodel": SMALL_WEIGHTS, "night.caffemodel": SMALL_WEIGHTS},
            {("g", "day"), ("g", "night")},
        ),
        (
            {"g.prototxt": SMALL, "s/x_iter_9.caffemodel": SMALL_WEIGHTS, "s/x_iter_10.caffemodel": SMALL_WEIGHTS},
            {("g", "s/x_iter_10")},
        ),
        (
            {"nets/a.prototxt": SMALL, "nets/b.prototxt": SMALL, "saved/b.caffemodel": SMALL_WEIGHTS},
            {("nets/b", "saved/b")},
        ),
        ({"a/g.prototxt": SMALL, "a/w.caffemodel": SMALL_WEIGHTS, "b/w.caffemodel": SMALL_WEIGHTS}, {("a/g", "a/w")}),
        ({"cat.prototxt": SMALL, "dog.prototxt": SMALL, "cat.caffemodel": SMALL_WEIGHTS}, {("cat", "cat")}),
    ],
    ids=[
        "by fit",
        "by name",
        "not for training",
        "two sets",
        "snapshots",
        "apart",
        "not a neighbour's",
        "not a twin's",
    ],
)
def test_pairing(files, wanted):
    assert pairs(scan(files)) == {(f"{graph}.prototxt", f"{weights}.caffemodel") for graph, weights in wanted}
    assert len({entry["name"] for entry in entries()}) == len(entries())


def test_folders_name_weights_that_lie_far_from_their_graphs():
    files = {f"graphs/deploy_{name}.prototxt": SMALL for name in ("age", "gender")}
    report = scan(files | {f"saved/{name}/snapshot_iter_9.caffemodel": SMALL_WEIGHTS for name in ("age", "gender")})
    assert {(Path(graph).stem, Path(weights).parent.name) for graph, weights in pairs(report)} == {
        ("deploy_age", "age"),
        ("deploy_gender", "gender"),
    }


def test_graphs_that_suit_the_weights_equally_are_a_choice():
    report = scan({"a.prototxt": SMALL, "b.prototxt": SMALL, "w.caffemodel": SMALL_WEIGHTS})
    assert list(needs(report).values()) == [["choice"], ["choice"]]


@pytest.mark.slow
def test_what_each_model_needs_and_that_a_damaged_one_stops_nothing():
    report = scan(
        {
            "good/digits.model": Path("cntk/digits.model"),
            "shape/n-symbol.json": Path("mxnet/digits-symbol.json"),
            "shape/n-0000.params": Path("mxnet/digits-0000.params"),
            "lone/far/bare/deploy.prototxt": SMALL,
            "odd/deploy.prototxt": SMALL + layer("Unheard", "", "fc"),
            "odd/w.caffemodel": SMALL_WEIGHTS,
            "cut/deploy.prototxt": SMALL,
            "cut/w.caffemodel": SMALL_WEIGHTS[:-9],
            "half/digits.model": (EXAMPLES / "cntk/digits.model").read_bytes()[:3000],
            "lfs/big.onnx": "version https://git-lfs.github.com/spec/v1\n",
            "lfs/noise.model": bytes(range(255, 0, -1)),
        }
    )
    wanted = {"good": [], "shape": ["shape"], "bare": ["weights"], "odd": ["converter"], "cut": ["repair"]}
    assert needs(report) == wanted | {"half": ["repair"]}
    assert all(model.needs[-1].code == "environment" for model in report.models)
    assert [(warning.file, warning.code) for warning in report.warnings] == [
        ("m/lfs/big.onnx", "lfs_pointer"),
        ("m/lfs/noise.model", "unknown_format"),
    ]
    done = onnxport.smoke("models.toml", jobs=2).raise_for_status()
    assert {model.name for model in done.models if model.outcome == "passed"} == {"good", "shape"}


def test_code_and_checkpoints_are_entries_to_complete_and_do_not_run():
    np.savez("link.npz", **{"l1/W": np.ones(1)})
    files = {"t/net.py": SCRIPT, "t/util.py": "import torch\n", "t/best.pt": Path("pytorch/digits.pt")}
    report = scan(files | {"c/snapshot": Path("link.npz").read_bytes(), "c/n.py": Path("chainer/net.py")})
    assert pairs(report, "incomplete") == {("t/net.py:Net", "t/best.pt"), ("c/n.py:Digits", "c/snapshot")}
    assert (entries(), Path("ran").exists()) == ([], False)
    enabled = [
        line[2:] for line in Path("models.toml").read_text().splitlines() if line.startswith(("# [[", "# source"))
    ]
    assert tomllib.loads("\n".join(enabled))["model"][1] == {"source": "m/t/net.py:Net"}
    assert [model.state for model in scan().models] == ["listed"] * 2


def test_a_transformers_folder_is_ready_only_with_its_weights():
    config, weights = '{"model_type": "bert"}', safetensors.numpy.save({"w": np.zeros(2)})
    shutil.copytree(Path(__file__).parents[1] / "compatibility/stored/task", "m/task")
    report = scan({"whole/config.json": config, "whole/model-1.safetensors": weights, "bare/config.json": config})
    found = {model.name: (model.framework, model.state) for model in report.models}
    assert found == {"whole": ("pytorch", "ready"), "bare": ("pytorch", "blocked"), "task": ("onnx", "ready")}


def test_a_file_exported_from_the_folder_is_named_but_gets_no_entry():
    write({"digits.model": Path("cntk/digits.model")})
    onnxport.export("m/digits.model", "m/digits.onnx", verify="off").raise_for_status()
    report = scan()
    assert (pairs(report), codes(report.warnings)) == ({("digits.model", None)}, ["results_left_out"])
    Path("m/digits.model").unlink()
    assert pairs(scan()) == {("digits.onnx", None)}


def test_a_recording_beside_a_model_is_its_reference_and_gives_its_shape():
    shutil.copytree(EXAMPLES / "mxnet", "m/digits")
    assert needs(scan()) == {"digits": []}
    assert (entries()[0]["expect"], "input" in entries()[0]) == ("m/digits/io.npz", False)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_another_scan_keeps_every_edit_and_adds_only_what_is_new(newline):
    scan({f"{name}/digits.model": Path("cntk/digits.model") for name in "ab"})
    head, first, second = Path("models.toml").read_text().split("[[model]]")
    first = first.replace('"a"', '"c" # mine')
    edited = f"{head}[[model]]{first}{second[second.index('#') :]}".replace("\n", newline)
    Path("models.toml").write_bytes(edited.encode())
    scan()
    assert Path("models.toml").read_bytes() == edited.encode()
    scan({"c/digits.model": Path("cntk/digits.model")})
    assert Path("models.toml").read_bytes().startswith(edited.encode())
    assert [entry["source"] for entry in entries()] == ["m/a/digits.model", "m/c/digits.model"]
    assert len({entry["name"] for entry in entries()}) == 2


def test_a_manifest_written_by_hand_is_understood():
    shutil.copytree(EXAMPLES, "m")
    report = onnxport.scan("m", "m/models.toml")
    assert {model.name for model in report.models if model.state == "listed"} >= {
        "digits-caffe2",
        "digits-mxnet",
        "digits-pytorch",
    }


@pytest.mark.parametrize(
    ("name", "text"), [("pyproject.toml", "[project]\n"), ("notes.txt", "x"), ("a.toml", "[[model]\n")]
)
def test_another_file_is_not_replaced(name, text):
    write({"digits.model": Path("cntk/digits.model")})
    Path(name).write_text(text)
    assert not onnxport.scan("m", name).ok
    assert Path(name).read_text() == text


def test_paths_start_at_the_manifest():
    write({"digits.model": Path("cntk/digits.model")})
    onnxport.scan("m", "ci/models.toml").raise_for_status()
    assert 'source = "../m/digits.model"' in Path("ci/models.toml").read_text()


def test_a_folder_with_no_model():
    write({"notes.txt": "text"})
    assert codes(onnxport.scan("m", "models.toml").problems) == ["no_models"]
    assert not Path("models.toml").exists()


@pytest.mark.slow
@pytest.mark.parametrize("names", [("a.model", "b.model"), ("a/x.model", "b/x.model")])
def test_export_points_to_scan(names):
    write(dict.fromkeys(names, Path("cntk/digits.model")))
    assert "onnxport scan m -o models.toml" in cli("export", "m").stderr
    assert "Found 2 models" in cli("scan", "m").stdout
