"""A worker script with well and badly behaved functions."""

import ctypes
import os
import subprocess
import sys
import time

calls = []


def main(request):
    calls.append(request)
    return calls


def double(array):
    return array * 2


def fail(request):
    raise ValueError(request)


def crash(request):
    print("last words", flush=True)
    os._exit(7)


def sleep(seconds):
    time.sleep(seconds)


def misuse_streams(request):
    text = sys.stdin.read()
    sys.stdout.close()
    sys.stdin = sys.stdout = sys.stderr = None
    return text


def start_family(request):
    """Return the ids of this process, a child, and a daemon that has left both the session and its parent."""
    sleeper = [sys.executable, "-c", "import time; time.sleep(60)"]
    launcher = "import subprocess as s; print(s.Popen(%r, start_new_session=True, stdout=s.DEVNULL).pid)" % sleeper
    pids = [os.getpid(), subprocess.Popen(sleeper).pid]
    if sys.platform != "darwin":
        pids.append(int(subprocess.check_output([sys.executable, "-c", launcher])))
    return pids


def hold_the_gil(request):
    ctypes.PyDLL("kernel32").Sleep(60000) if os.name == "nt" else ctypes.PyDLL(None).sleep(60)
