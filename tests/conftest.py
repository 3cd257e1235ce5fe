import inspect
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")

# A run that a shell started in the background ignores Ctrl-C, and so would the processes that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("onnxport", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("onnxport")

pytest_plugins = ["tests.support.folders", "tests.support.runtimes", "tests.support.toy"]

CORPUS = os.environ.get("ONNXPORT_CORPUS")

SLOW_MARKERS = ("live", "hub", "corpus")
SLOW_FOLDERS = {"chainer", "fuzz", "portable", "process", "pytorch", "runtimes", "smoke"}
"""Nearly all their tests import a large framework or start processes."""
SLOW_NAMES = {"cli", "cli_json", "subprocess", "Popen"}
"""A test that uses one of these names starts a process."""
QUICK_OPSET = 18


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow tests, as docs/testing.md defines them")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes more than a second, so --quick leaves it out")


def in_slow_folder(path):
    return any(path.is_relative_to(Path(__file__).parent / folder) for folder in SLOW_FOLDERS)


def pytest_ignore_collect(collection_path, config):
    """Merely importing those tests takes seconds. None leaves the decision to pytest."""
    return True if config.getoption("quick") and in_slow_folder(collection_path) else None


def is_slow_by_rule(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    target = parameters["target"] if isinstance(parameters.get("target"), dict) else parameters
    return (
        in_slow_folder(item.path)
        or any(item.get_closest_marker(name) for name in SLOW_MARKERS)
        or not SLOW_NAMES.isdisjoint(inspect.unwrap(item.function).__code__.co_names)
        or target.get("opset", QUICK_OPSET) != QUICK_OPSET
        or bool(target.get("portable"))
    )


@pytest.hookimpl(tryfirst=True)  # so that `-m slow` sees the markers that are added here
def pytest_collection_modifyitems(config, items):
    for item in filter(is_slow_by_rule, items):
        item.add_marker("slow")
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_runtest_setup(item):
    """Skip what this machine cannot run. CI sets ONNXPORT_TEST_LIVE, which makes a missing environment a failure."""
    for marker in item.iter_markers("live"):
        from onnxport._process.envs.store import find

        for name in marker.args:
            if find(name) is None:
                stop = pytest.fail if os.environ.get("ONNXPORT_TEST_LIVE") else pytest.skip
                stop(f"needs `onnxport env install {name}`")
    if item.get_closest_marker("corpus") and not CORPUS:
        pytest.skip("needs ONNXPORT_CORPUS")
    if item.get_closest_marker("hub") and not os.environ.get("ONNXPORT_TEST_HUB"):
        pytest.skip("needs ONNXPORT_TEST_HUB=1 and Hugging Face")


@pytest.fixture
def corpus():
    return Path(CORPUS).resolve()


@pytest.fixture
def no_environments(tmp_path, monkeypatch):
    """A machine on which `onnxport env install` has never run."""
    monkeypatch.setenv("ONNXPORT_HOME", str(tmp_path / "onnxport-home"))
