"""Test mode: putting a model into it, noting where that overrides its code, and `--batch-statistics`."""

import contextlib
import functools
from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence, Tuple

import chainer
import chainer.links as L

from .failures import current_line

TEST_MODE = {"train": False, "test": True}
"""Chainer 1 models keep their mode in an attribute or an argument."""


class _State:
    batch_statistics = False
    is_chosen = False
    """The user has chosen `test` or `train` with `--call`."""
    overridden: Dict[Tuple[str, Optional[str]], Optional[str]]
    """What the code would have done and where, and what the user must be asked about it, if anything."""
    normalises = False


state = _State()
state.overridden = {}


def install(batch_statistics: bool, constants: Dict[str, Any]) -> None:
    state.batch_statistics, state.is_chosen = batch_statistics, bool(constants.keys() & TEST_MODE.keys())
    name = "forward" if hasattr(L.BatchNormalization, "forward") else "__call__"
    setattr(L.BatchNormalization, name, _normalising(getattr(L.BatchNormalization, name)))


def start(links: Sequence[Any]) -> None:
    """Put the built model into test mode. A link with running averages is a batch normalisation, whoever wrote it."""
    state.overridden, state.normalises = {}, False
    for link in links:
        for name, value in TEST_MODE.items():
            if isinstance(getattr(link, name, None), bool) and getattr(link, name) != value:
                vars(link)[name] = value
                note(
                    "the attribute `{}` starts as {}".format(name, not value),
                    None,
                    "statistics" if name == "test" else None,
                )
    for kind in {type(link) for link in links if "avg_mean" in link._persistent} - {L.BatchNormalization}:
        kind.__call__ = _normalising(kind.__call__)


def note(what: str, where: Optional[str] = None, question: Optional[str] = None) -> None:
    state.overridden.setdefault((what, where), question)


def drop_flags(kwargs: Dict[str, Any]) -> None:
    """Take Chainer 1's `test` and `train` out of a call."""
    for name, value in TEST_MODE.items():
        if bool(kwargs.pop(name, value)) != value and not chainer.config.train:
            note("`{}={}` was ignored".format(name, not value), current_line(), "dropout" if name == "train" else None)


def normalises(path: str) -> bool:
    return "BN" in path or "Normalization" in path


def default_flag(path: str, args: Sequence[Any], is_certain: bool) -> Dict[str, bool]:
    """Chainer 1 trained unless it was told otherwise. `is_certain` says that the file is known to be Chainer 1's."""
    if normalises(path) and is_certain:
        return {"test": False}
    if normalises(path):
        note("Chainer 1 would use the batch's own statistics, and Chainer 2 would not", current_line(), "statistics")
    elif is_certain and (path.startswith("F.") or args[0].dropout):
        note("Chainer 1 would drop values at random", current_line(), "dropout")
    return {}


@contextlib.contextmanager
def obeying(test: Optional[bool]) -> Iterator[None]:
    """A batch normalisation that is told `test=False` uses the batch's own statistics."""
    with contextlib.ExitStack() if test is None else chainer.using_config("train", not test):
        yield


def _normalising(call: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call)
    def normalise(link: Any, *args: Any, **kwargs: Any) -> Any:
        state.normalises = True
        with chainer.using_config("train", chainer.config.train or state.batch_statistics):
            return call(link, *args, **kwargs)

    return normalise


def overridden() -> List[Dict[str, Any]]:
    """A question about statistics is open only in a model that normalises, and none is once the user has chosen."""
    is_open = {"statistics": state.normalises and not state.batch_statistics, "dropout": True, None: False}
    return [
        {"what": what, "where": where, "is_about": question if is_open[question] and not state.is_chosen else None}
        for (what, where), question in state.overridden.items()
        if not (question == "statistics" and state.batch_statistics)
    ]
