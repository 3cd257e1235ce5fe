"""Noticing that pip has written ONNX Runtime's CPU build over another one.

All the builds install the same folder, `onnxruntime`, under different names, so pip sees no conflict between them.
"""

from __future__ import annotations

import re
import sys
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from onnxport._base.problems import Problem
from onnxport._base.shell import shell_words

_OTHER_BUILDS = tuple(f"onnxruntime-{name}" for name in ("gpu", "directml", "openvino", "qnn", "rocm", "migraphx"))


def overwritten_build() -> Problem | None:
    """A warning with the repair, if another build is listed as installed but the CPU build is the one that loads."""
    for name in _OTHER_BUILDS:
        with suppress(metadata.PackageNotFoundError):
            pinned = f"{name}=={metadata.version(name)}"
            if _build_in_use() == "onnxruntime":
                pip = [sys.executable, "-m", "pip"]
                message = (
                    f"onnxruntime, which is installed with onnxport, has taken the place of {name}, so every program"
                    " that uses this Python has lost that build's devices. To get them back, run:"
                )
                commands = [[*pip, "uninstall", "--yes", "onnxruntime", name], [*pip, "install", pinned]]
                return Problem.with_details("runtime_overwritten", message, [*map(shell_words, commands)])
    return None


def _build_in_use() -> str | None:
    """The name that the importable package gives itself. It is read, since importing it takes far longer."""
    spec = find_spec("onnxruntime")
    with suppress(OSError):
        if spec and spec.origin:
            text = Path(spec.origin).with_name("capi").joinpath("build_and_package_info.py").read_text("utf-8")
            if found := re.search(r"package_name = ['\"](.*)['\"]", text):
                return found[1]
    return None
