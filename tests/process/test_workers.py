import gc
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from onnxport._base.problems import UnavailableError
from onnxport._process import workers
from onnxport._process.workers import Interpreter, Worker, WorkerError

PYTHON = Interpreter(Path(sys.executable))
SCRIPT = Path(__file__).with_name("sample_worker.py")


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def soon(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def gone(pids):
    return soon(lambda: not any(map(psutil.pid_exists, pids)))


def failure(function, *arguments):
    with pytest.raises(WorkerError) as caught:
        function(*arguments)
    return caught.value.kind, str(caught.value)


def test_calls_are_answered_in_order_by_one_process():
    with Worker(PYTHON, SCRIPT) as worker:
        for function, request in [("main", 1), ("fail", "no"), ("misuse_streams", None), ("main", 2)]:
            worker.send(function, request)
        assert worker.receive() == [1]
        assert failure(worker.receive) == ("error", "ValueError: no")
        assert worker.receive() == ""
        assert worker.receive() == [1, 2]
        assert worker.alive
    assert not worker.alive
    worker.close()


def test_messages_are_removed_and_arrays_outlive_the_worker(scratch):
    with Worker(PYTHON, SCRIPT) as worker:
        result = worker.call("double", np.arange(3))
        assert [path.name for path in scratch.glob("*/*")] == ["log"]
    assert not list(scratch.iterdir())
    assert result.tolist() == [0, 2, 4]


def test_a_crash_is_reported_and_a_restart_is_fresh():
    with Worker(PYTHON, SCRIPT) as worker:
        worker.call("main", 1)
        assert failure(worker.call, "crash", None) == ("crash", "the process ended with code 7: last words")
        assert not worker.alive
        worker.restart()
        assert worker.call("main", 2) == [2]


def test_the_script_is_imported_before_any_call_and_a_failure_waits_for_one(tmp_path):
    script = tmp_path / "needy.py"
    script.write_text("open(__file__ + '.seen', 'w').close()\nimport no_such_module")
    with Worker(PYTHON, script) as worker:
        assert soon((tmp_path / "needy.py.seen").exists)
        assert failure(worker.call, "main", None)[0] == "missing_module"


def test_an_interpreter_that_cannot_start_is_unavailable(tmp_path, scratch):
    with pytest.raises(UnavailableError, match="cannot be started"):
        workers.call(Interpreter(tmp_path / "python"), SCRIPT, None)
    assert not list(scratch.iterdir())


@pytest.mark.slow
def test_the_time_limit_ends_the_family_and_survives_a_restart():
    with Worker(PYTHON, SCRIPT, time_limit=4) as worker:
        pids = worker.call("start_family", None)
        assert failure(worker.call, "hold_the_gil", None) == ("timeout", "no answer within 4 s")
        assert gone(pids)
        worker.restart()
        assert failure(worker.call, "sleep", 0.5)[0] == "timeout"


def test_a_worker_outlives_its_thread_but_not_its_last_reference(scratch):
    started = []
    thread = threading.Thread(target=lambda: started.append(Worker(PYTHON, SCRIPT)))
    thread.start()
    thread.join()
    pids = started[0].call("start_family", None)
    started.clear()
    gc.collect()
    assert gone(pids)
    assert not list(scratch.iterdir())


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGINT"])
def test_the_family_and_its_files_go_when_the_parent_does(name, scratch):
    program = f"""if True:
        import signal, sys
        from pathlib import Path
        from onnxport._process.workers import Interpreter, Worker
        signal.signal(signal.SIGINT, signal.default_int_handler)
        worker = Worker(Interpreter(Path(sys.executable)), Path({str(SCRIPT)!r}))
        pids = worker.call("start_family", None)
        worker.send("hold_the_gil", None)
        print(*pids, flush=True)
        worker.receive()
    """
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, start_new_session=True) as parent:
        pids = [int(word) for word in parent.stdout.readline().split()]
        assert len(pids) > 1
        os.killpg(parent.pid, getattr(signal, name))
    assert gone(pids)
    assert soon(lambda: not list(scratch.iterdir()))
