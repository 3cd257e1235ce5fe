"""Writing small Chainer models, and running them in a Chainer that is already started."""

import json
import os
import signal
import subprocess
import tempfile
import textwrap
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import numpy as np
import psutil

from onnxport._base.specs import concrete, dynamic_axes, parse_input
from onnxport._process import workers
from onnxport._process.envs import store
from onnxport_chainer.child.client import WORKER
from tests.support.fixtures import Fixture

HERE = Path(__file__).parent
IMPORTS = (
    "import chainer, chainer.link_hooks\nimport chainer.functions as F\nimport chainer.links as L\nimport numpy as np\n"
)
FIRST_LINE = 10
"""Of the body of `forward`, in a model with no links."""


class ForkedChild:
    """In place of a supervised child: a fork of the server, which has imported Chainer."""

    def __init__(self, server, command, folder):
        self.log = folder / "log"
        self.log.touch()
        print(
            json.dumps([[str(word) for word in command[1:]], os.getcwd(), str(self.log)]), file=server.stdin, flush=True
        )
        self.root_pid, self.code = int(server.stdout.readline()), None

    def wait(self, seconds=0):
        time.sleep(seconds)
        if self.code is None and not psutil.pid_exists(self.root_pid):
            self.code = 1
        return self.code

    def stop(self):
        if self.wait() is None:
            self.code = -signal.SIGKILL
            with suppress(ProcessLookupError):
                os.kill(self.root_pid, signal.SIGKILL)

    def said(self):
        return self.log.read_text(errors="replace")[-2000:] if self.log.exists() else ""


@contextmanager
def warm_chainer():
    """Within the block, Chainer's workers are forked from one process. Each still starts from a clean state."""
    interpreter, cold = store.require("chainer"), workers.Child
    command = [interpreter.python, HERE / "server_worker.py", WORKER / "shims.py"]
    variables = {**os.environ, **interpreter.variables, "OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}

    def start(command, folder, *others, **options):
        is_ours = Path(command[0]) == interpreter.python
        return ForkedChild(server, command, folder) if is_ours else cold(command, folder, *others, **options)

    with (
        subprocess.Popen(command, text=True, env=variables, **pipes) as server,
        mock.patch.object(workers, "Child", start),
    ):
        yield


def model_code(body, arguments="x", **links):
    """A file with the class `Net`. `body` is the code of `forward`; each link is given as code too."""
    lines = [f"self.{name} = {code}" for name, code in links.items()] or ["pass"]
    return (
        f"{IMPORTS}class Net(chainer.Chain):\n    def __init__(self):\n        super().__init__()\n"
        f"        with self.init_scope(): {'; '.join(lines)}\n"
        f"    def forward(self, {arguments}):\n{textwrap.indent(textwrap.dedent(body).strip(), ' ' * 8)}\n"
    )


@dataclass
class Case:
    """A model with one output for each expression in `results`."""

    name: str
    inputs: str
    """As for `--input`, parted by spaces."""
    results: list
    links: dict = field(default_factory=dict)
    before: str = ""
    """Statements that run first."""
    least_opset: int = 9
    sizes: tuple = ({"batch": 2, "h": 12, "w": 8, "seq": 4}, {"batch": 1, "h": 9, "w": 15, "seq": 7})
    values: dict = field(default_factory=dict)
    """Arrays for the inputs that may not be random."""
    seed: int = 0

    def code(self):
        returned = "".join(f"    'y{index}': {result},\n" for index, result in enumerate(self.results))
        body = f"{textwrap.dedent(self.before).strip()}\nreturn {{\n{returned}}}"
        return model_code(body, ", ".join(spec.name for spec in self.specs()), **self.links)

    def specs(self):
        return [parse_input(text) for text in self.inputs.split()]

    def feed(self, sizes, rng):
        def array(spec):
            shape, dtype = concrete(spec, sizes), np.dtype(spec.dtype or "float32")
            values = (
                rng.standard_normal(shape)
                if dtype.kind == "f"
                else rng.integers(0, 2 if dtype.kind == "b" else 4, shape)
            )
            return np.asarray(self.values.get(spec.name, values), dtype)

        return {spec.name: array(spec) for spec in self.specs()}

    def fixture(self):
        """With what Chainer computes. Call it within `warm_chainer`."""
        rng = np.random.default_rng(self.seed)
        feeds = [self.feed(sizes, rng) for sizes in self.sizes]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "net.py").write_text(self.code())
            request = {"file": f"{folder}/net.py", "seed": self.seed, "feeds": [list(feed.values()) for feed in feeds]}
            truth = workers.call(store.require("chainer"), HERE / "truth_worker.py", request)
        dims = {axis: self.sizes[0][axis] for axis in dynamic_axes(self.specs())}
        return Fixture(
            self.name,
            {"net.py": self.code().encode(), "weights.npz": truth["weights"].tobytes()},
            {"source": "net.py:Net", "weights": "weights.npz", "inputs": self.inputs.split(), "dims": dims},
            [{"inputs": feed, "outputs": outputs} for feed, outputs in zip(feeds, truth["outputs"], strict=True)],
            self.least_opset,
        )
