"""A script cannot write outside its scratch folder and the caches, with Landlock or without it."""

import ctypes
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Landlock is Linux's")]
pytest.importorskip("safetensors")
pytest.importorskip("h5py")

WITHOUT_LANDLOCK = [sys.executable, str(Path(__file__).with_name("without_landlock.py"))]
LOADER = """
from onnxport._user_code import Project
project = Project("train.py", inputs=["best.safetensors"], own_process=True)
print(project.call(project.find("make")[0], {}), project.note())
import time; time.sleep(0.5)  # for the threads that the script has left running
"""
WRITERS = """
import ctypes, os, shutil, sqlite3, tarfile, tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import h5py, numpy as np
from safetensors.numpy import save_file

save_file({"w": np.zeros(2)}, "best.safetensors")
save_file({"w": np.zeros(2)}, os.path.join("runs", "last.safetensors"))
save_file({"w": np.zeros(2)}, "new.safetensors")
h5py.File(Path("runs") / "features.h5", "w").close()
np.savetxt("losses.txt", [])
np.save("mean.npy", [0])
tarfile.open("model.tar", "w").close()
list(ThreadPoolExecutor().map(os.remove, ["losses.txt"]))
sqlite3.connect("runs.db").executescript("drop table runs")
shutil.rmtree("runs")
os.rename("model.tar", "old.tar")
os.chmod("mean.npy", 0o777)
os.system("rm mean.npy")
ctypes.CDLL(None).truncate(b"best.safetensors", ctypes.c_long(0))

with tempfile.TemporaryDirectory() as folder:
    save_file({"w": np.zeros(2)}, folder + "/scratch.safetensors")
    SCRATCH = os.listdir(folder)
Path(os.environ["XDG_CACHE_HOME"], "download.bin").write_bytes(b"weights")

def make():
    np.save("mean.npy", [0])
    return SCRATCH
"""


def has_landlock():
    return ctypes.CDLL(None).syscall(444, None, 0, 1) > 0


def state_of(folder):
    return {path: (path.read_bytes(), path.stat().st_mode) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def load(tmp_path):
    """Loads a script in a process of its own, and asserts that its project is as it was."""
    project, scratch, cache = (tmp_path / name for name in ("project", "scratch", "cache"))
    (project / "runs").mkdir(parents=True)
    scratch.mkdir()
    for name in (
        "best.safetensors",
        "runs/last.safetensors",
        "runs/features.h5",
        "losses.txt",
        "mean.npy",
        "model.tar",
    ):
        (project / name).write_text("mine")
    with closing(sqlite3.connect(project / "runs.db")) as database:
        database.executescript("create table runs(loss)")

    def load(script, *launcher, cache=cache):
        (project / "train.py").write_text(script)
        before, variables = state_of(project), {**os.environ, "TMPDIR": str(scratch), "XDG_CACHE_HOME": str(cache)}
        command = [*launcher, sys.executable, "-c", LOADER]
        done = subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert state_of(project) == before
        return done.stdout

    return load


@pytest.mark.parametrize("launcher", [[], WITHOUT_LANDLOCK], ids=["as the system is", "without Landlock"])
def test_no_writer_changes_the_users_files(load, launcher, tmp_path):
    said = load(WRITERS, *launcher)
    assert said.startswith("['scratch.safetensors']")
    assert "writes to losses.txt" in said
    assert (tmp_path / "cache" / "download.bin").read_bytes() == b"weights"


def test_a_project_inside_a_cache_is_protected_too(load, tmp_path):
    assert load(WRITERS, cache=tmp_path).startswith("['scratch.safetensors']")


@pytest.mark.skipif(sys.platform == "linux" and not has_landlock(), reason="this kernel has no Landlock")
def test_the_system_refuses_a_child_process_and_compiled_code(load):
    script = """if True:
        import ctypes, os
        def make():
            return os.system("echo lost > losses.txt; rm -r runs") != 0, ctypes.CDLL(None).unlink(b"model.tar")
    """
    assert load(script).startswith("(True, -1)")


LATER_WRITERS = """
import multiprocessing, sqlite3, threading, time
import numpy as np
from safetensors.numpy import save_file

def save():
    save_file({"w": np.zeros(2)}, "runs/last.safetensors")

def save_regularly():
    while True:
        time.sleep(0.2)
        save()

database = sqlite3.connect("runs.db")
database.execute("drop table runs")
process = multiprocessing.Process(target=save)
process.start()
process.join()
threading.Timer(0.2, save_file, [{"w": np.zeros(2)}, "best.safetensors"]).start()
threading.Thread(target=save_regularly).start()

def make():
    return "made"
"""
AFTER_A_REFUSAL = """
import threading
import numpy as np
from safetensors.numpy import save_file

SETTINGS = {"scale": 1}
def prepare():
    save_file({"w": np.zeros(2)}, "backup.safetensors")
    SETTINGS["scale"] = 2
def make():
    return SETTINGS["scale"] * 1
"""


@pytest.mark.parametrize("launcher", [[], WITHOUT_LANDLOCK], ids=["as the system is", "without Landlock"])
def test_nor_does_a_writer_that_outlives_its_statement(load, launcher):
    assert load(LATER_WRITERS, *launcher).startswith("made")


@pytest.mark.parametrize(
    "caller",
    [
        "try:\n    prepare()\nexcept Exception:\n    pass",
        "thread = threading.Thread(target=prepare)\nthread.start()\nthread.join()",
    ],
)
def test_a_refusal_that_the_script_hides_leaves_no_stale_setting(load, caller):
    if has_landlock():
        with pytest.raises(AssertionError, match="the model depends on the statement"):
            load(AFTER_A_REFUSAL + caller)
    else:
        assert load(AFTER_A_REFUSAL + caller).startswith("2")
