"""The ways to name a model, and files that are not what they should be."""

import contextlib
import json
import random
from pathlib import Path

import numpy as np
import pytest

import onnxport
from onnxport._formats.metadata import read_metadata
from onnxport._formats.onnx_file import read_onnx
from onnxport._formats.wire import field_header
from tests.caffe2.models import SHAPE, classifier, export, failure, save
from tests.caffe2.nets import encode, op
from tests.caffe2.record import OPERATORS
from tests.support.fixtures import load_fixtures
from tests.support.running import assert_computes, cli, codes

TEXT_NET = """# scale, then shift
name: "tiny"
op { input: "x" output: "y" type: "Scale" arg { name: "scale" f: 2 } device_option { device_type: 1 } }
op <
  type: 'Add', input: ["y", "b"], output: "y"
  arg { name: "broadcast" i: 1 }
>
external_input: "x" external_input: "b" external_input: "b"
external_output: "y"
"""
TEXT_INIT = (
    'op { output: "b" type: "GivenTensorFill" arg { name: "shape" ints: 2 } arg { name: "values" floats: [1, -1e0] } }'
)


def test_every_spelling_of_the_source_gives_the_same_file(folder):
    spellings = [
        {"source": "."},
        {"source": "predict_net.pb"},
        {"source": "predict_net.pb", "weights": "init_net.pb"},
        {"source": None, "predict": "predict_net.pb", "init": "init_net.pb"},
        {"source": None, "predict": "predict_net.pb", "weights": "init_net.pb", "framework": "caffe2"},
    ]
    written = set()
    for spelling in spellings:
        assert export(**spelling).framework == "caffe2"
        written.add(Path("model.onnx").read_bytes())
        Path("model.onnx").unlink()
    assert len(written) == 1


@pytest.mark.slow
def test_the_command_line_exports_a_folder(folder):
    done = cli("export", folder, "--input", SHAPE, "--verify", "off", "-o", "out.onnx")
    assert done.returncode == 0
    assert "prob [batch, 5] float32" in done.stdout


def test_nets_are_told_apart_by_content_not_name(folder):
    Path("predict_net.pb").rename("weights.bin")
    Path("init_net.pb").rename("graph")
    assert export().ok


def test_a_folder_with_two_models_is_ambiguous(folder):
    Path("other.pb").write_bytes(Path("predict_net.pb").read_bytes())
    status, code, message = failure(export())
    assert (status, code) == ("usage", "ambiguous_source")
    assert "other.pb" in message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_nets(folder, encoding):
    Path("net.txt").write_text(TEXT_NET, encoding, newline="\r\n")
    Path("fills.txt").write_text(TEXT_INIT, encoding)
    assert export("net.txt", weights="fills.txt", inputs="1,2").ok
    assert_computes("model.onnx", [{"inputs": {"x": np.float32([[1, 2]])}, "outputs": {"y": np.float32([[3, 3]])}}])


def test_packed_floats_are_read(folder):
    def message(number, payload):
        return field_header(number, len(payload)) + payload

    values = message(1, b"values") + message(5, np.float32([1, -1]).tobytes())
    shape = message(1, b"shape") + message(6, b"\x02")
    operator = message(2, b"b") + message(4, b"GivenTensorFill") + message(5, values) + message(5, shape)
    Path("fills").write_bytes(message(2, operator))
    Path("net.txt").write_text(TEXT_NET)
    assert export("net.txt", weights="fills", inputs="1,2").ok
    assert_computes("model.onnx", [{"inputs": {"x": np.float32([[1, 2]])}, "outputs": {"y": np.float32([[3, 3]])}}])


def test_a_syntax_error_gives_its_line(folder):
    Path("net.txt").write_text(TEXT_NET.replace("i: 1", "i: one"))
    assert export("net.txt").problems[0].where == "line 6"


def test_value_info_supplies_the_shape_with_a_dynamic_batch(folder):
    Path("value_info.json").write_text(json.dumps({"data": [1, [1, 3, 6, 6]]}))
    assert export(inputs=[]).inputs[0].shape == ("batch", 3, 6, 6)
    assert export(inputs="2,3,6,6").inputs[0].shape == (2, 3, 6, 6)


def test_weights_in_value_info_do_not_become_inputs(folder):
    Path("value_info.json").write_text(json.dumps({"data": [1, [1, 3, 6, 6]], "fc_b": [1, [5]]}))
    assert [spec.name for spec in export(inputs=[]).inputs] == ["data"]


def test_the_batch_stays_fixed_if_the_net_fixes_it(folder):
    save(folder, [op("Reshape", "data", "y old", shape=[1, 4])], outputs=["y"])
    Path("value_info.json").write_text(json.dumps({"data": [1, [1, 2, 2]]}))
    report = export(inputs=[])
    assert report.inputs[0].shape == (1, 2, 2)
    assert codes(report.warnings) == ["batch_fixed"]


@pytest.mark.parametrize("text", ["", "[]", '{"data": 1}', '{"data": [99, [1]]}', '{"data": [1, [-1, "a"]]}'])
def test_bad_value_info(folder, text):
    Path("value_info.json").write_text(text)
    assert failure(export())[:2] == ("invalid", "bad_value_info")


def test_swapped_nets(folder):
    status, code, message = failure(export(None, predict="init_net.pb", init="predict_net.pb"))
    assert (status, code) == ("usage", "swapped_nets")
    assert "--predict predict_net.pb --init init_net.pb" in message


def test_one_net_in_the_other_role(folder):
    assert failure(export("init_net.pb"))[1] == "not_a_predict_net"
    assert failure(export("predict_net.pb", weights="predict_net.pb"))[1] == "not_an_init_net"


def test_no_weights_and_no_shape_are_reported_together(folder):
    Path("init_net.pb").unlink()
    report = export("predict_net.pb", inputs=[])
    assert (report.status, codes(report.problems)) == ("usage", ["no_weights", "missing_input"])
    assert "--input data=" in report.problems[1].message


@pytest.mark.parametrize("name", ["predict_net.pb", "init_net.pb"])
def test_git_lfs_pointer(folder, name):
    Path(name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1234\n")
    report = export()
    assert (codes(report.problems), report.problems[0].file) == (["lfs_pointer"], name)


@pytest.mark.parametrize("name", ["predict_net.pb", "init_net.pb"])
def test_truncated_file(folder, name):
    Path(name).write_bytes(Path(name).read_bytes()[:100])
    report = export()
    assert (codes(report.problems), report.problems[0].file) == (["truncated_file"], name)


def test_weights_of_another_network(folder):
    save(folder, classifier()[0], classifier(prefix="other/")[1])
    status, code, message = failure(export())
    assert (status, code) == ("invalid", "missing_weights")
    assert "conv_w" in message
    assert "another network" in message


@pytest.mark.parametrize(
    ("channels", "shape", "cause"),
    [(1, SHAPE, "expect 1 input channels"), (3, "1,3,9,9", "expect 16 values"), (3, "1,3,2,2", "smaller than")],
)
def test_weights_and_input_that_do_not_fit(folder, channels, shape, cause):
    save(folder, *classifier(channels=channels))
    status, code, message = failure(export(inputs=shape))
    assert (status, code) == ("invalid", "does_not_fit")
    assert cause in message


@pytest.mark.parametrize("outputs", ["", "conv_w conv_b fc_w fc_b"])
def test_weights_in_a_database_are_refused(folder, outputs):
    save(folder, classifier()[0], [op("Load", "", outputs, db="net.minidb", load_all=int(not outputs))])
    report = export()
    assert (report.status, report.problems[0].op) == ("unsupported", "Load")
    assert "database" in report.problems[0].message


def test_a_fill_with_too_few_values(folder):
    predict, init = classifier()
    init[0].arguments["shape"] = [2**15, 2**15]
    save(folder, predict, init)
    report = export()
    assert report.problems[0].file == "init_net.pb"
    assert "108 values" in report.problems[0].message


@pytest.mark.parametrize(("count", "shape"), [(1, [2**40]), (1, [2**20, 2**20]), (64, [2**26]), (1, [1] * 99)])
@pytest.mark.parametrize("kind", ["ConstantFill", "RangeFill", "GaussianFill"])
def test_huge_fills_are_refused_before_they_are_made(folder, kind, count, shape):
    names = [f"w{index}" for index in range(count)]
    save(folder, [op("Sum", " ".join(["data", *names]))], [op(kind, "", name, shape=shape) for name in names])
    assert failure(export(weights="none"))[1] == "limit_exceeded"


def test_nets_nested_too_deeply(folder):
    net = (op("Relu"),)
    for _ in range(100):
        net = (op("If", "x", "", then_net=net),)
    Path("predict_net.pb").write_bytes(encode(net))
    assert failure(export())[1] == "limit_exceeded"


def test_branches_too_deep_to_convert_in_time_are_refused(folder):
    net = (op("Relu"),)
    for _ in range(40):
        net = (op("If", "c", "", then_net=net),)
    Path("predict_net.pb").write_bytes(encode(net, outputs=["y"]))
    status, _, message = failure(export(inputs=["c=1:bool", "x=2"]))
    assert status == "unsupported"
    assert "8 Ifs" in message


@pytest.mark.slow
def test_a_net_past_the_node_limit_is_refused_before_it_is_decoded(folder):
    Path("predict_net.pb").write_bytes(encode([op("Relu")]) + b"\x12\x00" * 500_000)
    assert failure(export("predict_net.pb", framework="caffe2"))[1] == "limit_exceeded"


def test_untrained_weights_are_drawn_only_when_asked_for(folder):
    predict, trained = classifier()
    kinds = ["XavierFill", "UniformFill", "MSRAFill", "GaussianFill"]
    save(
        folder,
        predict,
        [op(k, "", n.outputs[0], shape=n.arguments["shape"]) for k, n in zip(kinds, trained, strict=False)],
    )
    refused = export()
    assert (refused.status, [problem.op for problem in refused.problems]) == ("unsupported", kinds)
    assert "--weights none" in refused.problems[0].message

    assert "untrained_weights" in codes(export(weights="none").warnings)
    first = Path("model.onnx").read_bytes()
    assert read_metadata(read_onnx("model.onnx").model).weights == "untrained"
    assert export(weights="none").ok
    assert Path("model.onnx").read_bytes() == first


def test_weights_none_never_passes_off_trained_weights_or_guesses_shapes(folder):
    assert failure(export(weights="none"))[:2] == ("usage", "bad_option")
    Path("init_net.pb").unlink()
    assert failure(export(weights="none"))[:2] == ("usage", "no_weights")


def test_inspect_with_and_without_weights(folder):
    report = onnxport.inspect(".", inputs=SHAPE)
    assert (report.format, report.parameters, report.unsupported) == ("Caffe2, binary", 197, [])
    assert (report.outputs[0].shape, report.operators["Conv"]) == (("batch", 5), 1)
    Path("init_net.pb").unlink()
    report = onnxport.inspect("predict_net.pb")
    assert ([spec.name for spec in report.inputs], report.parameters, report.unsupported) == (["data"], None, [])


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        position = rng.randrange(len(data))
        data[position] = rng.choice([0, 1, 2, 3, 127, 255, data[position] ^ 1 << rng.randrange(8)])
    return bytes(data)


@pytest.mark.slow
def test_damaged_nets_end_in_a_model_or_a_clear_error(tmp_path):
    rng, statuses = random.Random(0), set()
    for fixture in load_fixtures(OPERATORS) * 8:
        name = rng.choice(["predict_net.pb", "predict_net.pb", "init_net.pb"])
        fixture.unpack(tmp_path)
        (tmp_path / name).write_bytes(mutated(fixture.files[name], rng))
        with contextlib.chdir(tmp_path):
            report = onnxport.export(output="model.onnx", verify="off", **fixture.options)
        assert "internal_error" not in codes(report.problems), (fixture.name, report.problems)
        statuses.add(report.status)
    assert statuses >= {"ok", "invalid", "unsupported"}
