"""Running the programs that install packages."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from onnxport._base.problems import StrPath, log
from onnxport._base.shell import shell_words
from onnxport._process.supervisor import Child


class StepError(Exception):
    """A step of an install failed. The message ends with what the program last said."""


def run(what: str, command: Sequence[StrPath], variables: Mapping[str, str] | None = None) -> None:
    """Run a program to its end."""
    words = [os.fspath(word) for word in command]
    log.debug("running %s", shell_words(words))
    with tempfile.TemporaryDirectory(prefix="onnxport-", ignore_cleanup_errors=True) as scratch:
        output = Path(scratch, "output")
        try:
            with open(output, "wb") as stdout:
                child = Child(words, Path(scratch), variables or {}, stdout=stdout)
            try:
                while (code := child.wait(0.2)) is None:  # on Windows, Ctrl-C does not interrupt a wait
                    pass
            finally:
                child.stop()
        except OSError as error:
            raise StepError(f"{what} cannot be started: {error.strerror}") from None
        printed, errors = output.read_text(errors="replace"), child.said()
    log.debug("%s%s", printed, errors)
    if code != 0:
        said = [line.rstrip()[:300] for line in (errors or printed).splitlines() if line.strip()]
        raise StepError("\n".join([f"{what} failed:", *said[-6:]]))
