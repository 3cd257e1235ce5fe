"""The small process that stands between onnxport and a child on POSIX, and outlives both to clean up.

It is a process of its own so that it still acts when onnxport is killed, or the child is stuck in native code. It is
run as a script, and imports little so that it starts quickly. Its arguments are a socket to onnxport, onnxport's
process id, the scratch folder and the child's command. It sends one line, "exit CODE" or "errno NUMBER". A byte from
onnxport means "stop". If onnxport ends without sending one, the guardian also removes the scratch folder.
"""

import os
import select
import signal
import sys

VARIABLE_PREFIX = "ONNXPORT_CHILD_"
"""Marks the variables that are for the child alone: an old environment's LD_LIBRARY_PATH could break this Python."""
_PR_SET_CHILD_SUBREAPER = 36


def _adopt_orphans() -> None:
    """Have Linux make this process the parent of any descendant whose own parent ends, daemons included."""
    try:
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    except (ImportError, AttributeError):
        pass  # on other systems, the process group is all that can be stopped


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                parent = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        if parent == os.getpid():
            found.append(int(name))
    return found


def _kill(target: int) -> bool:
    try:
        os.kill(target, signal.SIGKILL)
    except OSError:
        return False
    return True


def _reap(child: int) -> int | None:
    """Collect the processes that have ended, and return the exit code of `child` if it is among them."""
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == child:
            return os.waitstatus_to_exitcode(ended[1])
    return None


def _end_descendants(child: int) -> None:
    """Kill the child's process group, and then one generation of adopted processes after another."""
    _kill(-child)
    try:
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                if not [pid for pid in _children() or [child] if _kill(pid)]:
                    return
                os.wait()
    except ChildProcessError:
        pass  # none is left


def _tell(line: int, text: str) -> None:
    try:  # noqa: SIM105 (contextlib is slow to import)
        os.write(line, text.encode())
    except OSError:
        pass  # onnxport has ended


def main(line: int, parent: int, folder: str, command: list[str]) -> None:
    os.set_inheritable(line, False)
    for name in [name for name in os.environ if name.startswith(VARIABLE_PREFIX)]:
        os.environ[name.removeprefix(VARIABLE_PREFIX)] = os.environ.pop(name)
    wakeup, alarm = os.pipe()
    os.set_blocking(alarm, False)
    signal.set_wakeup_fd(alarm)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    _adopt_orphans()
    child = None
    try:
        child = os.posix_spawnp(command[0], command, os.environ, setpgroup=0, setsigdef=[signal.SIGPIPE])
    except OSError as error:
        _tell(line, f"errno {error.errno}")
    # A fork of onnxport keeps the socket open, so the parent's id is watched too.
    while os.getppid() == parent and line not in (ready := select.select([line, wakeup], [], [], 0.5)[0]):
        signals = os.read(wakeup, 4096) if ready else b""
        if child and signal.SIGTERM in signals:
            _kill(-child)
        if child and (code := _reap(child)) is not None:
            _end_descendants(child)
            child = None
            _tell(line, f"exit {code}")
    if child:
        _end_descendants(child)
    try:
        asked = bool(select.select([line], [], [], 0)[0] and os.read(line, 1))
    except OSError:
        asked = False
    if not asked:
        import shutil

        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], sys.argv[4:])
    os._exit(0)
