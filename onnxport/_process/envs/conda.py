"""Making a conda-forge environment, with the user's own tool, or else with py-rattler."""

from __future__ import annotations

import json
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from onnxport._process import workers
from onnxport._process.envs.commands import StepError, run

CHANNEL = "conda-forge"
_ONLY_THAT_CHANNEL = ("--override-channels", "--channel", CHANNEL)
_DOWNLOAD_TIME_LIMIT = 6 * 3600.0


def create(prefix: Path, packages: Sequence[str], unsolved: Sequence[str]) -> None:
    tool = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if tool is None:
        _create_with_rattler(prefix, packages, unsolved)
        return
    run(Path(tool).name, [tool, "create", "--yes", "--quiet", "--prefix", prefix, *_ONLY_THAT_CHANNEL, *packages])
    if unsolved:
        _add_unsolved(tool, prefix, unsolved)


def _add_unsolved(tool: str, prefix: Path, builds: Sequence[str]) -> None:
    """Install packages by their URLs, which skips the solver. `--no-deps` would still run it."""
    with tempfile.TemporaryDirectory(prefix="onnxport-") as scratch:
        explicit = Path(scratch, "explicit.txt")
        explicit.write_text("\n".join(["@EXPLICIT", *(_address(tool, build) for build in builds), ""]))
        run(Path(tool).name, [tool, "install", "--yes", "--quiet", "--prefix", prefix, "--file", explicit])


def _address(tool: str, build: str) -> str:
    answer = run(Path(tool).name, [tool, "search", "--json", *_ONLY_THAT_CHANNEL, build])
    try:
        found = json.loads(answer)
        records = found["result"]["pkgs"] if "result" in found else next(iter(found.values()))  # mamba's, conda's
        return str(records[0]["url"])
    except (ValueError, LookupError, StopIteration):
        raise StepError(f"{Path(tool).name} did not find {build} in {CHANNEL}") from None


def _create_with_rattler(prefix: Path, packages: Sequence[str], unsolved: Sequence[str]) -> None:
    """Run rattler in a process of its own, because its threads would go on writing after an interruption."""
    request = {"prefix": str(prefix), "channel": CHANNEL, "packages": list(packages), "unsolved": list(unsolved)}
    script = Path(__file__).with_name("rattler_worker.py")
    try:
        workers.call(workers.Interpreter(Path(sys.executable)), script, request, time_limit=_DOWNLOAD_TIME_LIMIT)
    except workers.WorkerError as error:
        raise StepError(f"py-rattler failed:\n{error}") from None
