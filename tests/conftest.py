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

IMPLY_SLOW = ("live", "hub", "corpus")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the tests that are marked slow")


def is_quick(item):
    return item.get_closest_marker("quick") or not item.get_closest_marker("slow")


@pytest.hookimpl(tryfirst=True)  # so that `-m slow` sees the markers that are added here
def pytest_collection_modifyitems(config, items):
    for item in items:
        if any(map(item.get_closest_marker, IMPLY_SLOW)):
            item.add_marker("slow")
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)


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
