"""Imports Chainer once, then forks for each worker, so that a test does not wait for it to start."""

import json
import os
import runpy
import signal
import sys
import tempfile


def serve(shims):
    del sys.path[0]
    runpy.run_path(shims)["install"]()
    import chainer  # noqa: F401

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        arguments, cwd, log = json.loads(line)
        pid = os.fork()
        if pid == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.dup2(os.open(log, os.O_WRONLY), 2)
            os.dup2(2, 1)
            os.chdir(cwd)
            os.environ["TMPDIR"] = tempfile.tempdir = os.path.dirname(log)
            sys.argv = arguments
            sys.path.insert(0, os.path.dirname(arguments[0]))
            try:
                runpy.run_path(arguments[0], run_name="__main__")
            finally:
                os._exit(1)
        print(pid, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
