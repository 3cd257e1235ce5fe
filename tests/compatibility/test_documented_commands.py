"""The commands, options, exit codes and tensor names that the last release documented still work."""

import shutil
from pathlib import Path

import click
import pytest

from onnxport._cli.main import cli as root_command
from tests.support.running import cli_json

SOURCE = """--from= --weights= --predict= --init= --input=... --dim=... --output=... --arg=... --call=...
    --batch-statistics --opset= --portable --trust-pickle --python= --converters=... --trust-remote-code --revision="""
PHOTO = """--preprocess=torchvision|caffe|inception|none --resize= --size= --interpolation= --channels=RGB|BGR --scale=
    --mean= --std="""
TRUTH = "--truth= --max-accuracy-drop="
LIMITS = "--min-similarity= --min-agreement= --max-perplexity="
RUNNING = f"--image= --data= --dim=... --labels= {PHOTO} --device=cpu|cuda --time-limit="
OPTIONS = {
    "export": f"""-o= --out= {SOURCE} --task= --verify=auto|require|off --data=... --image=... --expect= --tolerance=
        --keep-failed --external-data --state=carry|reset --layout=transformers.js {TRUTH} --labels= {PHOTO} --record=
        --fuse --report=""",
    "capture": """-o= --out= --input=... --call=... --batch-statistics --python= --module= --calls= --eval --untrained
        --report=""",
    "scan": "-o= --out=",
    "inspect": f"{SOURCE} --snippet=python|javascript --layers --report=",
    "optimize": f"""-o= --out= --precision=fp16|int8|int4 {LIMITS} --data=... --image=... --input=... --output=...
        --opset= --embed-preprocessing {PHOTO} --dim=... --tolerance= --external-data --fuse
        --prefer=speed|size|accuracy --text-file= {TRUTH} --labels= --report=""",
    "check": "--no-run --strict --dim=... --runtime=... --time-limit=",
    "run": f"""--runtime= {RUNNING} --top= --min-score= --draw= --text=... --audio= --max-tokens= --save= --truth=
        --no-chat-template --trust-remote-code""",
    "compare": f"--runtime=... {RUNNING} --tolerance= {LIMITS} --text-file= {TRUTH} --report=",
    "bench": f"""--runtime=... {RUNNING} --batch= --threads= --warmup= --repeats= --profile --trace= --source= --from=
        --weights= --arg=... --trust-pickle --tolerance= --report=""",
    "smoke": "-k=... --shard= --jobs= --timeout= --memory= --out-dir= --junit= --markdown= --record --report=",
    "env list": "",
    "env install": "--force --with=...",
    "env remove": "",
}
"""`--flag` stands alone, `--flag=` takes a value, `--flag=...` can be repeated, and `--flag=a|b` has these choices."""

CODE = "net.py:Digits --input image=batch,1,8,8 --weights"
EXPORTS = [
    "caffe/deploy.prototxt --weights caffe/digits.caffemodel --expect caffe/io.npz",
    "caffe2 --expect caffe2/io.npz",
    "cntk/digits.model --expect cntk/io.npz",
    "keras/digits.h5 --expect keras/io.npz",
    "mxnet --input image=batch,1,8,8 --expect mxnet/io.npz",
    pytest.param(f"chainer/{CODE} chainer/digits.npz", marks=pytest.mark.live("chainer")),
    f"pytorch/{CODE} pytorch/digits.pt",
]
FAILURES = [
    ("export broken.onnx --from cntk -o out.onnx", 1, "invalid"),
    ("check broken.onnx", 1, "invalid"),
    ("export --no-such-flag", 2, "usage"),
    ("export caffe/unsupported.prototxt --weights caffe/digits.caffemodel", 3, "unsupported"),
    ("export cntk/digits.model --expect caffe/io.npz", 4, "mismatch"),
    ("export cntk/digits.model --verify require", 5, "unavailable"),
]


@pytest.fixture
def examples(empty_folder):
    shutil.copytree(Path(__file__).parents[2] / "examples", ".", dirs_exist_ok=True)


@pytest.mark.parametrize("name", OPTIONS)
def test_a_command_keeps_its_options(name):
    command = root_command
    for word in name.split():
        command = command.get_command(click.Context(command), word)
    options = {flag: option for option in command.params for flag in option.opts + option.secondary_opts}
    for word in [*OPTIONS[name].split(), "--json", "-v"]:
        flag, equals, values = word.partition("=")
        assert flag in options
        assert options[flag].is_flag == (not equals), word
        assert not options[flag].required, word
        if values == "...":
            assert options[flag].multiple, word
        elif values:
            assert set(values.split("|")) <= set(options[flag].type.choices)


@pytest.mark.slow
@pytest.mark.parametrize("words", EXPORTS, ids=lambda words: words.split()[0])
def test_an_export_keeps_its_tensor_names_and_default_opset(examples, words):
    code, report = cli_json("export", *words.split(), "-o", "out.onnx")
    assert code == 0, report
    assert report["status"] == "ok"
    assert report["opset"] == 18
    assert [tensor["name"] for tensor in report["inputs"]] == ["image"]
    assert [tensor["name"] for tensor in report["outputs"]] == ["prob"]


@pytest.mark.slow
@pytest.mark.parametrize(("words", "code", "status"), FAILURES)
def test_a_failure_keeps_its_exit_code(examples, no_environments, words, code, status):
    Path("broken.onnx").write_bytes(b"\xff not a model")
    found, report = cli_json(*words.split())
    assert found == code, report
    assert report["status"] == status
    assert report["problems"][0].keys() >= {"code", "message"}
