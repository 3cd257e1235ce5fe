"""Finding a model's files, and what is said when they are missing or damaged."""

import gzip
import io
import json
import tarfile
import zipfile
from pathlib import Path

import pytest

import onnxport
from tests.mxnet.conftest import DENSE, SCORES, WEIGHTS, export, failure, results, save
from tests.mxnet.files import archive, params, symbol
from tests.support.running import codes

SHAPES = json.dumps([{"name": "data", "shape": [100, 3]}]).encode()
FILES = {"m-symbol.json": symbol(DENSE), "m-0001.params": params(WEIGHTS)}
DOUBLED = params({name: 2 * array for name, array in WEIGHTS.items()})


@pytest.mark.parametrize("source", ["m-symbol.json", "m-0001.params", "."])
def test_either_file_or_their_folder_is_a_source(source):
    save(DENSE)
    Path("mean.nd").write_bytes(params({"mean_img": WEIGHTS["arg:fc_bias"]}))
    Path("other-0001.params").write_bytes(DOUBLED)
    report = export(source)
    assert (report.framework, results(report)) == ("mxnet", {"fc": SCORES})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_editors_encoding_is_read(encoding):
    save(DENSE)
    Path("m-symbol.json").write_text(json.dumps(json.loads(symbol(DENSE)), sort_keys=True, indent=2), encoding)
    assert results(export()) == {"fc": SCORES}


def test_the_user_chooses_among_several_epochs():
    save(DENSE)
    Path("m-0002.params").write_bytes(DOUBLED)
    status, code, message = failure(export())
    assert status == "usage"
    assert code == "ambiguous_weights"
    assert "m-0001.params, m-0002.params" in message
    assert results(export(weights="m-0002.params")) == {"fc": [[38, 38]]}


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_sagemakers_archive_gives_the_shapes_and_is_not_unpacked(mode):
    files = {f"../model/{name}": content for name, content in FILES.items()}
    twins = {"._m-symbol.json": FILES["m-symbol.json"], "model-shapes.json": SHAPES, "code/serve.py": b"print()"}
    Path("model.tar.gz").write_bytes(archive(twins | files, mode))
    report = export("model.tar.gz", inputs=())
    assert (report.inputs[0].shape, results(report)) == (("batch", 3), {"fc": SCORES})
    assert sorted(path.name for path in Path().iterdir()) == ["model.tar.gz", "out.onnx"]


def test_weights_can_name_a_member_of_the_archive():
    Path("model.tar.gz").write_bytes(archive(FILES | {"m-0002.params": DOUBLED}))
    assert results(export("model.tar.gz", weights="m-0002.params")) == {"fc": [[38, 38]]}


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-30], lambda data: data[:-8] + bytes(8)], ids=["cut", "checksum"]
)
def test_a_damaged_archive_is_refused(damage):
    Path("model.tar.gz").write_bytes(damage(archive(FILES)))
    assert failure(export("model.tar.gz", framework="mxnet"))[:2] == ("invalid", "bad_archive")


def test_an_archive_that_declares_a_huge_member_is_refused():
    huge = tarfile.TarInfo("m-0001.params")
    huge.size = 2**32
    Path("model.tar.gz").write_bytes(gzip.compress(huge.tobuf() + params(WEIGHTS)))
    assert failure(export("model.tar.gz", framework="mxnet"))[:2] == ("invalid", "limit_exceeded")


def member(name, content=b"", **headers):
    entry = tarfile.TarInfo(name)
    entry.size, entry.pax_headers = len(content), headers
    return entry.tobuf(tarfile.PAX_FORMAT) + content + bytes(-len(content) % 512)


def sparse(name, content, size):
    """As `tar --sparse` stores a file with a hole at its end."""
    return member(name, content, **{"GNU.sparse.map": f"0,{len(content)}", "GNU.sparse.size": str(size)})


@pytest.mark.parametrize(
    "members",
    [
        lambda: [sparse(f"m-{epoch}.params", params(WEIGHTS), 100 << 20) for epoch in range(3)],
        lambda: [member("notes", comment="x" * (9 << 20))],
        lambda: [member("m-shapes.json", b"[" + b"[]," * (3 << 20) + b"[]]")],
    ],
    ids=["sparse members", "a long header", "long JSON"],
)
def test_a_small_archive_that_would_take_much_memory_is_refused(members):
    Path("model.tar.gz").write_bytes(gzip.compress(b"".join([*members(), member("m-symbol.json", symbol(DENSE))]), 1))
    assert codes(export("model.tar.gz").problems) == ["limit_exceeded"]
    assert codes(onnxport.inspect("model.tar.gz").problems) == ["limit_exceeded"]


def test_a_sparse_member_within_the_limit_is_read():
    weights = sparse("m-0001.params", params(WEIGHTS), 1 << 20)
    Path("model.tar").write_bytes(member("m-symbol.json", symbol(DENSE)) + weights)
    assert results(export("model.tar")) == {"fc": SCORES}


@pytest.mark.slow
def test_zipped_weights_are_held_to_the_limit_of_the_archive_around_them():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as weights:
        weights.writestr("padding.npy", bytes(4 << 20))
        weights.writestr("zeros.npy", bytes(300 << 20), zipfile.ZIP_DEFLATED)
    Path("model.tar.gz").write_bytes(archive(FILES | {"m-0001.params": file.getvalue()}))
    assert failure(export("model.tar.gz"))[1] == "limit_exceeded"


def test_a_graph_past_the_node_limit_is_refused_before_it_is_parsed():
    Path("m-symbol.json").write_text('{"nodes": [' + '{"op": "null", "inputs": []},' * 500_001)
    assert failure(export())[1] == "limit_exceeded"


def test_weights_that_would_go_unused_are_refused():
    save(DENSE)
    Path("m-0002.params").write_bytes(DOUBLED)
    assert failure(export("m-0001.params", weights="m-0002.params"))[:2] == ("usage", "unused_option")
    save(("relu y data", {}))
    assert failure(export(weights="m-0002.params"))[:2] == ("usage", "unused_option")


def test_another_archive_is_not_taken_for_a_model():
    Path("photos.tar.gz").write_bytes(archive({"notes.txt": b"nothing"}))
    assert failure(export("photos.tar.gz"))[:2] == ("invalid", "archive")


def test_faulty_shapes_are_ignored_with_a_warning():
    save(DENSE)
    Path("m-shapes.json").write_text('[{"name": "data", "shape": [-1, "3"]}]')
    report = export(inputs=())
    assert codes(report.raise_for_status().warnings) == ["shapes_ignored", "shape_from_weights"]


def test_gluons_weights_get_advice_with_or_without_a_graph():
    Path("net.params").write_bytes(params({"0.weight": WEIGHTS["arg:fc_weight"]}))
    status, code, message = failure(export("net.params"))
    assert status == "usage"
    assert code == "no_graph"
    assert 'net.export("model")' in message
    save(DENSE, weights=None)
    status, code, message = failure(export())
    assert status == "invalid"
    assert code == "missing_weights"
    assert "save_parameters" in message


def test_a_missing_weight_never_becomes_an_input():
    save(DENSE, weights={"arg:fc_weight": WEIGHTS["arg:fc_weight"]})
    status, code, message = failure(export())
    assert status == "invalid"
    assert code == "missing_weights"
    assert "fc_bias" in message


def test_untrained_weights_are_given_only_when_asked_for():
    save(DENSE, weights=None)
    assert failure(export())[:2] == ("usage", "no_weights")
    assert onnxport.inspect("m-symbol.json").raise_for_status().parameters is None
    first = export(weights="none")
    assert "untrained_weights" in codes(first.warnings)
    assert results(first) == results(export(weights="none")) != {"fc": [[0, 0]]}


def test_an_untrained_weight_whose_first_use_gives_no_shape_is_named():
    save(("sum total fc_bias", {}), DENSE, heads=(0, 1), weights=None)
    status, code, message = failure(export(weights="none"))
    assert status == "usage"
    assert code == "no_weights"
    assert "fc_bias" in message


def open_weight(*shape):
    return {"__shape__": shape, "__lr_mult__": 1}


def test_untrained_weights_are_worked_out_through_the_nodes_that_prepare_them():
    """These are the parts of Gluon's LSTM, a weight that is normalised first, and one in a product."""
    parts = {"i2h": (8, 0), "h2h": (8, 2), "i2h_b": (8,), "h2h_b": (8,)}
    save(
        *((f"Reshape flat_{name} {name}", {"shape": -1}) for name in parts),
        ("_rnn_param_concat all " + " ".join(f"flat_{name}" for name in parts), {"dim": 0}),
        ("_zeros first", {"shape": (1, 0, 2)}),
        ("RNN lstm data all first first", {"mode": "lstm", "state_size": 2, "num_layers": 1}),
        ("L2Normalization unit fc_weight", {}),
        ("FullyConnected fc lstm unit", {"num_hidden": 4, "no_bias": True, "flatten": False}),
        ("dot y fc table", {}),
        variables={name: open_weight(*shape) for name, shape in (parts | {"table": (0, 5)}).items()},
        weights=None,
    )
    report = export(inputs=["steps,batch,3"], weights="none").raise_for_status()
    assert report.outputs[0].shape == ("steps", "batch", 5)


def test_a_pointer_in_place_of_the_weights_is_named():
    save(DENSE)
    Path("m-0001.params").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert failure(export())[1] == "lfs_pointer"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (symbol(DENSE)[:-9], "damaged at line 1"),
        (b"[" * 65 + b"]" * 65, "65 levels of nesting pass the limit"),
        (b'{"nodes": [{"op": "relu", "name": "r", "inputs": [[0, 0]]}], "heads": [[0, 0]]}', "no earlier node"),
        (b'{"nodes": [{"op": "null", "name": "x", "inputs": []}], "heads": []}', "no outputs"),
        (b'{"nodes": [{"op": "null", "inputs": []}], "heads": [[0, 0]]}', "node 0 has no valid 'name'"),
        (symbol(("split s x", {"num_outputs": 10**12})), "pass the limit"),
    ],
    ids=["cut", "deep", "cycle", "no heads", "no name", "too many outputs"],
)
def test_a_faulty_symbol_file_is_named(text, said):
    Path("m-symbol.json").write_bytes(text)
    report = export(framework="mxnet")
    assert (failure(report)[0], report.problems[0].file) == ("invalid", "m-symbol.json")
    assert said in report.problems[0].message
