"""What `capture` needs to know about Chainer, and the model that a script has called."""

import contextlib
import importlib
import inspect
import random
from typing import Any, Dict, List, Tuple

import chainer
import numpy as np

from . import modes, origins
from .actions import Session, decode, install
from .calling import named_arrays
from .failures import explain
from .parameters import RANDOM_INITIALIZERS
from .sources import Model, import_loader
from .state import Snapshot


class _Moment:
    def __init__(self, model: Any) -> None:
        self.restore, self.train = Snapshot(model).restore, chainer.config.train
        flags = (
            (getattr(link, name, None), value) for link in model.links() for name, value in modes.TEST_MODE.items()
        )
        self.is_training = self.train or any(flag is (not value) for flag, value in flags)
        self.noise = np.random.get_state(), random.getstate()


class Chainer:
    """A `Framework` for `onnxport._user_code.script`, which this interpreter cannot import by name."""

    base = chainer.Link

    def watch(self, hooks: Any) -> None:
        seeds: List[Any] = []

        def drawn(array: Any, initializer: Any, *_: Any, **__: Any) -> None:
            if type(initializer).__module__ in RANDOM_INITIALIZERS:
                hooks.note_drawn(array, bool(seeds))

        def loaded(_result: Any, _loader: Any, link: Any) -> None:
            weights = self.weights(link) if isinstance(link, chainer.Link) else ()
            hooks.note_loaded(weight.data for _, weight in weights if not self.passed_over(weight))

        hooks.after(np.random, "seed", lambda *seed, **_: seeds.append(seed))
        hooks.after(chainer.initializers, "generate_array", drawn)
        hooks.after(chainer.serializer.Deserializer, "load", loaded)
        self._unloaded = hooks.enter_context(origins.noting_unloaded())
        hooks.after(chainer.Optimizer, "setup", lambda _, __, link: hooks.optimised.update(map(id, link.params())))
        hooks.replace(chainer.Variable, "backward", lambda _: hooks.stop_training)

    def first_values(self, array: Any, count: int) -> Any:
        return self.to_numpy(array.reshape(-1)[:count]) if self.is_array(array) else None

    def passed_over(self, weight: Any) -> bool:
        return bool(self._unloaded.get(id(weight.data))) and self._unloaded[id(weight.data)] == origins.digest(
            weight.data
        )

    def is_array(self, item: Any) -> bool:
        array = item.data if isinstance(item, chainer.Variable) else item
        return isinstance(array, (np.ndarray, chainer.cuda.ndarray)) and array.dtype.kind in "biuf"

    def copy_of(self, array: Any) -> Any:
        return chainer.Variable(array.data.copy()) if isinstance(array, chainer.Variable) else array.copy()

    def to_numpy(self, array: Any) -> Any:
        return chainer.cuda.to_cpu(array.data if isinstance(array, chainer.Variable) else array)

    def parts(self, model: Any) -> List[Tuple[str, Any]]:
        return [(path[1:].replace("/", "."), link) for path, link in model.namedlinks()]

    def weights(self, model: Any) -> List[Tuple[str, Any]]:
        return [(path[1:], param) for path, param in model.namedparams() if param.data is not None]

    def is_wrapper(self, model: Any) -> bool:
        return False

    def earlier_forms(self, _model: Any) -> List[Any]:
        return []

    def class_name(self, model: Any) -> str:
        return type(model).__name__

    def parameter_names(self, model: Any, method: str) -> List[str]:
        inherits_call = method == "__call__" and type(model).__call__ is vars(chainer.Link).get("__call__")
        parameters = inspect.signature(getattr(model, "forward" if inherits_call else method)).parameters.values()
        return [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]

    def moment(self, model: Any) -> _Moment:
        return _Moment(model)

    def as_it_ran(self, moment: _Moment, is_same_noise: bool = True) -> Any:
        if is_same_noise:
            np.random.set_state(moment.noise[0])
            random.setstate(moment.noise[1])
        else:
            np.random.seed()
        return chainer.using_config("train", moment.train)

    def in_evaluation_mode(self, model: Any, moment: _Moment) -> Any:
        modes.start(list(model.links()))
        self.as_it_ran(moment)
        return chainer.using_config("train", False)

    def uses_batch_statistics(self, model: Any) -> bool:
        return any("avg_mean" in link._persistent for link in model.links())

    def keep_batch_statistics(self, model: Any) -> None:
        modes.state.batch_statistics = True


class ScriptRun:
    """A request about a call has its position, the `names` of the arrays that replace the script's, and `constants`."""

    def __init__(self, request: Dict[str, Any]) -> None:
        self._parameters = install(False, dict(modes.TEST_MODE), "own")
        shared = importlib.import_module(import_loader(request["loader"]).__name__ + ".script")
        self.observation = shared.Observation(Chainer(), request)

    def _model(self, request: Dict[str, Any]) -> Model:
        seen, link = self.observation.calls[request["position"]], self.observation.model
        names, constants = request["names"], decode(request["constants"])
        if getattr(link, "xp", np) is not np:
            link.to_cpu()

        def again(*variables: Any) -> Any:
            args, kwargs = seen.arguments(dict(constants, **dict(zip(names, variables))))
            return seen.entry(link)(*args, **kwargs)

        return Model(link, again)

    def session(self, request: Dict[str, Any]) -> Session:
        return Session(request, self._model(request), self._parameters)

    def repeat(self, request: Dict[str, Any]) -> Dict[str, Any]:
        model = self._model(request)
        with contextlib.ExitStack() as undo, chainer.using_config("train", False), chainer.no_backprop_mode():
            undo.callback(Snapshot(model.link).restore)
            modes.start(list(model.link.links()))
            try:
                result = model.call(*(chainer.Variable(np.array(array)) for array in request["feed"]))
            except Exception as error:
                return {"refusal": explain(error, "it").report["cause"].rstrip(".")}
            return {"results": {name: np.array(array) for name, array in named_arrays(result, "y")}}
