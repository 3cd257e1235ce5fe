"""Loading a definition from a script, with a stand-in for a framework."""

import ast
import os
import socket
import sys
import types
from pathlib import Path
from textwrap import dedent

import pytest

from onnxport import _user_code as user_code
from onnxport._user_code import CodeError, Project


class Model:
    def __init__(self, weight=1):
        self.weight = weight

    def named_parameters(self):
        return [("weight", self.weight)]

    def load(self, file):
        self.weight = int(Path(file).read_text())

    def update(self):
        self.weight += 100


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes `net.py` and its neighbours, and returns the project."""
    monkeypatch.chdir(tmp_path)
    framework = types.ModuleType("framework")
    framework.Model = Model
    monkeypatch.setitem(sys.modules, "framework", framework)
    Path("weights.txt").write_text("7")
    projects = []

    def load(text, args=None, place="net.py", translate=None, **neighbours):
        for name, content in {"net": text, **neighbours}.items():
            path = Path(name.replace("_in_", "/") + ".py")
            path.parent.mkdir(exist_ok=True)
            path.write_text(dedent(content))
        training = ["framework:Model.update"]
        projects.append(Project(place, args, inputs=["weights.txt"], training=training, translate=translate))
        return projects[-1]

    yield load
    for project in reversed(projects):
        project.close()


def built(project, name="make"):
    maker, _ = project.find(name)
    try:
        made = project.call(maker, project.arguments_for(maker)) if callable(maker) else maker
        str(made) if not isinstance(made, tuple) else [str(part) for part in made]  # as a model would, use the values
        return made
    except Exception as error:
        raise project.explain(error) or error from None


def refusal(project, name="make"):
    with pytest.raises(CodeError) as caught:
        built(project, name)
    return caught.value


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.setblocking(False)
        yield listening


def test_the_set_up_runs_and_the_program_does_not(load, server):
    project = load(f"""
        import logging, os, random, shutil, socket
        from framework import Model
        os.makedirs("runs/first")
        with open("train.log", "w") as log:
            log.write("starting")
            SCALE = 2
        random.seed(3)
        NOISE = random.random()
        socket.create_connection({server.getsockname()})
        os.system("touch downloaded")
        model = Model()
        model.load("weights.txt")
        for epoch in range(10):
            model.update()
        open("weights.txt", "w").write("0")
        shutil.copy("net.py", "backup.py")
        os.remove("weights.txt")
        SCALE += 1
        def make():
            return model.weight, SCALE, NOISE
    """)
    assert built(project) == (7, 3, pytest.approx(0.23796462709189137))
    assert (sorted(os.listdir()), Path("weights.txt").read_text()) == (["net.py", "weights.txt"], "7")
    for part in ("net.py:14 (trains)", "writes to weights.txt", "writes to train.log", "network", "another program"):
        assert part in project.note()
    with pytest.raises(BlockingIOError):
        server.accept()


def test_a_tidy_module_has_nothing_to_report(load):
    project = load("import tempfile\nwith tempfile.TemporaryDirectory() as d: open(d + '/a', 'wb').close()\nmake = 3")
    assert (built(project), project.note()) == (3, None)


def test_a_function_runs_up_to_its_first_training_step(load):
    project = load("""
        from framework import Model
        SETTINGS = {"depth": 1}
        def main():
            global WIDTH
            SETTINGS["depth"], WIDTH = 4, 8
            try:
                Model().update()
            except Exception:
                pass
            SETTINGS["epochs"] = 0
        main()
        def make():
            return SETTINGS["depth"], WIDTH
    """)
    assert (built(project), project.skipped_training) == ((4, 8), True)


def test_evaluation_after_the_training_is_not_run(load):
    project = load("""
        while True:
            loss.backward()
        for sample in range(10**12):
            score = sample
        DEPTH = 3
        def make():
            return DEPTH
    """)
    assert built(project) == 3
    assert "follows the training" in project.note()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize(
    "statement",
    [
        "SETTINGS['depth'] = int(open('absent').read())",
        "SETTINGS.update(json.load(open('absent')))",
        "alias = SETTINGS\nalias.update(json.load(open('absent')))",
        "def configure(target):\n    target['depth'] = 1 / 0\nconfigure(SETTINGS)",
        "def configure():\n    global DEPTH\n    DEPTH = 1 / 0\nconfigure()",
        "if open('absent').read():\n    DEPTH = 2",
        "for epoch in range(3):\n    loss.backward()\n    DEPTH += 1",
        "DEPTH = len(open('absent').read())",
        "model.load('absent')",
        "wrapper = Model(model)\nwrapper.load('absent')",
        "for part in [model]:\n    part.weight = 1 / 0",
        "config.WIDTH = 1 / 0",
        "config.read('absent')",
        "max = open('absent')",
        "class Tuner:\n    def fit(self, data):\n        SETTINGS['depth'] = data\nTuner().fit(open('absent'))",
        "class Tuner:\n    def __init__(self, table, data):\n        self.table = table\n"
        "    def go(self):\n        self.table['depth'] = 2\ntuner = Tuner(SETTINGS, open('absent'))\ntuner.go()",
        "from absent_library import calibrate\nresult = calibrate(SETTINGS)",
        "def main():\n    Model().update()\n    SETTINGS['depth'] = 0\nmain()",
        "def read(name):\n    global DEPTH\n    DEPTH = len(open(name).read())\nread('net.py'), read('absent')",
        "try:\n    DEPTH = len(open('absent').read())\nexcept OSError:\n    raise SystemExit",
        "table = open('absent')\ntry:\n    DEPTH = len(table)\nexcept Exception:\n    DEPTH = 1",
        "table = open('absent')\nDEPTH = 1 if table is None else 2",
        "config.LIMIT = 1 / 0\nDEPTH = getattr(config, 'LIMIT', 1)",
        "config.DEPTH = 1 / 0\nfrom config import *",
        "from absent_settings import *",
        "exec(open('absent').read())",
        "globals().update(json.load(open('absent')))",
        "for key, value in json.load(open('absent')):\n    setattr(config, key, value)",
        "import os, threading\ndef work():\n    os.remove('weights.txt')\n    SETTINGS['depth'] = 2\n"
        "[thread.join() for thread in [threading.Thread(target=work)] if not thread.start()]",
        "if __name__ == '__main__':\n    DEPTH = 2\n    loss.backward()",
    ],
)
def test_what_a_skipped_statement_would_have_changed_is_never_used(load, statement):
    start = "import json, config\nfrom framework import Model\nSETTINGS, DEPTH, model = {'depth': 1}, 1, Model()\n"
    end = "\ndef make():\n    return SETTINGS['depth'], max(DEPTH, 0), model.weight, config.WIDTH"
    config = "WIDTH = 1\ndef read(file):\n    global WIDTH\n    WIDTH = int(open(file).read())"
    error = refusal(load(start + statement + end, config=config))
    assert error.code == ("missing_package" if "from absent_" in statement else "import_failed")
    assert " at net.py:" in error.message


@pytest.mark.parametrize(
    "statement",
    [
        "args.steps = len(open('absent'))\nSETTINGS['steps'] = 1 / 0",
        "class Data:\n    def __init__(self, args):\n        self.args, self.rows = args, open('absent')\nData(args)",
        "import wandb_is_absent as wandb\nwandb.init(config=args)\nwandb.config.update(SETTINGS)",
        "from absent_metrics import report\ntext = report([1], target_names=CLASSES)",
        "print(CLASSES.index(open('absent')), SETTINGS.get('depth'), model.weight)",
        "def main(args):\n    args.start = 3\n    model.update()\nif __name__ == '__main__':\n    main(args)",
        "if __name__ == '__main__':\n    SETTINGS['depth'] = 5\n    print(SETTINGS)",
        "from absent_library import Trainer\ntrainer = Trainer(model, args)\ntrainer.extend(1)\ntrainer.fit()",
    ],
)
def test_what_a_skipped_statement_only_reads_is_kept(load, statement):
    start = "import argparse\nfrom framework import Model\nargs, model = argparse.Namespace(width=8), Model()\n"
    start += "SETTINGS, CLASSES = {'depth': 1}, ['cat', 'dog']\n"
    end = "\ndef make():\n    return args.width, SETTINGS['depth'], len(CLASSES), model.weight"
    assert built(load(start + statement + end)) == (8, 1, 2, 1)


def test_an_object_that_was_never_fitted_is_unset_wherever_it_is_held(load):
    project = load("""
        from framework import Model
        class Scaler:
            mean = 0
            def fit(self, data):
                vars(self).update(mean=sum(data))
        scaler = Scaler()
        class Net:
            def __init__(self, scaler=scaler):
                self.mean = scaler.mean
        steps = {"first": [scaler]}
        scaler.fit(open("absent"))
        def through_a_list():
            return steps["first"][0].mean
    """)
    assert refusal(project, "Net").where == "net.py:12"
    assert refusal(project, "through_a_list").where == "net.py:12"


def test_a_seed_that_cannot_be_set_matters_only_to_a_model_that_draws_numbers(load):
    start = "import random, absent\nabsent.seed_everything(1)\n"
    assert refusal(load(start + "def make(): return random.uniform(0, 1)")).package == "absent"
    assert built(load(start + "def make(): return 1")) == 1


PARSER = """
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("dataset")
    parser.add_argument("--hidden-size", type=int, default="16")
    parser.add_argument("--classes", type=int, required=True)
    options = parser.parse_args()
    data = open(options.dataset)
    CLASSES = options.classes
    def small(depth=1):
        return options.hidden_size, depth
    def make():
        return CLASSES
"""


def test_a_parser_gets_its_defaults_and_the_user_s_values(load):
    assert built(load(PARSER), "small") == (16, 1)
    assert built(load(PARSER, {"hidden_size": "4", "depth": 2}), "small") == (4, 2)
    assert built(load(PARSER, {"classes": 3})) == 3


def test_a_required_option_that_the_model_reads_is_asked_for(load):
    error = refusal(load(PARSER))
    assert error.status == "usage"
    assert "--arg classes=VALUE" in error.message
    assert refusal(load(PARSER, {"classes": "many"})).code == "bad_arg"


IMPORTS = """
    import os, absent_plots as plt
    from helpers import double, draw
    try:
        import fast
    except ImportError:
        fast = None
    def make(axes: plt.Axes = None):
        return double(2), os.sep, fast
    def plot():
        return draw()
"""
HELPERS = "from cv2_is_absent import line\ndef double(x): return 2 * x\ndef draw(): return line()"


def test_only_a_library_that_is_used_must_be_installed(load):
    assert built(load(IMPORTS, helpers=HELPERS, fast="import absent_kernels")) == (4, os.sep, None)


def test_a_library_that_is_used_is_named(load):
    error = refusal(load(IMPORTS, helpers=HELPERS), "plot")
    assert (error.status, error.package, error.where) == ("unavailable", "cv2_is_absent", "helpers.py:1")


@pytest.mark.parametrize("place", ["zoo/small.py", "zoo.small", "zoo/__init__.py"])
def test_a_package_may_import_the_file(load, place):
    small = "from zoo import consts\nfrom .consts import SIZE\ndef make(): return consts.SIZE + SIZE"
    files = {"zoo_in___init__": "from zoo.small import make", "zoo_in_consts": "SIZE = 2", "zoo_in_small": small}
    assert built(load("", place=place, **files)) == 4


def test_a_file_may_have_the_name_of_a_library(load):
    assert built(load("", place="json.py", json="import json\nmake = json.dumps(1)")) == "1"


def test_every_file_of_the_project_is_translated(load):
    project = load("from old import make", old="make = 10L", translate=lambda text, file: text.replace("0L", "0"))
    assert built(project) == 10


def test_a_closed_project_leaves_nothing_behind(load):
    Path("own.py").write_text("import layers\nmake = layers.GAIN")
    before = list(sys.path), list(sys.meta_path), open
    for gain in (10, 200):
        Path("layers.py").write_text(f"GAIN = {gain}")
        project = Project("own.py")
        assert built(project) == gain
        project.close()
    assert (sys.path, sys.meta_path, open) == before


def test_the_loader_keeps_to_python_3_6():
    for file in Path(user_code.__file__).parent.glob("*.py"):
        tree = ast.parse(file.read_text(), feature_version=(3, 6))
        modules = [node.module or "" for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
        assert not [module for module in modules if module.startswith(("onnxport", "__future__"))]


@pytest.mark.parametrize("writer", ["shutil.copy('weights.txt', 'size.txt')", "os.system('cp weights.txt size.txt')"])
@pytest.mark.parametrize(
    "reader", ["SIZE = open('size.txt').read()\ndef make(): return int(SIZE)", "def make(): return open('size.txt')"]
)
def test_a_file_that_the_script_would_have_replaced_is_not_read(load, writer, reader):
    project = load(f"import os, shutil\n{writer}\n{reader}")
    Path("size.txt").write_text("1")
    with pytest.raises(CodeError, match="which the script would have written"):
        project.call(project.find("make")[0], {})


class Wide:
    def __init__(self, width=1, **options):
        self.depth = options.get("depth")


def tiny(name="", **options):
    return Wide(**options)


def passing_on(maker, **options):
    return maker(**options)


def test_keywords_are_followed_as_far_as_they_can_be():
    assert user_code.named_parameters(tiny) == ["name", "width", "depth"]
    assert user_code.named_parameters(passing_on) is None
