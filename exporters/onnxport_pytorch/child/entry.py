"""The child's entry point. It may run in the user's own interpreter, where onnxport is not installed.

It keeps to old syntax, so that an interpreter that is too old can say so.
"""

import importlib
import importlib.util
import os
import sys
from typing import Any, Dict, Optional

_OLDEST_PYTHON = (3, 11)


def start(request: Dict[str, Any]) -> Optional[str]:
    """Import the caller's own copy of onnxport. Returns what this interpreter lacks, if anything."""
    if sys.version_info[:2] < _OLDEST_PYTHON:
        return "is Python {}.{}".format(*sys.version_info[:2])
    if request["path"]:
        sys.path[:] = request["path"]
    for name, folder in request["packages"].items():
        spec: Any = importlib.util.spec_from_file_location(name, os.path.join(folder, "__init__.py"))
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    missing = [name for name in request["libraries"] if importlib.util.find_spec(name) is None]
    return "lacks " + ", ".join(missing) if missing else None


def answer(request: Dict[str, Any]) -> Any:
    return importlib.import_module("onnxport_pytorch.child.server").answer(request)


def run_script(request: Dict[str, Any]) -> Any:
    return importlib.import_module("onnxport_pytorch.child.server").run_script(request)
