"""What the worker can be asked to do with a model."""

import ast
import collections
import random
from typing import Any, Dict, List, Optional

import chainer
import numpy as np

from . import chainer1, following, modes, recurrent, sized, speed, tracer
from .arguments import Arguments
from .calling import Caller
from .constants import Constants
from .failures import Failure, shown
from .parameters import Parameters, balance
from .shapes import blank
from .sources import Model, Source


def install(batch_statistics: bool, constants: Dict[str, Any], weights: Any) -> Parameters:
    """Patch Chainer. This must happen once, before the user's code imports names from it."""
    modes.install(batch_statistics, constants)
    chainer1.install()
    following.install()
    tracer.install()
    sized.install()
    recurrent.install()
    speed.install()
    chainer.global_config.use_static_graph = False
    return Parameters(weights)


class Session:
    """A model with its weights. One that a script has built is `captured`, and has its `parameters` already."""

    def __init__(
        self, request: Dict[str, Any], captured: Optional[Model] = None, parameters: Optional[Parameters] = None
    ) -> None:
        self._request, self._args, self._call = request, decode(request["args"]), decode(request["call"])
        self._kind = request["source"]["kind"]
        self._parameters = parameters or install(request["batch_statistics"], self._call, request["weights"])
        self._constants = Constants(self._parameters)
        self.source = Source(request, self._args, captured)

    def load(self) -> None:
        np.random.seed(0)
        random.seed(0)
        model = self._model = self.source.build()
        self._untrained, self._was_training_skipped = self.source.untrained(model, self._request["weights"])
        if self._request["weights"] == "none" and self._kind == "vision":
            balance(model.link)
        self._parameters.load(model.link)
        modes.start(list(model.link.links()))
        self._inputs = self._request["inputs"] or self._own_inputs()
        names = [spec["name"] for spec in self._inputs]
        self._arguments = Arguments(self.source, model, names, self._request["outputs"], self._call)
        self._caller = Caller(self.source, model, self._constants, self._arguments)

    def _own_inputs(self) -> List[Dict[str, Any]]:
        """Only the zoos' models know their input."""
        size = (224, 224) if self._kind == "vision" else getattr(self._model.link, "in_size", None)
        if self._kind == "code" or not isinstance(size, (tuple, list)):
            return []
        return [{"name": "x", "shape": ["batch", self._args.get("in_channels", 3), *size], "dtype": "float32"}]

    def _feed(self, sizes: Dict[str, int]) -> List[Any]:
        """`sizes` has every axis that is not a number, sums such as `past+seq` among them."""
        return [blank([sizes.get(dim, dim) for dim in spec["shape"]], spec["dtype"]) for spec in self._inputs]

    def _tracer(self, request: Dict[str, Any]) -> tracer.Tracer:
        keep = set(request["keep"]) if "keep" in request else None
        return tracer.Tracer(self._constants, self._request["converted"], keep, request.get("followed"))

    def trace(self, request: Dict[str, Any]) -> Dict[str, Any]:
        """One trace for each of `sizes`. The model may fail at any but the first. `skip_state` looks for no state."""
        traces: List[Dict[str, Any]] = []
        later: List[tracer.Tracer] = []
        done: List[Dict[str, List[str]]] = []
        seeks_state = self._kind == "code" and not request.get("skip_state")

        def another() -> tracer.Tracer:
            later.append(self._tracer(request))
            return later[-1]

        for sizes in request["sizes"] if self._inputs else ():
            try:
                again = another if seeks_state and not traces else None
                first = self._tracer(request)
                traces.append(self._caller.run(first, self._feed(sizes), again))
                done.append(first.done_at)
            except Failure as failure:
                if not traces or failure.report["code"] == "write_refused":
                    raise
                traces.append({"failure": failure.report})
        leaves = [link for link in self._model.link.links() if not list(link.children())]
        earlier = {name for run in later for name in run.read_from_earlier_runs}
        names = traces[0]["names"] if traces else {}
        return {
            "traces": traces,
            "constants": self._constants.entries,
            "inputs": [dict(spec, name=name) for name, spec in zip(self._arguments.inputs, self._inputs)],
            "arguments": self._arguments.required,
            "parameters": self._parameters.count(),
            "links": collections.Counter(type(link).__name__ for link in leaves),
            "classes": None if self._kind == "code" else getattr(self._model.link, "classes", None),
            "was_classifier": self._model.was_classifier,
            "keeps_state": bool(earlier) or any(run.nodes and _differ(run.nodes, traces[0]["nodes"]) for run in later),
            "states": {name: kind for name, kind in self._caller.kept_types.items() if names.get(name, "") in earlier},
            "untrained": self._untrained,
            "was_training_skipped": self._was_training_skipped,
            "loads_weights": self.source.loads_weights(),
            "thresholds": self.source.thresholds(self._model),
            "varying": sorted({line for run in done for line in run if any(x.get(line) != run[line] for x in done)}),
            "methods": self._arguments.methods,
            "overridden": modes.overridden(),
            "normalises": modes.state.normalises,
            "skipped": self.source.skipped(),
            "translated": [shown(file) for file in self.source.translator.translated],
        }

    def run(self, request: Dict[str, Any]) -> Dict[str, Any]:
        """The values of the names and tensors in `keep`, for one feed."""
        real = self._tracer(request)
        self._caller.run(real, [np.array(array) for array in request["feed"]])
        return {"arrays": [real.kept.get(name) for name in request["keep"]]}

    def stream(self, request: Dict[str, Any]) -> Dict[str, Any]:
        """The same for several feeds, with the state that the model keeps between them."""
        tracers = [self._tracer(request) for _ in request["feeds"]]
        self._caller.stream(tracers, [[np.array(array) for array in feed] for feed in request["feeds"]])
        return {"calls": [[real.kept.get(name) for name in request["keep"]] for real in tracers]}


def _differ(nodes: Any, others: Any) -> bool:
    """They are compared as text, since a setting may be NaN."""
    return repr(nodes) != repr(others)


def decode(args: Dict[str, str]) -> Dict[str, Any]:
    return {key: ast.literal_eval(text) for key, text in args.items()}
