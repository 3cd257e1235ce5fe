"""ONNX Runtime in this process, with its telemetry off."""

from __future__ import annotations

import json
import os
import re
import sys
import traceback
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import onnx

from onnxport._base.open_files import note_holder
from onnxport._base.problems import StrPath, UnavailableError, lacks_memory
from onnxport._base.shell import shell_words
from onnxport._base.specs import Arrays
from onnxport._formats.onnx_file import read_onnx

OLDEST_OPSET = 9
KNOWN_OPSET = 22
"""The newest opset that the oldest ONNX Runtime we accept can run."""
_NO_KERNEL = re.compile("Could not find an implementation|Failed to find kernel|not a registered function")


def is_too_new(message: str) -> bool:
    """Whether ONNX Runtime's error says that the model's IR version or opset needs a later release."""
    return bool(re.search("Unsupported model IR version|is under development|official support for domain", message))


class OrtError(Exception):
    """ONNX Runtime could not load or run a model.

    `no_kernel` says that it does not implement an operator, `too_new` that the model needs a later release of it, and
    `out_of_memory` that the machine, and not the model, is the cause.
    """

    def __init__(self, error: Exception) -> None:
        traceback.clear_frames(error.__traceback__)  # they hold the session, and so its memory and its files
        text = " ".join(str(error).split())
        text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed:)?", "", text)
        text = re.sub(r"\S+\.(cc|h|cpp):\d+ [^()]*\((?:[^()]|\([^()]*\))*\)( const)? ", "", text).strip()
        self.no_kernel, self.too_new = bool(_NO_KERNEL.search(text)), is_too_new(text)
        self.out_of_memory = isinstance(error, MemoryError) or lacks_memory(text)
        super().__init__(f"the machine ran out of memory: {text}" if self.out_of_memory else text)


def onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
    except (ImportError, AttributeError) as error:  # removing one of two builds leaves an empty package
        if lacks_memory(str(error)):
            raise MemoryError from error
        repair = shell_words([sys.executable, "-m", "pip", "install", "--force-reinstall", "--no-deps", "onnxruntime"])
        needs = " It also needs Microsoft's Visual C++ Redistributable." if sys.platform == "win32" else ""
        cause, advice = f"ONNX Runtime does not load ({error}).{needs}", f"Run: {repair}"
        raise UnavailableError("not_installed", cause, advice=advice) from None
    return onnxruntime


class Session:
    """A model on the CPU. `expose` adds inner tensors to its outputs.

    `folder` is where a model given as bytes has its data. A `frugal` session is for a few runs: it starts sooner, and
    keeps no memory between them. `profile` starts the name of a file in which it notes the nodes that run.
    """

    def __init__(
        self,
        model: StrPath | bytes,
        *,
        optimise: bool = True,
        expose: Sequence[str] = (),
        folder: StrPath | None = None,
        frugal: bool = False,
        threads: int | None = None,
        profile: Path | None = None,
    ) -> None:
        ort = onnxruntime()
        options = ort.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = threads or 0
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if profile:
            options.enable_profiling, options.profile_file_prefix = True, os.fspath(profile)
        if not optimise:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        if frugal:
            options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        if not isinstance(model, bytes) and (expose or frugal or not optimise):
            file = read_onnx(model)
            outputs = {info.name for info in file.model.graph.output}
            file.model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in expose if name not in outputs)
            model, folder = file.model.SerializeToString(), file.folder
        if (frugal or not optimise) and isinstance(model, bytes) and b"MatMulNBits" not in model:
            options.add_session_config_entry("session.disable_prepacking", "1")  # that operator would round otherwise
        if folder:
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
        try:
            source = model if isinstance(model, bytes) else os.fspath(model)
            self._session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its error classes share no base
            raise OrtError(error) from error
        self._session.disable_fallback()
        if folder or not isinstance(model, bytes):
            note_holder(self, Path(folder) if folder else Path(os.fsdecode(model)).parent)
        self.outputs: list[str] = [output.name for output in self._session.get_outputs()]

    def run(self, feed: Arrays, options: object = None) -> Arrays:
        try:
            return dict(zip(self.outputs, self._session.run(None, feed, options), strict=True))
        except Exception as error:
            raise OrtError(error) from error

    def nodes_that_ran(self) -> set[str]:
        """Their names, in subgraphs too. This ends the `profile`."""
        path = Path(self._session.end_profiling())
        events = json.loads(path.read_bytes())
        path.unlink()
        return {event["name"].removesuffix("_kernel_time") for event in events if event["cat"] == "Node"}

    def close(self) -> None:
        """Let go of the model's files, which ONNX Runtime maps. It cannot run afterwards."""
        self._session = None


@cache
def newest_opset() -> int:
    """The newest opset that both the installed onnx and ONNX Runtime know."""
    for opset in range(onnx.defs.onnx_opset_version(), KNOWN_OPSET, -1):
        text = f'<ir_version: 10, opset_import: ["" : {opset}]> g (float x) => (float y) {{ y = Relu(x) }}'
        try:
            Session(onnx.parser.parse_model(text).SerializeToString())
        except OrtError:
            continue
        return opset
    return KNOWN_OPSET
