"""Whatever stops an export, the output is the earlier model or the new one, whole."""

import itertools
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import onnxport
from tests.support.running import cli

EXPORT = ["export", "--from", "toy", "--verify", "off", "--external-data", "-o", "out put.onnx"]
CLEAN = ["new.toy", "old.toy", "out put.onnx", "out put.onnx.data"]


def weights():
    return onnx.load("out put.onnx").graph.initializer[-1].raw_data


def export(source, **options):
    return onnxport.export(source, "out put.onnx", external_data=True, **options)


@pytest.fixture
def models(toy):
    """The weights of the old and the new model. The old one is in place."""
    export(toy("new.toy", seed=1))
    new = weights()
    export(toy("old.toy", seed=0))
    return weights(), new


@pytest.mark.slow
def test_a_kill_before_any_change_to_the_disk(toy, models):
    seen = set()
    for step in itertools.count(1):
        done = cli(*EXPORT, toy("new.toy", seed=1, signal=["SIGKILL", step]))
        seen.add(weights())
        assert export("old.toy").ok
        assert sorted(os.listdir()) == CLEAN
        if done.returncode != -signal.SIGKILL:
            break
    assert step > 6
    assert seen == set(models)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGXCPU"])
def test_ctrl_c_leaves_no_litter(toy, models, name):
    done = cli(*EXPORT, "--json", toy("new.toy", seed=1, signal=[name, 4]))
    assert (done.returncode, weights(), sorted(os.listdir())) == (130, models[0], CLEAN)
    assert '"interrupted"' in done.stdout


@pytest.mark.slow
def test_a_signal_that_ends_a_callers_program_leaves_no_litter(toy, models):
    script = "import onnxport; onnxport.export('new.toy', 'out put.onnx', external_data=True)"
    toy("new.toy", seed=1, signal=["SIGTERM", 3])
    assert subprocess.run([sys.executable, "-Bc", script]).returncode == -signal.SIGTERM
    assert (weights(), sorted(os.listdir())) == (models[0], CLEAN)


@pytest.mark.slow
def test_ctrl_c_waits_while_the_pair_is_replaced(toy, models):
    done = cli(*EXPORT, toy("new.toy", seed=1, signal=["SIGINT", 9]))
    assert (done.returncode, weights(), sorted(os.listdir())) == (130, models[1], CLEAN)


@pytest.mark.slow
def test_a_disk_that_takes_no_more(models):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    command = [sys.executable, "-B", "-m", "onnxport", *EXPORT, "new.toy"]
    done = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)
    assert (done.returncode, weights(), sorted(os.listdir())) == (1, models[0], CLEAN)
    assert "out put.onnx: cannot be written" in done.stderr
    assert "Free some space" in done.stderr


@pytest.mark.parametrize("output", ["new.toy/out.onnx", "new.toy/deeper/out.onnx"])
def test_a_file_in_place_of_a_folder(models, output):
    (problem,) = onnxport.export("new.toy", output, framework="toy").problems
    assert problem.message.endswith("One of the folders in its path is a file. Choose another path.")


@pytest.mark.slow
def test_a_read_only_folder(models):
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    Path().chmod(0o555)
    try:
        command = [*as_user, sys.executable, "-m", "onnxport", *EXPORT, "new.toy"]
        done = subprocess.run(command, capture_output=True, text=True)
    finally:
        Path().chmod(0o755)
    assert (done.returncode, weights()) == (1, models[0])
    assert "cannot be written: Permission denied" in done.stderr


@pytest.mark.slow
def test_two_exports_to_one_path(models):
    script = """if True:
        import onnxport, sys
        for _ in range(25):
            onnxport.export(sys.argv[1], "out put.onnx", external_data=True, verify="off").raise_for_status()
    """
    racers = [subprocess.Popen([sys.executable, "-c", script, source]) for source in ("old.toy", "new.toy")]
    assert [racer.wait() for racer in racers] == [0, 0]
    source = next(p.value for p in onnx.load("out put.onnx").metadata_props if p.key == "onnxport.sources")
    assert (weights(), sorted(os.listdir())) == (models["new" in source], CLEAN)


def test_one_file_replaces_a_pair_and_a_pair_can_move(models):
    Path("moved").mkdir()
    for name in CLEAN[2:]:
        Path("moved", name).write_bytes(Path(name).read_bytes())
    assert onnxport.export("new.toy", "out put.onnx").ok
    assert not Path("out put.onnx.data").exists()
    assert onnx.load("moved/out put.onnx").graph.initializer[-1].raw_data == models[0]


def test_a_users_own_hidden_folder_is_not_taken_for_litter(toy):
    Path(".onnxport-home").mkdir()
    assert onnxport.export(toy()).ok
    assert Path(".onnxport-home").exists()
