"""The signals that end a process, and cleaning up before they do."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

_NAMES = (
    *("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGABRT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGVTALRM", "SIGPROF"),
    *("SIGXCPU", "SIGPOLL", "SIGPWR", "SIGSTKFLT", "SIGSYS", "SIGBREAK"),
)
ENDING = (
    *(getattr(signal, name) for name in _NAMES if hasattr(signal, name)),
    *range(getattr(signal, "SIGRTMIN", 1), getattr(signal, "SIGRTMAX", 0) + 1),
)
"""Those that end a process unless it catches them. Faults such as SIGSEGV are left out: no program can go on."""


@contextmanager
def handling(handler: Callable[[int], object], *replaced: object) -> Iterator[None]:
    """Within the block, `handler` takes each ending signal whose handler is one of `replaced`, or all if none is named.

    Only the main thread is ever interrupted, and only it may set handlers. In another thread this does nothing.
    """
    numbers = ENDING if threading.current_thread() is threading.main_thread() else ()
    earlier: dict[int, Any] = {number: signal.getsignal(number) for number in numbers}
    # None stands for a handler that native code has set, and that Python could not put back.
    earlier = {number: old for number, old in earlier.items() if old is not None and (not replaced or old in replaced)}
    try:
        for number in earlier:
            signal.signal(number, lambda caught, _frame: handler(caught))
        yield
    finally:
        for number, old in earlier.items():
            signal.signal(number, old)


@contextmanager
def held_back() -> Iterator[None]:
    """A signal that arrives within the block takes effect after it."""
    held: list[int] = []
    try:
        with handling(held.append):
            yield
    finally:
        for number in dict.fromkeys(held):
            signal.raise_signal(number)


@contextmanager
def unwinding_first() -> Iterator[None]:
    """A signal that would end the process at once first leaves the block as an exception does, and then ends it."""
    caught: list[int] = []

    def unwind(number: int) -> NoReturn:
        caught.append(number)
        raise KeyboardInterrupt

    try:
        with handling(unwind, signal.SIG_DFL):
            yield
    finally:
        if caught:
            signal.raise_signal(caught[0])


def treat_all_as_ctrl_c() -> None:
    """For the command line. A signal that the caller had ignored, as `nohup` does, stays ignored."""
    for number in ENDING:
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
