"""Verification against the real MXNet."""

from pathlib import Path

import numpy as np
import pytest

from onnxport.testing import load_fixtures
from onnxport_mxnet.ops import ops
from tests.mxnet.conftest import DENSE, WEIGHTS, export, failure, save
from tests.mxnet.files import archive, params, symbol
from tests.mxnet.random_networks import make_fixtures
from tests.mxnet.record import DRAWN, RECORDINGS
from tests.support.fixtures import survey

pytestmark = pytest.mark.live("mxnet")

FIXTURES = {fixture.name: fixture for fixture in [*load_fixtures(RECORDINGS), *load_fixtures(DRAWN)]}


def assert_verified(report):
    assert report.raise_for_status().verification.name.startswith("MXNet 1.")


@pytest.mark.parametrize(
    "name",
    [
        *("a fused LSTM saved by gate", "sequences with lengths", "MultiBoxDetection of the best few"),
        *("a loop in a loop", "ChannelwiseConvolution", "Gluon's layers in NumPy mode", "a scalar in arithmetic"),
        *(
            "gamma",
            "multinomial's log-probability",
            "noise that takes its shape from its use",
            "NumPy's random numbers",
        ),
    ],
)
def test_recorded_cases_verify(name, tmp_path):
    assert_verified(FIXTURES[name].export(tmp_path, verify="require"))


def test_names_outside_ascii_verify():
    weights = {"arg:重み": WEIGHTS["arg:fc_weight"], "arg:biais_é": WEIGHTS["arg:fc_bias"]}
    save(("FullyConnected capa_ñ données 重み biais_é", {"num_hidden": 2}), weights=weights)
    assert_verified(export(verify="require"))


def test_same_pooling_verifies_with_the_one_pad_that_older_versions_took():
    settings = {"kernel": (3,), "stride": (2,), "pad": (0,), "pooling_convention": "same"}
    save(("Pooling pool data", settings), weights=None, version=10400)
    assert_verified(export(inputs=["batch,2,steps"], verify="require"))


@pytest.mark.parametrize("steps", ["steps", 2])
def test_lengths_are_made_up_within_their_axis_though_they_pass_through_arithmetic(steps):
    nodes = [("_mul_scalar same lengths", {"scalar": 1}), ("Cast whole same", {"dtype": "int32"})]
    save(*nodes, ("softmax weights data whole", {"use_length": True}), weights=None)
    assert_verified(export(inputs=[f"data=batch,{steps}", "lengths=batch"], verify="require"))


def test_the_names_of_mxnet_2_verify():
    save(("_npi_sum total data", {"axis": [1]}), weights=None, version=20000)
    assert_verified(export(verify="require"))


def test_what_mkl_dnn_gets_wrong_and_mxnet_no_longer_loads_verifies():
    """This is an old file in an archive, with a fused sum, a custom operator that is cut off, and a computed label."""
    rng = np.random.default_rng(0)
    shapes = {"w": (2, 2, 1, 1), "g": (2,), "b": (2,), "aux:bn_moving_mean": (2,), "aux:bn_moving_var": (2,)}
    graph = symbol(
        ("Convolution conv data w", {"kernel": (1, 1), "num_filter": 2, "no_bias": True}),
        ("_Plus sum conv data", {}),
        ("CuDNNBatchNorm bn sum g b", {}),
        ("Pooling pool bn", {"kernel": (2, 2), "stride": (2, 2), "pool_type": "max"}),
        ("SoftmaxActivation channels pool", {"type": "channel"}),
        ("Custom target truth", {"op_type": "unknown"}),
        ("Softmax prob channels target", {}),
        version=None,
    )
    weights = params({name: rng.random(shape, np.float32) + 0.5 for name, shape in shapes.items()}, "0.10")
    Path("model.tar.gz").write_bytes(archive({"m-symbol.json": graph, "m-0001.params": weights}))
    report = export("model.tar.gz", inputs=["batch,2,5,5"], verify="require")
    assert_verified(report)
    assert report.outputs[0].shape == ("batch", 2, 3, 3)


def test_a_wrong_converter_is_caught_and_named_in_a_half_precision_model(monkeypatch):
    right = ops.converters["FullyConnected"]
    monkeypatch.setitem(ops.converters, "FullyConnected", lambda b, op: b.mul(right(b, op), 1.01))
    halves = {name: array.astype(np.float16) for name, array in WEIGHTS.items()}
    save(("Cast data image", {"dtype": "float16"}), DENSE, ("square y fc", {}), weights=halves)
    status, _, message = failure(export(verify="require"))
    assert status == "mismatch"
    assert "'fc', made by FullyConnected" in message


def test_random_networks():
    counts, wrong = survey(make_fixtures(range(12)))
    assert wrong == []
    assert counts["matched"] >= 10
