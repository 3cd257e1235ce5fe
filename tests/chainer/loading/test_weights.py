import io
import pickle
import random
import zipfile

import numpy as np
import onnx
import pytest

from onnxport._formats.wire import field_header
from onnxport._process import workers
from onnxport._process.envs import store
from onnxport.plugin import InvalidError
from onnxport_chainer.loading.caffemodel import read_caffemodel
from onnxport_chainer.loading.npz import read_npz
from onnxport_chainer.loading.weights import Weights
from tests.chainer.models import HERE, model_code
from tests.support.running import cli_json, codes

live = pytest.mark.live("chainer")
CODE = model_code("return self.bn(self.fc(x))", fc="L.Linear(None, 3)", bn="L.BatchNormalization(3)")
ARRAYS = {"fc/W": np.arange(12, dtype=np.float32).reshape(3, 4)}
ARRAYS |= {
    key: np.float32([1, 2, 3]) + index
    for index, key in enumerate(["fc/b", "bn/gamma", "bn/beta", "bn/avg_mean", "bn/avg_var"])
}


def npz(arrays, save=np.savez):
    stream = io.BytesIO()
    save(stream, **arrays)
    return stream.getvalue()


def under(prefix, arrays=ARRAYS):
    return {prefix + key: array for key, array in arrays.items()}


def read(path):
    weights = Weights(path)
    read_npz(weights)
    weights.check()
    return {key: stored and np.array(weights.array(key)) for key, stored in weights.arrays.items()}


def assert_holds(arrays, model="model.onnx"):
    written = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(model).graph.initializer}
    for key, array in arrays.items():
        np.testing.assert_array_equal(written[key], array, strict=True)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_reads_what_numpy_writes(tmp_path, save):
    arrays = {"a": np.arange(6.0).reshape(2, 3).T, "b": np.int64(3), "c": np.zeros((0, 2)), "d": np.ones(2, ">f4")}
    (tmp_path / "w").write_bytes(npz({**arrays, "unset": np.array(None)}, save))
    np.testing.assert_equal(read(tmp_path / "w"), {**arrays, "unset": None})


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_file_is_refused_or_still_right(tmp_path, save):
    whole, rng, refused = npz(ARRAYS, save), random.Random(0), 0
    for attempt in range(400):
        data = bytearray(whole if attempt % 8 else whole[: rng.randrange(4, len(whole))])
        data[rng.randrange(4, len(data)) if len(data) > 4 else 0] ^= 1 << rng.randrange(8)
        (tmp_path / "w").write_bytes(data)
        try:
            found = read(tmp_path / "w")
        except InvalidError:
            refused += 1
            continue
        for key in found.keys() & ARRAYS.keys():
            np.testing.assert_array_equal(found[key], ARRAYS[key])
    assert refused > 200


def test_a_declared_shape_is_not_trusted(tmp_path):
    with zipfile.ZipFile(tmp_path / "w", "w") as archive, archive.open("a.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (10**9,)})
    with pytest.raises(InvalidError, match="holds less than its shape needs"):
        read(tmp_path / "w")


@live
@pytest.mark.parametrize(
    "arrays",
    [
        ARRAYS | {"bn/N": np.int64(5)},
        under("predictor/"),
        under("updater/model:main/predictor/")
        | under("updater/model:old/", {key: array * 2 for key, array in ARRAYS.items()})
        | {"updater/optimizer:main/predictor/fc/W/m": ARRAYS["fc/W"], "extensions/LogReport/_log": np.array("[]")},
        {key: array.astype(np.float64) for key, array in ARRAYS.items()},
    ],
    ids=["plain", "classifier", "snapshot", "float64"],
)
def test_finds_the_models_keys(export, tmp_path, arrays):
    (tmp_path / "snapshot_iter_6000").write_bytes(npz(arrays, np.savez_compressed))
    assert not export(CODE, weights="snapshot_iter_6000").raise_for_status().warnings
    assert_holds(ARRAYS)


@live
def test_chooses_among_models_by_prefix(export, tmp_path):
    doubled = {key: array * 2 for key, array in ARRAYS.items()}
    (tmp_path / "w").write_bytes(npz(under("updater/model:a/") | under("updater/model:b/", doubled)))
    assert codes(export(CODE, weights="w").problems) == ["ambiguous_weights"]
    assert export(CODE, weights="w#updater/model:b").ok
    assert_holds(doubled)


@live
def test_hdf5(export, tmp_path):
    request = {"path": str(tmp_path / "w"), "arrays": under("predictor/")}
    workers.call(store.require("chainer"), HERE / "hdf5_worker.py", request)
    assert export(CODE, weights="w").ok
    assert_holds(ARRAYS)
    (tmp_path / "w").write_bytes((tmp_path / "w").read_bytes()[:900])
    assert codes(export(CODE, weights="w").problems) == ["corrupt_file"]


@live
@pytest.mark.parametrize(
    ("content", "code", "words"),
    [
        (npz({k: v for k, v in ARRAYS.items() if k != "bn/avg_var"}), "weights_do_not_fit", "file: bn/avg_var"),
        (npz(ARRAYS | {"fc2/W": np.ones(1)}), "weights_do_not_fit", "not in the model: fc2/W"),
        (npz(ARRAYS | {"fc/b": np.ones(1)}), "weights_do_not_fit", "fc/b is [1] but should be [3]"),
        (npz(ARRAYS | {"fc/W": np.array(None)}), "unset_parameter", "fc/W"),
        (npz(ARRAYS)[:-30], "corrupt_file", "again"),
        (npz(ARRAYS).replace(ARRAYS["fc/W"].tobytes(), bytes(48)), "corrupt_file", "checksum"),
        (pickle.dumps(ARRAYS), "pickle", "save_npz"),
        (b"version https://git-lfs.github.com/spec/v1", "lfs_pointer", "git lfs pull"),
        (b"\x0a\x03net", "unknown_format", "--from caffe"),
    ],
    ids=["missing", "extra", "broadcast", "unset", "cut", "changed", "pickle", "pointer", "other"],
)
def test_weights_that_do_not_fit_are_refused(export, tmp_path, content, code, words):
    (tmp_path / "w").write_bytes(content)
    report = export(CODE, weights="w")
    assert (report.status, codes(report.problems)) == ("invalid", [code])
    assert words in report.problems[0].message


@live
def test_random_weights_never_pass_for_trained_ones(export, tmp_path):
    assert codes(export(CODE, weights=None).problems) == ["unset_parameter"]
    assert codes(export(CODE.replace("None, 3", "4, 3"), weights=None).problems) == ["no_weights"]
    filled = CODE.replace("None, 3", "4, 3, initialW=1")
    assert codes(export(filled, weights=None).raise_for_status().warnings) == ["weights_unknown"]
    (tmp_path / "w").write_bytes(npz(ARRAYS))
    unregistered = CODE.replace("self.bn(self.fc(x))", "self.bn(self.fc(x)) + EXTRA(x)") + "EXTRA = L.Linear(4, 3)"
    assert codes(export(unregistered, weights="w").problems) == ["unset_parameter"]


def caffemodel(layers):
    def field(number, data):
        return field_header(number, len(data)) + data

    def blob(array):
        dims = b"".join(field_header(1, size)[1:] for size in array.shape)  # a header ends in its length, as a varint
        return field(7, field(7, field(1, dims)) + field(5, array.astype("<f4").tobytes()))

    return b"".join(field(100, field(1, name.encode()) + b"".join(map(blob, blobs))) for name, blobs in layers.items())


@pytest.mark.parametrize(
    ("link", "layer", "key"),
    [
        ("ResNet50Layers", "res4c_branch2a", "res4/b2/conv1/W"),
        ("ResNet152Layers", "res4b35_branch2c", "res4/b35/conv3/W"),
        ("ResNet152Layers", "scale2a_branch1", "res2/a/bn4/gamma"),
        ("GoogLeNet", "inception_4e/pool_proj", "inc4e/projp/W"),
        ("GoogLeNet", "loss2/classifier", "loss2_fc2/W"),
        ("VGG16Layers", "fc6", "fc6/W"),
    ],
)
def test_caffe_layers_get_chainers_keys(tmp_path, link, layer, key):
    (tmp_path / "w").write_bytes(caffemodel({layer: [np.ones((1, 1, 2, 3))]}))
    shape = read_caffemodel(tmp_path / "w", link)[key].shape
    assert shape == ((2, 3) if "fc" in key else (6,) if "gamma" in key else (1, 1, 2, 3))


def resnet50_layers(rng):
    def unit(conv, suffix, shape):
        mean, variance, scale, bias = rng.random((4, shape[0]), np.float32)
        statistics = [mean * 4, variance * 4, np.float32([4])]
        return {
            conv: [np.full(shape, rng.random(), np.float32)],
            f"bn{suffix}": statistics,
            f"scale{suffix}": [scale, bias],
        }

    layers, before = unit("conv1", "_conv1", (64, 3, 7, 7)), 64
    for stage, blocks in enumerate(["abc", "abcd", "abcdef", "abc"], 2):
        mid = 16 << stage
        for block in blocks:
            shapes = {"2a": (mid, before, 1, 1), "2b": (mid, mid, 3, 3), "2c": (mid * 4, mid, 1, 1)}
            shapes |= {"1": (mid * 4, before, 1, 1)} if block == "a" else {}
            for branch, shape in shapes.items():
                layers |= unit(f"res{stage}{block}_branch{branch}", f"{stage}{block}_branch{branch}", shape)
            before = mid * 4
    return layers | {"fc1000": [np.zeros((1000, 2048)), rng.random(1000, np.float32)]}


@pytest.mark.slow
@live
def test_a_caffemodel_in_chainers_folder_is_used_and_its_stale_cache_is_not(tmp_path):
    folder, layers = tmp_path / "pfnet/chainer/models", resnet50_layers(np.random.default_rng(0))
    folder.mkdir(parents=True)
    (folder / "ResNet-50-model.caffemodel").write_bytes(caffemodel(layers))
    (folder / "ResNet-50-model.npz").write_bytes(npz(ARRAYS))
    arguments = ["export", "--from", "chainer", "resnet50", "--verify", "off"]
    code, report = cli_json(*arguments, cwd=tmp_path, env={"CHAINER_DATASET_ROOT": str(tmp_path)})
    assert code == 0, report
    assert [(spec["name"], spec["shape"]) for spec in report["outputs"]] == [("prob", ["batch", 1000])]
    expected = {
        "res4/b5/conv2/W": layers["res4f_branch2b"][0],
        "res3/a/bn4/avg_var": layers["bn3a_branch1"][1] / 4,
        "bn1/beta": layers["scale_conv1"][1],
        "fc6/b": layers["fc1000"][1],
    }
    assert_holds(expected, tmp_path / "resnet50.onnx")


@live
def test_a_lenient_load_may_not_miss_a_weight_that_starts_at_a_constant(export, tmp_path):
    (tmp_path / "w.npz").write_bytes(npz({key: array for key, array in ARRAYS.items() if key != "bn/gamma"}))
    loading = (
        "def Net(Built=Net):\n    chainer.serializers.load_npz('w.npz', net := Built(), strict=False)\n    return net"
    )
    (problem,) = export(CODE.replace("None, 3", "4, 3") + loading, weights=None).problems
    assert "1 weight of the model: bn/gamma." in problem.message
