"""Loading the user's own converters, from the files that `--converters` names."""

from __future__ import annotations

import inspect
import runpy
import traceback
from collections.abc import Sequence
from typing import Any

from onnxport._base.problems import InvalidError, OnnxportError, Problem, UsageError
from onnxport._formats.sniff import require_file
from onnxport.graph import BadAttribute, Builder, Converter, InvalidNode, Op, Registry, Unsupported, Value

HOW_TO_ADD = "you can supply a missing converter with --converters FILE.py, as docs/plugins.md shows."


def run_converters_file(file: str) -> dict[str, Any]:
    """Run the file, and return the names that it defines."""
    require_file(file)
    try:
        return runpy.run_path(file, run_name="onnxport_converters")
    except (Exception, SystemExit) as error:
        raise converter_failure(file, "the file cannot be loaded", error) from error


def users_registry(files: Sequence[str]) -> Registry:
    """Every `Registry` that the files define, as one. A later file's converter wins."""
    joined = Registry()
    for file in files:
        found = [item for item in run_converters_file(file).values() if isinstance(item, Registry)]
        if not any(registry.converters for registry in found):
            advice = 'Write `ops = Registry()`, and put `@ops.register("TYPE")` above each converter.'
            raise UsageError("no_converters", "the file registers no converter.", advice=advice, file=file)
        for registry in found:
            joined |= registry
            joined.converters |= {name: _guarded(converter, file) for name, converter in registry.converters.items()}
    return joined


def _guarded(converter: Converter, file: str) -> Converter:
    """A mistake in the user's code is reported with its line, and not as a fault of onnxport."""

    def convert(b: Builder, op: Op) -> Value | Sequence[Value | None]:
        try:
            result = converter(b, op)
            results = result if isinstance(result, list | tuple) else [result]
            if result is None or not all(isinstance(item, Value | None) for item in results):
                raise TypeError(f"it returned {result!r:.60}, not a Value or a list of them")
        except InvalidNode as error:
            _blame_if_built(error, file)
            raise
        except (Unsupported, OnnxportError, MemoryError):
            raise
        except Exception as error:
            raise converter_failure(file, f"the converter of {op.type} fails", error) from error
        return result

    return convert


def _blame_if_built(error: InvalidNode, file: str) -> None:
    """What the builder refuses may be a wrong argument. What the converter or its `Op` refuses is the model's fault."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == file]
    if lines and frames[-1].filename not in (file, inspect.getfile(Op)):
        error.args, error.converter = (f"the converter fails at line {lines[-1]}: {error}",), file
        error.advice = "Compare that call with docs/builder.md. If it is right, the model or its --input is wrong."
    elif lines and isinstance(error, BadAttribute):
        error.advice = f"Line {lines[-1]} of {file} reads it. Correct that line, or the model's file."


def blame_converters(error: OnnxportError, files: Sequence[str]) -> None:
    """A result that onnx or ONNX Runtime refuses is likelier to be the fault of the user's converters than of ours."""
    if files and error.problems[0].code in ("checker_failed", "does_not_load", "does_not_run"):
        message = "a converter in this file may have made that node. Compare its arguments with docs/builder.md."
        error.problems += [Problem("converter_suspected", message, file) for file in files]


def converter_failure(file: str, what: str, error: BaseException) -> InvalidError:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    line = error.lineno if isinstance(error, SyntaxError) else lines[-1] if lines else None
    cause = f"{what}{f' at line {line}' if line else ''} ({type(error).__name__}: {error})."
    return InvalidError("converter_failed", cause, advice="Correct it, and export again.", file=file)
