"""Saying why an export failed, in the terms of the user's own code."""

from __future__ import annotations

import ast
import inspect
import linecache
import os
import re
import traceback
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import torch

import onnxport
import onnxport_pytorch
from onnxport._base.dims import axes_in
from onnxport.plugin import InvalidError, MismatchError, OnnxportError, Problem, UnsupportedError
from onnxport_pytorch.libraries import cause_of, root_of
from onnxport_pytorch.tracing.io_wrapper import PREFIX

Line = tuple[str, int]
"""A file and a line number."""
_REPORTS = re.compile(r"print|(.*\.)?(warn\w*|info|debug|error)")
_LIBRARIES = re.compile(r"-packages.(onnxscript|onnx_ir|onnx|sympy)\b")
_NOT_THE_USERS = (
    *(os.path.dirname(file) + os.sep for file in (torch.__file__, onnxport.__file__, onnxport_pytorch.__file__)),
    "<",
)


def is_users(file: str) -> bool:
    return not file.startswith(_NOT_THE_USERS)


def users_line(stack: Iterable[Line]) -> Line | None:
    """The innermost line that is neither PyTorch's nor ours, from a stack that has the outermost first."""
    return next((line for line in reversed(list(stack)) if is_users(line[0])), None)


def calling_lines() -> list[Line]:
    """The current stack, with the outermost line first."""
    return [(frame.f_code.co_filename, number) for frame, number in traceback.walk_stack(inspect.currentframe())][::-1]


def is_branch(line: Line) -> bool:
    """Whether a size that is read on this line can change the result.

    PyTorch's operators read sizes too, but ONNX's follow them at any size.
    """
    return is_users(line[0]) and not only_checks(line)


def only_checks(line: Line) -> bool:
    """Whether the line belongs to an assertion, or to the condition of an `if` that only raises or reports."""
    file, number = line
    try:
        tree = _parsed("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return False
    for node in ast.walk(tree):
        if isinstance(node, ast.If) and not node.orelse and _only_reports(node.body):
            check: ast.expr | ast.stmt = node.test
        elif isinstance(node, ast.Assert) or (
            isinstance(node, ast.Call) and ast.unparse(node.func).endswith("_assert")
        ):
            check = node
        else:
            continue
        if check.lineno <= number <= (check.end_lineno or 0):
            return True
    return False


def _only_reports(body: list[ast.stmt]) -> bool:
    calls = (s.value.func if isinstance(s, ast.Expr) and isinstance(s.value, ast.Call) else None for s in body)
    return isinstance(body[-1], ast.Raise) or all(call and _REPORTS.fullmatch(ast.unparse(call)) for call in calls)


@lru_cache(maxsize=8)
def _parsed(source: str) -> ast.Module:
    return ast.parse(source)


def lines_in(trace: str) -> list[Line]:
    return [(file, int(number)) for file, number in re.findall(r'File "([^"]+)", line (\d+)', trace)]


def show_line(line: Line) -> str:
    return f"{os.path.basename(line[0])}:{line[1]}"


def place_of(path: str, line: Line | None) -> str:
    return (path or "forward") + (f" ({show_line(line)})" if line else "")


def module_path(scope: str) -> str:
    """A path in `FlatIO` as a path in the user's model."""
    return "" if f"{scope}." == PREFIX else scope.removeprefix(PREFIX)


@dataclass(frozen=True)
class Use:
    """One call of an operator that has no conversion."""

    op: str
    path: str
    line: Line | None
    reason: str


def use_of(node: torch.Node, reason: str) -> Use:
    """For a node of TorchScript."""
    op, source = node.kind() if node.kind().endswith("__") else node.kind().removesuffix("_"), str(node.sourceRange())
    stack = lines_in(source) or [(f, int(n)) for f, n in re.findall(r"^(.+)\((\d+)\): ", source, re.M)][::-1]
    scope = node.scopeName().rpartition("/")[2].rpartition("::")[2].removeprefix("__module.")
    return Use(op, module_path(scope), users_line(stack), reason)


def unsupported(uses: Iterable[Use]) -> UnsupportedError:
    by_op: dict[str, list[Use]] = {}
    for use in uses:
        by_op.setdefault(use.op, []).append(use)
    problems = []
    for op, (first, *rest) in by_op.items():
        where = place_of(first.path, first.line)
        problems.append(Problem("unsupported_operator", first.reason, op=op, count=1 + len(rest), where=where))
    return UnsupportedError.of(problems)


def failure(exporter: str, error: BaseException) -> UnsupportedError:
    frames = traceback.extract_tb(root_of(error).__traceback__)
    called = [(frame.filename, frame.lineno or 0) for frame in frames if not _LIBRARIES.search(frame.filename)]
    line = users_line(called)
    place = f" at {show_line(line)}" if line else ""
    message = f"the {exporter} exporter fails{place} ({cause_of(error)})."
    return UnsupportedError(
        "export_failed", message, advice="Run with -v for its full report.", where=line and show_line(line)
    )


class Origin(NamedTuple):
    """Where an ONNX node came from."""

    op: str
    place: str
    """In the user's code."""
    converter: str | None
    """The `--converters` file that wrote it."""


def invalid_graph(exporter: str, error: OnnxportError, origins: Mapping[str, Origin]) -> OnnxportError:
    """The checker's or ONNX Runtime's complaint about a node, as a place in the user's code."""
    text = error.cause
    mentioned = re.findall(r"(?:node name: |Name: ?'?|[Nn]ode \(|Node:|with name '|name: )([^\s,)']+)", text)
    name = next((name for name in mentioned if name in origins), None)
    if name is None:
        return error
    op, place, converter = origins[name]
    reason = re.sub(r"\[\w+Error\]|\(op_type:.*?\):|Inference error\(s\):|==> Context.*", "", text.partition(": ")[2])
    what = f"makes an invalid {op} of the code in {place} ({' '.join(reason.split())})."
    if converter:
        advice = "Correct it, and export again."
        return InvalidError("converter_failed", f"its converter {what}", advice=advice, file=converter)
    message = f"the {exporter} exporter {what}"
    advice = "Rewrite that call, for example with explicit casts, or try another --opset."
    return UnsupportedError("invalid_graph", message, advice=advice, op=op, where=place)


@dataclass(frozen=True)
class Freezing:
    """How the model's code has fixed an axis."""

    files: Collection[str] = ()
    """Those in which it makes a plain number of a size."""
    is_special_size: bool = False
    """Whether it has found the example's size equal to some number."""


class FrozenAxis(MismatchError):
    """The error that verification would raise, for when the export itself shows it."""

    freezing = Freezing()


def frozen_axis(dim: str, cause: str, freezing: Freezing | None = None) -> MismatchError:
    message = f"the axis {(axis := axes_in(dim)[0])!r} cannot be dynamic: {cause}."
    error = FrozenAxis("dynamic_axis_fails", message, advice="Give it a fixed size in --input.", where=axis)
    error.freezing = freezing or error.freezing
    return error
