"""The worker's entry point. It imports Chainer at once, loads one model, and then traces and runs it on request."""

import functools
import gc
import os
from typing import Any, Callable, Dict

from . import shims
from .failures import Failure

shims.install()
os.environ.setdefault("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "python")  # for importing `chainer.links.caffe`
gc.disable()  # importing Chainer and building a model make many objects and little garbage

import chainer  # noqa: E402

Request = Dict[str, Any]
_loaded: Any = None
_script: Any = None


def _action(function: Callable[[Request], Any]) -> Callable[[Request], Any]:
    """A failure that the user can act on is a reply like any other."""

    @functools.wraps(function)
    def answer(request: Request) -> Any:
        if not hasattr(chainer, "FunctionNode"):  # it came with Chainer 3
            return {"too_old": "Chainer " + chainer.__version__}
        try:
            reply = function(request)
        except Failure as failure:
            reply = {"failure": failure.report}
        if _loaded is not None and _script is None:
            reply["python2"] = _loaded.source.translator.verdict(reply.get("failure", {}).get("code"))
        return reply

    return answer


@_action
def fetch(request: Request) -> Any:
    from .published import fetch

    return {"path": fetch(request)}


@_action
def load(request: Request) -> Any:
    from .actions import Session

    global _loaded
    _loaded = _script.session(request) if _script else Session(request)
    _loaded.load()
    return {"version": chainer.__version__}


@_action
def trace(request: Request) -> Any:
    return _loaded.trace(request)


@_action
def stream(request: Request) -> Any:
    return _loaded.stream(request)


@_action
def run(request: Request) -> Any:
    from .speed import keep_freed_memory

    gc.enable()
    keep_freed_memory()
    return _loaded.run(request)


@_action
def run_script(request: Request) -> Any:
    from .script import ScriptRun

    global _script
    gc.enable()
    _script = ScriptRun(request)
    return _script.observation.start()


@_action
def wait_for_script(_request: Request) -> Any:
    _script.observation.wait()
    return {}


@_action
def finish_script(_request: Request) -> Any:
    return _script.observation.finish()


@_action
def repeat_call(request: Request) -> Any:
    return _script.repeat(request)
