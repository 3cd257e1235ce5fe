"""The documented commands and code work, the links lead somewhere, and the generated pages are current."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import onnx
import pytest

import onnxport
from onnxport._base import registry
from onnxport._cli.main import cli as root_command
from onnxport._formats.recording import read_recording
from onnxport.graph import Builder
from scripts import builder_reference, operator_tables
from tests.optimize.models import convnet
from tests.support.running import cli
from tests.support.stand_ins import write_stand_ins

ROOT = Path(__file__).resolve().parent.parent
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "examples" / "README.md",
    *sorted((ROOT / "docs").glob("*.md")),
]
SHELLS = ("sh", "bash", "console", "bat")
OTHER_LANGUAGES = ("python", "protobuf", "text", "toml", "yaml")

NOT_RUN = {
    r"^(\S+ -m )?(pip|venv) |^\. .*/activate$|^pre-commit install": "installs software",
    r"^onnxport env (install|remove) ": "changes the installed environments",
    r"\b(hf|timm):|vgg16_bn|torchvision\.toml": "downloads published models",
    r"^onnxport \w+ gpt2/": "needs the folder that a download makes",
    r"ResNet-152-model": "needs the full-size weights",
    r"--device cuda": "needs a GPU",
    r"C:\\": "is for Windows",
    r"^docker ": "needs Docker",
    r"scripts/(test|other_installs)\.py|^pytest |\.ci/run": "runs these tests",
    r"-m tests\.\w+\.record": "rewrites the recordings in the checkout",
    r"--converters converters\.py": "is run by test_the_converter_example, with the files that its page shows",
}
"""Every shell command in the docs is run, unless one of these patterns says why not."""
NEEDS = {
    "examples/README.md": ["chainer"],
    "docs/chainer.md": ["chainer"],
    "docs/ci.md": ["chainer"],
    "docs/migrating.md": ["caffe", "caffe2", "cntk", "mxnet"],
    "docs/run.md": ["openvino"],
    "docs/runtimes.md": ["openvino", "mxnet"],
}
"""The environments without which a page's commands fail."""


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    """Each shell command in the page's order, with the output that is shown below it, or None."""
    for block in blocks(page, "|".join(SHELLS)):
        block = block.replace("\\\n", " ")
        if block.startswith("$ "):
            lines = [part.partition("\n")[::2] for part in f"\n{block}".split("\n$ ")[1:]]
        else:
            lines = [(line, None) for line in block.splitlines()]
        for line, shown in lines:
            *earlier, last = re.sub(r"(^|\s+)#.*", "", line).split(" && ")
            yield from ((command, None) for command in earlier)
            if last:
                yield last, shown


def runnable(page):
    return [(line, shown) for line, shown in commands(page) if not any(re.search(why, line) for why in NOT_RUN)]


def onnxport_words(line):
    """The arguments that a command gives to onnxport, directly or in its container."""
    found = re.search(r"(?:^onnxport|^docker run .* onnxport:\w+) ([^|>&]*)", line)
    return tuple(shlex.split(found[1])) if found else ()


def in_bash(line, **variables):
    """Run a line with `onnxport` and `python` standing for those of this test run."""
    functions = 'python() { "$0" "$@"; }; onnxport() { python -m onnxport "$@"; }'
    command = ["bash", "-o", "pipefail", "-c", f"{functions}; {line}", sys.executable]
    path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")]).rstrip(os.pathsep)
    variables = {**os.environ, "PYTHONPATH": path, **variables}
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=900)


def without_figures(text):
    return re.sub(r"\d[\d.e+-]*", "N", text).split()


EVERY = [line for page in PAGES for line, _ in commands(page)]


@pytest.fixture
def checkout(empty_folder):
    shutil.copytree(ROOT / "examples", "examples")


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_block_is_overlooked(page):
    """A block that is indented, or names no language or a new one, would escape the tests below."""
    fences = re.findall(r"^.*```.*", page.read_text(), re.MULTILINE)
    assert set(fences[::2]) <= {f"```{language}" for language in SHELLS + OTHER_LANGUAGES}


@pytest.mark.parametrize("pattern", NOT_RUN)
def test_each_reason_for_not_running_a_command_is_still_needed(pattern):
    assert any(re.search(pattern, line) for line in EVERY)


@pytest.mark.parametrize("words", sorted(set(map(onnxport_words, EVERY)) - {()}), ids=" ".join)
def test_every_documented_command_parses(words):
    command = root_command.get_command(click.Context(root_command), words[0])
    rest = list(words[1:])
    if isinstance(command, click.Group):
        command = command.commands[rest.pop(0)]
    assert command.make_context(words[0], rest).params


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=pytest.mark.live(*NEEDS.get(name_of(page), ()))) for page in PAGES if runnable(page)],
    ids=name_of,
)
def test_a_pages_commands_run_in_order_and_print_what_is_shown(page, checkout):
    Path("tests/caffe").mkdir(parents=True)
    shutil.copy(ROOT / "tests/caffe/layers.json.xz", "tests/caffe")
    write_stand_ins([shlex.split(line) for line, _ in runnable(page)])
    for line, shown in runnable(page):
        # The output that a page shows is that of a new installation, which has no environments.
        done = in_bash(line, ONNXPORT_HOME=os.path.abspath("no-environments")) if shown else in_bash(line)
        assert done.returncode == (3 if re.search("export .*unsupported.prototxt", line) else 0), (
            f"{line}\n{done.stdout}{done.stderr}"
        )
        assert "Traceback" not in done.stdout + done.stderr, line
        if shown:
            assert without_figures(done.stdout + done.stderr) == without_figures(shown)


def test_the_optimize_example(checkout):
    write_stand_ins([["model.onnx"]])
    names = {"onnxport": onnxport, "samples": np.random.default_rng(0).random((16, 3, 224, 224), np.float32)}
    exec(blocks(ROOT / "docs" / "optimize.md", "python")[0], names)
    assert names["report"].similarity > 0.99


def test_the_recording_example(checkout):
    names = {"numpy": np, "x": np.float32([-1, 2]), "y": np.float32([0, 2])}
    exec(blocks(ROOT / "docs" / "verification.md", "python")[0], names)
    (recording,) = read_recording("io.npz").runs
    np.testing.assert_equal(recording.inputs, {"data": names["x"]})
    np.testing.assert_equal(recording.outputs, {"prob": names["y"]})


def test_the_runtime_example(checkout, add_runtime):
    """The worker runs in this interpreter, which spares installing the recipe's environment."""
    plugin, worker = blocks(ROOT / "docs" / "runtimes.md", "python")
    names = {"__file__": "onnxport_reference.py"}
    exec(plugin, names)
    assert names["RUNTIME"].worker == Path("worker.py")
    add_runtime("reference", extra=worker)
    report = onnxport.compare(convnet("model.onnx"), runtimes=["reference"]).raise_for_status()
    assert report.runtimes[0].status == "matches"
    assert report.runtimes[0].version == onnx.__version__


def test_the_api_example(checkout, capsys):
    exec(blocks(ROOT / "docs" / "python-api.md", "python")[0], {})
    assert capsys.readouterr().out.startswith("recorded ")


@pytest.mark.slow
def test_the_converter_example(checkout):
    page = ROOT / "docs" / "plugins.md"
    Path("net.prototxt").write_text(blocks(page, "protobuf")[0])
    Path("converters.py").write_text(blocks(page, "python")[0])
    x = np.array([[-2, -0.5, 0.5, 3]], np.float32)
    np.savez("recorded.npz", **{"in/data": x, "out/gate": x / (1 + np.exp(-2.5 * x))})
    refused = cli("export", "net.prototxt")
    assert refused.returncode == 3
    assert "my_layers.SoftGate" in refused.stderr
    assert "--converters" in refused.stderr
    done = in_bash(next(commands(page))[0])
    assert done.returncode == 0, done.stderr
    assert "against recorded.npz" in done.stdout


@pytest.mark.slow
def test_the_translation_example(checkout):
    import torch

    class Length(torch.nn.Module):
        def forward(self, x, y):
            return torch.hypot(x, y)

    Path("converters.py").write_text(blocks(ROOT / "docs" / "plugins.md", "python")[1])
    report = onnxport.export(Length(), inputs=["x=2,3", "y=2,3"], converters="converters.py").raise_for_status()
    assert [node.op_type for node in onnx.load(report.output).graph.node] == ["Mul", "Mul", "Add", "Sqrt"]


def test_the_exporter_example(checkout, monkeypatch):
    plugin = {}
    exec(blocks(ROOT / "docs" / "plugins.md", "python")[2], plugin)
    monkeypatch.setattr(registry, "load", lambda group, name: plugin["ChainExporter"])
    Path("steps.txt").write_text("square\nsquare\n")
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    np.savez("recorded.npz", **{"in/t0": x, "out/t2": x**4})
    assert onnxport.export("steps.txt", framework="chain", expect="recorded.npz").raise_for_status().verification.runs


def test_the_builders_reference_is_complete():
    page = builder_reference.PAGE.read_text()
    assert [name for name in dir(Builder) if name[0] != "_" and not re.search(rf"(?m)^b\.{name}[( ]", page)] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_builders_reference_is_current():
    assert builder_reference.PAGE.read_text() == builder_reference.page(), "run `python -m scripts.builder_reference`"


@pytest.mark.parametrize("framework", operator_tables.FRAMEWORKS)
def test_operator_tables_are_current(framework):
    assert (operator_tables.FOLDER / f"{framework}.md").read_text() == operator_tables.page(framework)
