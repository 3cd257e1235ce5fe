"""Finding plugins through entry points."""

from __future__ import annotations

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Any, Literal

from onnxport._base.problems import UnavailableError, UsageError, did_you_mean, log

if TYPE_CHECKING:
    from onnxport._base.job import Job

Group = Literal["exporters", "environments", "runtimes"]


@cache
def _entries(group: Group) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=f"onnxport.{group}")}


def names(group: Group) -> list[str]:
    return sorted(_entries(group))


def load(group: Group, name: str) -> Any:
    """The object registered as `name`."""
    kind = group.removesuffix("s")
    entry = _entries(group).get(name)
    if entry is None:
        known = names(group)
        message = f"there is no {kind} called {name!r}. The choices are {', '.join(known)}.{did_you_mean(name, known)}"
        raise UsageError(f"unknown_{kind}", message)
    try:
        return entry.load()
    except Exception as error:
        package = entry.dist.name if entry.dist else entry.module
        raise UnavailableError(
            "broken_plugin",
            f"the {kind} {name!r} does not load ({type(error).__name__}: {error}). Install {package} again.",
        ) from error


def recognising(job: Job) -> list[str]:
    """The exporters that take the source for theirs. A broken plugin does not stop the others."""
    found = []
    for name in names("exporters"):
        try:
            if load("exporters", name)().recognises(job):
                found.append(name)
        except Exception:
            log.debug("the exporter %s could not look at the source", name, exc_info=True)
    return found
