"""An ONNX file as the reference."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Sequence
from pathlib import Path

import onnx
from onnx import TensorProto, numpy_helper

from onnxport._base.specs import Arrays
from onnxport._formats.onnx_file import read_onnx
from onnxport._runtime.ort import OrtError, Session
from onnxport._verify.nudging import Nudge, weights_to_nudge
from onnxport._verify.reference import Reference, ReferenceFailed


class FileReference(Reference):
    """Without `optimise`, each node is computed as it is written."""

    def __init__(self, path: Path, *, optimise: bool, session: Session | None = None) -> None:
        self.name, self.path, self._optimise, self._session = path.name, path, optimise, session

    def run(self, feeds: Sequence[Arrays], names: Sequence[str]) -> list[Arrays]:
        try:
            self._session = self._session or Session(self.path, optimise=self._optimise)
            found = [self.results(self._session, feed) for feed in feeds]
        except OrtError as error:
            raise ReferenceFailed(str(error)) from None
        return [{name: results[name] for name in names} for results in found]

    def results(self, session: Session, feed: Arrays) -> Arrays:
        """Raises `OrtError`."""
        return session.run(feed)

    def with_nudged_weights(self, feed: Arrays, names: Sequence[str], nudge: Nudge) -> Arrays:
        file = read_onnx(self.path)
        model = copy.deepcopy(file.model)
        floats = {t.name: t for t in model.graph.initializer if t.data_type in (TensorProto.FLOAT, TensorProto.FLOAT16)}
        for name in weights_to_nudge({name: tensor.dims for name, tensor in floats.items()}):
            with contextlib.suppress(OSError, ValueError, onnx.checker.ValidationError):
                floats[name].CopyFrom(numpy_helper.from_array(nudge.of(file.values_of(floats[name]), name), name))
        try:
            results = self.results(
                Session(model.SerializeToString(), optimise=self._optimise, folder=file.folder), feed
            )
        except OrtError as error:
            raise ReferenceFailed(str(error)) from None
        return {name: results[name] for name in names}

    def close(self) -> None:
        self._session = None
