"""What can go wrong, and the report that every command returns."""

from __future__ import annotations

import dataclasses
import errno
import logging
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, Self

Status = Literal["ok", "invalid", "usage", "unsupported", "mismatch", "unavailable", "interrupted"]
EXIT_CODES: dict[Status, int] = {
    "ok": 0,
    "invalid": 1,
    "usage": 2,
    "unsupported": 3,
    "mismatch": 4,
    "unavailable": 5,
    "interrupted": 130,
}

StrPath = str | os.PathLike[str]
Progress = Callable[[str], None]
"""Receives a few words on each stage as it starts."""

MEMORY_ADVICE = "Free some memory, or use smaller inputs or a larger machine."
_NO_MEMORY = re.compile(
    "MemoryError|bad[_ ]alloc|(?:failed to|unable to|can't|cannot) allocate|out of memory|not enough memory"
    "|paging file is too small|failed to map segment",
    re.IGNORECASE,
)
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

log = logging.getLogger("onnxport")
_CONTROL = re.compile(
    "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
    r"|(?<=#)#(?=\w*\[)"  # GitHub, Azure and TeamCity obey `##[` and its like anywhere in a line
)


def no_progress(stage: str) -> None:
    log.info(stage)


@dataclass(frozen=True)
class Problem:
    """One fault or warning. `code` is stable; `message` gives the cause and the next step."""

    code: str
    message: str
    file: str | None = None
    op: str | None = None
    count: int | None = None
    where: str | None = None
    cause: str | None = field(default=None, compare=False, repr=False)
    """The message without its advice, for quoting in another message. It is not part of the JSON."""
    details: Sequence[str] = field(default=(), compare=False, repr=False)
    """The lines with which the message ends, such as commands to copy. They are not part of the JSON either."""

    @classmethod
    def with_details(cls, code: str, message: str, details: Sequence[str], **place: Any) -> Self:
        return cls(code, "\n".join([message, *details]), details=tuple(details), **place)

    def lines(self) -> list[str]:
        """The message and then each of its details. Any other line break came with a name, so it starts no line."""
        ending = "".join(f"\n{line}" for line in self.details)
        return [self.message.removesuffix(ending), *self.details] if self.message.endswith(ending) else [self.message]


def add_new(problems: list[Problem], others: Iterable[Problem]) -> None:
    """Append those of the others that the list does not have yet."""
    for problem in others:
        if problem not in problems:
            problems.append(problem)


class OnnxportError(Exception):
    """A failure with an explanation. The subclass decides the exit code.

    `advice` is the next step, and is added to the message. Give it apart where another message may quote the cause.
    Each of the `details` follows on a line of its own.
    """

    status: Status = "invalid"

    def __init__(
        self,
        code: str,
        message: str,
        *,
        file: StrPath | None = None,
        op: str | None = None,
        where: str | None = None,
        advice: str = "",
        details: Sequence[str] = (),
    ) -> None:
        text, path = f"{message} {advice}" if advice else message, None if file is None else os.fspath(file)
        self.problems = [Problem.with_details(code, text, details, file=path, op=op, where=where, cause=message)]
        super().__init__(code, self.problems[0].message)

    @property
    def cause(self) -> str:
        """What went wrong first, without the advice or the full stop."""
        return (self.problems[0].cause or self.problems[0].message).rstrip(".")

    @classmethod
    def of(cls, problems: Iterable[Problem]) -> Self:
        """One error that carries several problems."""
        found = list(problems)
        error = cls(found[0].code, found[0].message)
        error.problems = found
        return error

    def __str__(self) -> str:
        return "\n".join(": ".join(filter(None, (p.file, p.op, p.message))) for p in self.problems)


class InvalidError(OnnxportError):
    """A file cannot be read, or the model is faulty."""


class UsageError(OnnxportError):
    """The request is wrong or incomplete."""

    status = "usage"


class UnsupportedError(OnnxportError):
    """Operators or attributes have no conversion."""

    status = "unsupported"


class MismatchError(OnnxportError):
    """Results differ from the reference."""

    status = "mismatch"


class UnavailableError(OnnxportError):
    """A framework, runtime or download is missing. The message gives the command that fixes it."""

    status = "unavailable"


ERRORS: dict[str, type[OnnxportError]] = {
    kind.status: kind for kind in (InvalidError, UsageError, UnsupportedError, MismatchError, UnavailableError)
}
"""The class of each status."""
_GRAVITY = ("invalid", "unsupported", "usage", "mismatch", "unavailable")


def raise_together(errors: Iterable[OnnxportError]) -> None:
    """Raise one error with the problems of all, if there are any. The gravest status comes first, and wins."""
    if ordered := sorted(errors, key=lambda error: _GRAVITY.index(error.status)):
        raise type(ordered[0]).of(problem for error in ordered for problem in error.problems)


@dataclass(kw_only=True)
class Report:
    """The outcome of a command. Failures are reported here, not raised: see `raise_for_status`."""

    status: Status = "ok"
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.status]

    def raise_for_status(self) -> Self:
        """Return the report if it is ok, else raise its problems as the `OnnxportError` subclass of its status."""
        if self.ok:
            return self
        error = ERRORS.get(self.status, OnnxportError).of(self.problems)
        error.status = self.status
        raise error

    def absorb(self, part: Report) -> None:
        """Take over the problems and warnings of a part of the work. The first failure decides the status."""
        self.status = part.status if self.ok else self.status
        add_new(self.problems, part.problems)
        add_new(self.warnings, part.warnings)

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        document: dict[str, Any] = _plain(self)
        return document


def _plain(item: Any) -> Any:
    """JSON-ready data. JSON has no infinity or NaN, so those become null. Private fields are left out."""
    if isinstance(item, Problem):
        hidden = ("cause", "details")
        return {key: value for key, value in vars(item).items() if value is not None and key not in hidden}
    if dataclasses.is_dataclass(item):
        return {f.name: _plain(getattr(item, f.name)) for f in dataclasses.fields(item) if f.name[0] != "_"}
    if isinstance(item, dict):
        return {key: _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_plain(value) for value in item]
    if isinstance(item, float) and not math.isfinite(item):
        return None
    return os.fspath(item) if isinstance(item, os.PathLike) else item


@contextmanager
def reporting(report: Report) -> Iterator[None]:
    """Record whatever stops the block in `report`, so that no caller sees a traceback."""
    try:
        yield
    except Exception as error:
        log.debug("stopped by an error", exc_info=True)
        failure = _explain(error)
        report.status = failure.status
        report.problems.extend(failure.problems)


def _explain(error: Exception) -> OnnxportError:
    if isinstance(error, OnnxportError):
        return error
    if lacks_memory(f"{type(error).__name__}: {error}"):
        return InvalidError("out_of_memory", "ran out of memory.", advice=MEMORY_ADVICE)
    if isinstance(error, OSError) and (error.errno in NO_SPACE or "No usable temporary directory" in str(error)):
        return no_space(error.filename if isinstance(error.filename, str | os.PathLike) else None)
    if isinstance(error, OSError) and error.strerror:
        file = error.filename if isinstance(error.filename, str | os.PathLike) else None
        return InvalidError("io_error", f"{error.strerror}. Check the path, its permissions and the disk.", file=file)
    return InvalidError(
        "internal_error",
        f"{type(error).__name__}: {error}. This is a fault in onnxport or a plugin: report it with the output of -v.",
    )


def lacks_memory(message: str) -> bool:
    """Whether an error's text is how Python, the system, ONNX Runtime or a framework says that memory ran out."""
    return bool(_NO_MEMORY.search(message))


def no_space(path: StrPath | None = None) -> InvalidError:
    """For a write that found no room. Outputs are blamed by `staging.writing`, so by default it was a scratch file."""
    import tempfile

    scratch = tempfile.tempdir or os.environ.get("TMPDIR")
    if path is not None and not (scratch and os.path.abspath(path).startswith(os.path.abspath(scratch) + os.sep)):
        return InvalidError("cannot_write", "its disk is out of space.", advice="Free some space there.", file=path)
    advice = "Free some space there, or set TMPDIR to a folder with room for two copies of the model."
    return InvalidError("cannot_write", "the temporary folder is out of space.", advice=advice, file=scratch)


def unused_option(option: str, reason: str, advice: str = "") -> UsageError:
    """The error for an option that would have no effect. `option` is like `--weights` or `--arg KEY`."""
    cause = f"{option} would have no effect, because {reason}."
    return UsageError("unused_option", cause, advice=advice or "Leave it out.", where=option)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence with a leading space that offers the nearest choices, or nothing."""
    from difflib import get_close_matches

    near = get_close_matches(word, list(choices), n=3)
    return f" Did you mean {' or '.join(near)}?" if near else ""


def listing(words: Iterable[str], most: int = 8) -> str:
    """The first few words, and how many more there are."""
    every = list(words)
    return ", ".join(every[:most]) + (f" and {len(every) - most} more" if len(every) > most else "")


def clipped(text: str, most: int = 80) -> str:
    """The two ends of a name say the most."""
    return text if len(text) <= most else f"{text[: most // 2]}\N{HORIZONTAL ELLIPSIS}{text[1 - most // 2 :]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def show_size(size: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "bytes" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.2f} GB"


def printable(text: object) -> str:
    """Names come from users' files, so their control characters and CI commands are shown, not obeyed."""
    shown = _CONTROL.sub(lambda match: r"\x23" if match[0] == "#" else ascii(match[0])[1:-1], str(text))
    return re.sub(r"^(\s*):(?=:)", r"\1\\x3a", shown)  # GitHub obeys a line that starts with `::`


def log_line(line: str) -> str:
    """A line of a log, as `-v` shows it. Logs quote a model's names, and libraries colour theirs."""
    return "log: " + printable(re.sub(r"\x1b\[[0-9;]*m", "", line).expandtabs())


class _LogLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(log_line, super().format(record).splitlines()))


def start_logging(verbose: bool, *, as_text: bool = False) -> None:
    """`as_text` is for a standard error that leads straight to the user, and not through a filter or into a log."""
    if verbose:
        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(_LogLines() if as_text else None)
        log.addHandler(handler)
        log.setLevel(logging.DEBUG)
    log.propagate = False
