"""Lambda layers, with bytecode from every Python, and the user's converters for the rest."""

import base64
import json
import marshal
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.keras.conftest import export, failure, results, save
from tests.keras.files import X, dense, entrance, functional, layer
from tests.keras.record_lambdas import OTHERS, PLAIN, PYTHONS, RECORDED, SOURCES

SAVED = json.loads(RECORDED.read_text())
A, B = np.random.default_rng(0).standard_normal((2, 2, 3, 3)).astype(np.float32)


def save_lambda(function, *sources, **config):
    inputs = [entrance(name, 3, 3) for name in sources or ["x"]]
    save(*inputs, layer("Lambda", "y", *(sources or ["x"]), function=function, **config), weights={})


def dumped(function):
    return [base64.b64encode(marshal.dumps(function.__code__)).decode(), None, None]


def test_the_recording_is_current():
    assert {version: sorted(found) for version, found in SAVED.items()} == dict.fromkeys(PYTHONS, sorted(SOURCES))


@pytest.mark.parametrize("python", PYTHONS)
def test_plain_arithmetic_computes_what_its_source_does(python):
    for name, source in PLAIN.items():
        exec(source, scope := {})
        arrays = [A, B] if name == "two inputs" else [A]
        save_lambda(SAVED[python][name], *"ab"[: len(arrays)])
        wanted = scope["f"](arrays if arrays[1:] else A)
        np.testing.assert_allclose(results(export(), *arrays)["y"], wanted, rtol=1e-5, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("python", PYTHONS)
def test_anything_else_is_unsupported(python):
    for name in OTHERS:
        save_lambda(SAVED[python][name])
        assert failure(export())[:2] == ("unsupported", "unsupported_operator"), name


@pytest.mark.parametrize(("python", "factor"), [("2.7", 3), ("3.5", 3.5)])
def test_python_2_rounds_a_quotient_of_integers_down(python, factor):
    save_lambda(SAVED[python]["old division"])
    np.testing.assert_allclose(results(export(), A)["y"], A * factor)


def test_an_argument_takes_the_place_of_a_default():
    save_lambda(SAVED["3.6"]["a default"], arguments={"scale": 3})
    np.testing.assert_allclose(results(export(), A)["y"], A * 3)


def test_a_huge_power_is_refused_at_once():
    save_lambda(dumped(lambda x, n: x * n**n**n), arguments={"n": 10**6})
    assert failure(export())[0] == "unsupported"


def test_the_report_names_what_a_function_uses_and_nothing_is_run():
    save_lambda(dumped(lambda x: open("ran", "w") and x))  # noqa: SIM115
    assert "'y' is not plain arithmetic: it uses open" in failure(export(verify="auto"))[2]
    assert not Path("ran").exists()


def converters(**bodies):
    parts = [f"@ops.register({name!r})\ndef convert(b, op):\n    return {body}\n" for name, body in bodies.items()]
    Path("mine.py").write_text("\n".join(["from onnxport.graph import Registry\nops = Registry()", *parts]))
    return ["mine.py"]


def test_a_users_converter_supplies_a_lambda_by_its_name():
    save_lambda(SAVED["3.6"]["a call"], arguments={"axis": 1}, function_type="lambda", output_shape_type="raw")
    mine = converters(y="b.reduce('Sum', *op.take(1), [op.integer('axis')], keep=False)")
    np.testing.assert_allclose(results(export(converters=mine), A)["y"], A.sum(1), rtol=1e-5)


@pytest.mark.parametrize(("kind", "listed"), [("Scale", "Scale"), ("Attention", "Custom>Attention")])
def test_a_custom_layer_is_listed_and_its_converter_gets_its_weights(kind, listed):
    save(entrance(), layer(kind, "y", "x", offset=1.0), weights={"y": [np.float32([1, 2, 3])]})
    assert [problem.op for problem in export().problems if problem.op] == [listed]
    mine = converters(**{kind: "b.add(b.mul(*op.take(2)), op.number('offset'))"})
    assert results(export(converters=mine))["y"].tolist() == [[2, 3, 7]]


def test_a_custom_activation_is_not_taken_for_todays():
    save(entrance(), dense(activation="gelu"))
    assert "the activation 'gelu' has no converter" in failure(export())[2]
    assert results(export(converters=converters(gelu="b.mul(*op.take(1), 2)")), X)["fc"].tolist() == [[38, 38]]


def test_a_converter_must_say_what_becomes_of_a_mask():
    masked = layer("Masking", "masked", "x")
    save(
        entrance("x", 2, 1),
        masked,
        layer("Mine", "own", "masked"),
        layer("GlobalAveragePooling1D", "y", "own"),
        weights={},
    )
    assert "input_mask" in failure(export(converters=converters(Mine="op.inputs[0]")))[2]
    x = np.float32([[[4], [0]]])
    assert results(export(converters=converters(Mine="[op.inputs[0], op.raw('input_mask')]")), x)["y"] == 4
    assert results(export(converters=converters(Mine="op.ignore('input_mask') or op.inputs[0]")), x)["y"] == 2


def test_the_weights_within_a_custom_layer_go_by_name_where_their_order_is_lost():
    Path("m.json").write_text(
        json.dumps(functional(entrance(), layer("Block", "y", "x") | {"module": None}, version="3.4.1"))
    )
    with h5py.File("m.weights.h5", "w") as file:
        file.create_group("vars")
        file.update({"layers/block/up/vars/0": np.float32(3), "layers/block/down/vars/0": np.float32(1)})
    assert "up/0, down/0" in failure(export("m.json", converters=converters(Block="op.inputs[0]")))[2].replace(
        " and", ","
    )
    mine = converters(Block="b.sub(b.mul(*op.take(1), op.raw('up/0')), op.raw('down/0'))")
    assert results(export("m.json", converters=mine))["y"].tolist() == [[2, 2, 5]]
