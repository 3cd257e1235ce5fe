"""The user's own converters: the `translations` of each `--converters` file, with a function for each operator."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import onnx_ir as ir
import torch

from onnxport._exporting.converters import converter_failure, run_converters_file
from onnxport.plugin import InvalidError, UsageError

_FORM = "Write `translations = {torch.ops.aten.NAME.default: function}`, as docs/plugins.md shows."


class UsersTranslations:
    def __init__(self, files: Sequence[str]) -> None:
        self.table: dict[Any, Any] = {}
        self.files: dict[Any, str] = {}
        """For each operator."""
        self._mistakes: list[InvalidError] = []
        for file in files:
            found = run_converters_file(file).get("translations")
            if not isinstance(found, dict) or not found:
                raise UsageError("no_converters", "the file defines no translations.", advice=_FORM, file=file)
            for operator, function in found.items():
                if isinstance(operator, torch._ops.OpOverloadPacket) or not (callable(operator) and callable(function)):
                    message = f"its entry for {operator} is not one overload of an operator, with a function."
                    raise InvalidError("converter_failed", message, advice=_FORM, file=file)
                self.table[operator], self.files[operator] = self._guarded(operator, function, file), file

    def raise_mistake(self) -> None:
        """The exporter wraps what a converter raises in errors of its own."""
        for mistake in self._mistakes:
            raise mistake

    def _guarded(self, operator: object, function: Callable[..., Any], file: str) -> Callable[..., Any]:
        @wraps(function)
        def translate(*arguments: Any, **options: Any) -> Any:
            try:
                result = function(*arguments, **options)
                results = result if isinstance(result, list | tuple) else [result]
                if result is None or not all(isinstance(item, ir.Value | None) for item in results):
                    raise TypeError(f"it returned {result!r:.60}, and not the result of an ONNX operator")
            except Exception as error:
                self._mistakes.append(converter_failure(file, f"the converter of {operator} fails", error))
                raise
            return result

        return translate if inspect.isfunction(function) else function
