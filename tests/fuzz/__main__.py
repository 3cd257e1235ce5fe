"""Fuzz one parser with atheris: python -m tests.fuzz TARGET [--seconds 600]"""

import argparse
import hashlib
import logging
import os
import sys
import tempfile
import traceback
from pathlib import Path

import atheris

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("target")
parser.add_argument("--seconds", type=int, default=600)
parser.add_argument("--findings", type=Path, default=Path("fuzz-findings"), help="gets one input per distinct fault")
options = parser.parse_args()
findings = options.findings.absolute()
findings.mkdir(exist_ok=True)
seen = set()


def record(data, error):
    """Keep going after a finding, so that one run finds them all."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    if (key := (type(error), place.filename, place.lineno)) not in seen:
        seen.add(key)
        path = findings / f"{options.target}-{hashlib.sha256(data).hexdigest()[:8]}"
        path.write_bytes(data)
        print(f"FINDING {path}", *traceback.format_exception(error)[-4:], sep="\n", file=sys.stderr)


class Causes(logging.Handler):
    """Remembers the exception behind a report."""

    last = None

    def emit(self, record):
        Causes.last = record.exc_info[1] if record.exc_info else Causes.last


def one_input(data):
    Causes.last = None
    try:
        target.run(data)
    except Exception as error:
        record(data, Causes.last or error)


logging.getLogger("onnxport").addHandler(Causes())
logging.getLogger("onnxport").setLevel(logging.DEBUG)
ours = ["onnxport", "onnxport_caffe", "onnxport_caffe2", "onnxport_cntk"]
with atheris.instrument_imports(include=ours), tempfile.TemporaryDirectory() as scratch:
    from tests.fuzz.targets import TARGETS

    target = TARGETS[options.target]
    seeds, work = Path(scratch, "seeds"), Path(scratch, "work")
    seeds.mkdir()
    work.mkdir()
    os.chdir(work)
    for index, seed in enumerate(target.seeds()):
        (seeds / str(index)).write_bytes(seed)
    limits = [f"-max_total_time={options.seconds}", "-timeout=60", "-rss_limit_mb=2048", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], str(seeds), *limits, f"-artifact_prefix={findings}/{options.target}-"], one_input)
    atheris.Fuzz()
