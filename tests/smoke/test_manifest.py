import codecs
import inspect
import pickle
import random
from pathlib import Path

import click
import pytest

import onnxport
from onnxport._cli.export import command as export_command
from onnxport._smoke.keys import KEYS, PATH_KEYS
from onnxport._smoke.manifest import Model, read_manifest
from onnxport._smoke.selection import matching, shard_of
from tests.support.running import codes

# A manifest as the first release read it. Later releases must go on reading it the same way.
FIRST_FORMAT = """
[defaults]
verify = "require"
opsets = [11, 18]
dim = { batch = 3 }
timeout = 60

[[model]]
name = "café"
from = "pytorch"
source = "models/net.py:Net"
weights = "tête/best.pt"
input = ["x=batch,3", "ids=batch,seq:int64"]
output = "logits"
dim = { seq = 5 }
arg = { width = 1.5, layers = [2, 2] }
expect = "records/io.npz"
tolerance = 1e-3
trust-pickle = true
keep_failed = true
runtimes = ["onnxruntime"]
memory = "1.5GB"

[[model]]
name = "old"
predict = "predict_net.pb"
init = "init_net.pb"
portable = true
arg = ["size=(1, 2)", "mode=fast"]
dim = "batch=7"
out = "legacy.onnx"
xfail = "no converter"
timeout = 0.5
"""
FIRST_MODELS = [
    Model(
        name="café",
        options={
            "verify": "require",
            "framework": "pytorch",
            "source": "models/net.py:Net",
            "weights": "tête/best.pt",
            "inputs": ["x=batch,3", "ids=batch,seq:int64"],
            "outputs": ["logits"],
            "dims": {"batch": 3, "seq": 5},
            "args": {"width": 1.5, "layers": [2, 2]},
            "expect": "records/io.npz",
            "tolerance": 0.001,
            "trust_pickle": True,
            "keep_failed": True,
        },
        opsets=[11, 18],
        runtimes=["onnxruntime"],
        timeout=60,
        memory=1_500_000_000,
    ),
    Model(
        name="old",
        options={
            "verify": "require",
            "predict": "predict_net.pb",
            "init": "init_net.pb",
            "portable": True,
            "args": {"size": (1, 2), "mode": "fast"},
            "dims": {"batch": 7},
        },
        file_name="legacy.onnx",
        xfail="no converter",
        timeout=0.5,
    ),
]
ONE = '[[model]]\nname = "a"\nsource = "a.pb"\n'


@pytest.fixture
def read(tmp_path):
    def read(content, *overrides):
        (tmp_path / "m.toml").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_manifest(tmp_path / "m.toml", *overrides)

    return read


SAVED_AS = {
    "clean": lambda text: text,
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "utf16": lambda text: text.encode("utf-16"),
    "ansi": lambda text: text.encode("cp1252"),
    "backslashes": lambda text: text.replace("/", "\\"),
    "escaped backslashes": lambda text: text.replace("/", "\\\\"),
    "literal backslashes": lambda text: text.replace("/", "\\").replace('"', "'"),
    "escaped accent": lambda text: text.replace("ê", "\\u00ea"),
    "decomposed name": lambda text: text.replace("é", "e\u0301"),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_the_first_format_reads_the_same_however_it_was_saved(read, way):
    assert read(SAVED_AS[way](FIRST_FORMAT)) == FIRST_MODELS


@pytest.mark.parametrize(("encoding", "expected"), [("utf-8", []), ("utf-16", []), ("cp1251", ["assumed_encoding"])])
def test_an_encoding_is_never_assumed_in_silence(read, encoding, expected):
    warnings = []
    read(ONE.replace('"a"', '"кошка"').encode(encoding), {}, warnings)
    assert codes(warnings) == expected


def test_every_argument_of_export_and_optimize_has_a_key():
    arguments = set(inspect.signature(onnxport.export).parameters) - {"output", "opset", "progress", "report"}
    arguments |= set(inspect.signature(onnxport.optimize).parameters) - {
        "model",
        "output",
        "opset",
        "progress",
        "report",
    }
    assert {key.parameter for key in KEYS.values()} - set(inspect.signature(Model).parameters) == arguments


@pytest.mark.parametrize(
    "option",
    [option for option in export_command.params if option.name not in ("as_json", "verbose", "report")],
    ids=str,
)
def test_every_option_of_export_is_a_key_that_takes_the_same_values(option):
    word = max(option.opts, key=len).lstrip("-")
    key = KEYS[word]
    assert key.parameter == {"out": "file_name", "opset": "opsets"}.get(word, option.name)
    assert (word in PATH_KEYS) == (isinstance(option.type, click.Path) and word != "out")
    for choice in getattr(option.type, "choices", ()):
        assert key.read(choice) == choice
    if getattr(option, "is_flag", False):
        assert key.read(True) is True


@pytest.mark.parametrize("value", [r'"my\new.py"', r'["my\new.py"]', "[\n  'my/new.py',\n]"])
def test_converters_are_one_path_or_several(read, value):
    (model,) = read(f'[[model]]\nname = "a"\nsource = "a.pb"\nconverters = {value}\n')
    assert model.options["converters"] == ["my/new.py"]


def test_a_limit_on_the_command_line_replaces_the_default_but_not_a_models_own(read):
    assert [model.timeout for model in read(FIRST_FORMAT, {"timeout": 5})] == [5, 0.5]


@pytest.mark.parametrize(
    ("text", "code", "said"),
    [
        (ONE + 'wieghts = "w"', "unknown_key", "Did you mean weights"),
        (ONE.replace("[model]", "[models]"), "unknown_key", "Did you mean model"),
        ("opset = 9\n" + ONE, "unknown_key", "under [defaults]"),
        (ONE.replace("[[model]]", "[model]"), "bad_value", "[[model]]"),
        ("[[defaults]]\n" + ONE, "bad_value", "[defaults]"),
        (ONE + 'opset = "13"', "bad_value", "Remove the quotes"),
        (ONE + "opset = true", "bad_value", "whole number, not true"),
        (ONE + "portable = 1", "bad_value", "true or false"),
        (ONE + 'verify = "required"', "bad_value", "Did you mean require"),
        (ONE + 'from = "cafe"', "bad_value", "Did you mean caffe"),
        (ONE + 'runtimes = "onnxruntim"', "bad_value", "Did you mean onnxruntime"),
        (ONE + "input = [1, 3, 8, 8]", "bad_value", "data=batch,3"),
        (ONE + 'input = "x=1,-3"', "bad_value", "'-3' is neither"),
        (ONE + "dim = { batch = 0 }", "bad_value", "positive size"),
        (ONE + "xfail = true", "bad_value", "reason"),
        (ONE + "timeout = nan", "bad_value", "positive number"),
        (ONE + "memory = 4096", "bad_value", "unit"),
        (ONE + 'out = "../a.onnx"', "bad_value", "plain file name"),
        (ONE + "trust-pickle = true\ntrust_pickle = false", "duplicate_key", "Keep one"),
        (ONE + ONE, "duplicate_name", "model 1 is also called 'a'"),
        (ONE + ONE.replace('"a"', '"A"'), "duplicate_name", "share the file"),
        ('[[model]]\nsource = "a.pb"', "missing_key", "no name"),
        ('[[model]]\nname = "a"', "missing_key", "no source"),
        ("# nothing yet", "no_models", "Add a [[model]]"),
        (ONE + "opset =", "bad_manifest", "line 4"),
        (ONE + "weights = \u201cw\u201d", "bad_manifest", "line 'weights = \\u201cw"),
        (ONE + "timeout = 0x" + "f" * 5000, "bad_manifest", "64 bits"),
        (ONE + "arg = " + "[" * 5000, "bad_manifest", "nested"),
        (ONE + "arg" + ".a" * 100_000 + " = 1", "limit_exceeded", "nesting"),
        (b"\x08\x03\x00\x12", "bad_manifest", "not a text file"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_fault_is_explained(read, text, code, said):
    with pytest.raises(onnxport.OnnxportError) as caught:
        read(text)
    assert codes(caught.value.problems) == [code]
    assert said in str(caught.value)
    assert caught.value.problems[0].file.endswith("m.toml")


def test_all_faults_are_reported_together(read):
    with pytest.raises(onnxport.OnnxportError) as caught:
        read(ONE + "opsett = 9\nportable = 3\n" + ONE)
    assert codes(caught.value.problems) == ["unknown_key", "bad_value", "duplicate_name"]


def test_a_damaged_manifest_gives_models_or_a_clear_error(read):
    rng = random.Random(0)
    lines = FIRST_FORMAT.splitlines()
    values = [line.partition("=")[2] for line in lines] + ["[]", "{}", "[[1]]", "1979-05-27", "-1", "inf", '"\\u0000"']
    refused = 0
    for _ in range(400):
        index = rng.randrange(len(lines))
        changed = [*lines[:index], f"{lines[index].partition('=')[0]}= {rng.choice(values)}", *lines[index + 1 :]]
        data = bytearray("\n".join(changed).encode())
        if rng.random() < 0.3:
            data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            assert pickle.dumps(read(bytes(data)))
        except onnxport.OnnxportError:
            refused += 1
    assert 0 < refused < 400


def test_a_name_is_never_a_path_or_an_option():
    names = ["../../up", "/etc/x", "a/b", "a\\b", "a_b", "--help", "..", ".onnxport-x", "a\nb", "é" * 300, "C:x"]
    files = [Model(name=name).files()[None] for name in names]
    assert len(set(files)) == len(names)
    for file in files:
        assert Path(file).name == file
        assert file[0].isalnum()
        assert len(file.encode()) < 230
    assert Model(name="resnet18.a1", opsets=[9, 18]).files()[9] == "resnet18.a1.opset9.onnx"


def test_shards_part_the_models_evenly_whatever_their_order():
    models = [Model(name=name) for name in "gfedcba"]
    for order in (models, models[::-1]):
        parts = ["".join(sorted(model.name for model in shard_of(order, f"{i}/3"))) for i in (1, 2, 3)]
        assert parts == ["adg", "be", "cf"]


@pytest.mark.parametrize("shard", ["0/2", "3/2", "1/0", "1", "a/b"])
def test_a_bad_shard_is_refused(shard):
    with pytest.raises(onnxport.OnnxportError, match="like 2/4"):
        shard_of([], shard)


def test_selection_by_part_or_pattern():
    models = [Model(name=name) for name in ("ResNet18", "resnet50", "vgg[a]")]
    assert matching(models, ["resnet"]) == models[:2]
    assert matching(models, ["*50", "g[a]"]) == models[1:]
    with pytest.raises(onnxport.OnnxportError, match="Did you mean resnet50"):
        matching(models, ["vgg", "resnet51"])
