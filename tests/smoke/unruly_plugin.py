"""An exporter of `y = 2 x` whose source file says how to misbehave. It writes process numbers beside that file."""

import json
import mmap
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import onnx

from onnxport.plugin import Conversion, Exporter, Problem, Reference, UnsupportedError

GRAPH = """<ir_version: 8, opset_import: ["" : {opset}]>
double (float[batch, 4] x) => (float[batch, 4] y) {{ y = {operator}(x, x) }}"""
EAT = "import time; food = b'x' * 600_000_000; time.sleep(600)"


class Doubler(Reference):
    name = "Doubler 1.0"

    def run(self, feeds, names):
        return [{"y": 2 * feed["x"]} for feed in feeds]


class UnrulyExporter(Exporter):
    def convert(self, job):
        act = Path(job.source).read_text()
        print("library noise")
        given = {"args": job.args, "dims": job.dims, "outputs": job.outputs, "weights": job.weights}
        job.warn("given", json.dumps(given))
        if job.opset >= job.args.get("from_opset", 0):
            self.misbehave(act, job)
        operator = "Mul" if act == "wrong" else "Add"
        model = onnx.parser.parse_model(GRAPH.format(opset=job.opset, operator=operator))
        return Conversion(model=model, reference=Doubler())

    def misbehave(self, act, job):
        if act == "crash":
            print("last words", file=sys.stderr)
            os.kill(os.getpid(), signal.SIGKILL)
        elif act == "exit":
            sys.exit(0)
        elif act == "unsupported":
            raise UnsupportedError.of(
                [Problem("unsupported_operator", job.args["say"], op="Warp", count=2, where="w1")]
            )
        elif act == "reserve":
            with mmap.mmap(-1, 2**32):
                time.sleep(0.5)
        elif act == "eat":
            subprocess.run([sys.executable, "-c", EAT])
        elif act == "linger":
            leave = os._exit
            os._exit = lambda code: time.sleep(0.5) or leave(code)
        elif act == "meet":
            Path(f"{job.args['me']}.here").touch()
            while not Path(f"{job.args['other']}.here").exists():
                time.sleep(0.05)
        elif act == "hang":
            self.hang(job.args.get("escape", False))

    def hang(self, escape):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        helper = subprocess.Popen(["sleep", "600"], start_new_session=escape)
        Path("pids.part").write_text(f"{os.getpid()} {helper.pid}")
        os.replace("pids.part", "pids")
        time.sleep(600)
