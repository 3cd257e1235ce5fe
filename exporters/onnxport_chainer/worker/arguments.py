"""Which argument of a model gets which input."""

import copy
import inspect
from typing import Any, Dict, List, Optional, Sequence, Tuple

import chainer

from . import modes
from .failures import Failure
from .sources import Model, Source

_LABELS = ("t", "y", "ts", "ys", "label", "labels", "target", "targets", "teacher", "y_data", "t_data")
_PREDICTING = ("forward", "predict", "fwd", "infer", "inference")
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class Arguments:
    """`inputs` has the name of each `--input`, or None. `outputs` and `constants` are from `--output` and `--call`."""

    def __init__(
        self, source: Source, model: Model, inputs: List[Optional[str]], outputs: List[str], constants: Dict[str, Any]
    ) -> None:
        self._model = model
        self._links = {path[1:]: link for path, link in model.link.namedlinks()}
        function = _function_of(model)
        parameters = list(inspect.signature(function).parameters.values())
        self._arguments = {p.name if p.kind in _NAMED else None: p for p in parameters if p.kind != p.VAR_KEYWORD}
        """`*args` is None."""
        takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters) and source.reads_any_keyword(function)
        self._check_constants(constants, inputs, takes_any)
        self._keywords = {**self._test_mode(constants), **self._layers(outputs), **constants}
        if constants.get("test") is True and "test" not in self._arguments:  # it only says that test mode is meant
            del self._keywords["test"]
        self.required = [
            name for name, p in self._arguments.items() if name and p.default is p.empty and name not in self._keywords
        ]
        self._targets = self._assign(inputs)
        self.methods = [name for name in _PREDICTING if _is_another_way(model, name, function, len(inputs))]
        self.inputs = [
            name or target or "x{}".format(i or "") for i, (name, target) in enumerate(zip(inputs, self._targets))
        ]
        self.labels = self._missing_arguments() if inputs else []

    def _check_constants(self, constants: Dict[str, Any], inputs: List[Optional[str]], takes_any: bool) -> None:
        for name in constants:
            if name in [str(given).partition(".")[0] for given in inputs]:
                raise Failure("usage", "bad_call", "{} is in both --call and --input. Keep one of them.".format(name))
            if name not in self._arguments and not takes_any and (name, constants[name]) != ("test", True):
                message = "--call {}: the model takes {}. Arguments that build it go in --arg."
                raise Failure("usage", "bad_call", message.format(name, self._listed()))

    def _listed(self) -> str:
        return ", ".join(name or "*args" for name in self._arguments) or "nothing"

    def _test_mode(self, constants: Dict[str, Any]) -> Dict[str, Any]:
        flags = {name: value for name, value in modes.TEST_MODE.items() if name in self._arguments}
        for name, value in flags.items():
            if self._arguments[name].default is (not value) and name not in constants:
                modes.note("the argument `{}` is {} by default".format(name, not value), None, "statistics")
        return flags

    def _layers(self, outputs: List[str]) -> Dict[str, Any]:
        """A vision link computes only the layers that it is asked for."""
        available = getattr(self._model.link, "available_layers", None)
        if "layers" not in self._arguments or not outputs or available is None:
            return {}
        return {"layers": outputs if all(name in available for name in outputs) else available}

    def _state(self, name: str) -> Optional[Tuple[Any, str]]:
        """The link and the attribute that a name such as `lstm.h` means."""
        path, dot, attribute = name.rpartition(".")
        link = self._links.get(path, self._links[""] if path == "self" else None) if dot else None
        return (link, attribute) if link is not None and hasattr(link, attribute) else None

    def _argument(self, name: Optional[str]) -> Optional[str]:
        """The argument that an input is, or is a part of, like `batch.image`."""
        return name.partition(".")[0] if name and not self._state(name) else None

    def _assign(self, inputs: List[Optional[str]]) -> List[Optional[str]]:
        """The argument or state for each input: by name, and the others in order. None is for `*args`."""
        named = {name for name in inputs if name and (self._state(name) or self._argument(name) in self._arguments)}
        taken = {self._argument(name) for name in named} - {None}
        free = [name for name in self._arguments if name not in taken and name not in self._keywords]
        if len(inputs) - len(named) > len(free) and None not in self._arguments:
            message = "too many --input options: the model takes {}.".format(self._listed())
            raise Failure("usage", "unknown_input", message)
        for name in named:
            if any(other.startswith(name + ".") for other in named):
                message = "--input gives both {} and a part of it. Keep one or the other.".format(name)
                raise Failure("usage", "bad_input", message)
        return [name if name in named else free.pop(0) if free and free[0] else None for name in inputs]

    def _missing_arguments(self) -> List[str]:
        """Labels, which we make up because only a loss should read them. Any other is an error."""
        missing = [name for name in self.required if name not in map(self._argument, self._targets)]
        for name in missing:
            if name not in _LABELS:
                message = "the model also takes {0!r}. Add --input {0}=DIMS or, for a constant, --call {0}=VALUE."
                raise Failure("usage", "missing_input", message.format(name), methods=self.methods)
        return missing

    def call(self, inputs: Sequence[Any]) -> Any:
        """`inputs` has a Variable for each input, and then for each label."""
        given: Dict[str, Any] = {}
        rest = []
        for target, variable in zip([*self._targets, *self.labels], inputs):
            state = self._state(target) if target else None
            if state:
                setattr(*state, variable)
            elif target:
                *parents, last = target.split(".")
                holder = given
                for parent in parents:
                    holder = holder.setdefault(parent, {})
                holder[last] = variable
            else:
                rest.append(variable)
        arguments = {**copy.deepcopy(self._keywords), **{name: _with_lists(item) for name, item in given.items()}}
        leading = []
        for name, parameter in self._arguments.items():
            if name is None or name not in arguments or parameter.kind == parameter.KEYWORD_ONLY:
                break
            leading.append(arguments.pop(name))
        return self._model.call(*leading, *rest, **arguments)


def _with_lists(item: Any) -> Any:
    """A dictionary whose keys are 0, 1 and so on is a list."""
    if not isinstance(item, dict):
        return item
    positions = [str(index) for index in range(len(item))]
    if set(positions) == item.keys():
        return [_with_lists(item[position]) for position in positions]
    return {key: _with_lists(part) for key, part in item.items()}


def takes_no_arguments(function: Any) -> bool:
    return not any(p.kind in _NAMED and p.default is p.empty for p in inspect.signature(function).parameters.values())


def _is_another_way(model: Model, name: str, function: Any, count: int) -> bool:
    """Whether the link that is called also has this method, and `count` inputs are enough for it."""
    method = getattr(model.call, name, None) if isinstance(model.call, chainer.Link) else None
    if not inspect.ismethod(method) or method == function:
        return False
    named = [p for p in inspect.signature(method).parameters.values() if p.kind in _NAMED]
    return bool(named) and sum(p.default is p.empty for p in named) <= count


def _function_of(model: Model) -> Any:
    inherits_call = type(model.call).__call__ is getattr(chainer.Link, "__call__", None)  # noqa: B004
    if inherits_call and not hasattr(model.call, "forward"):
        message = "{0} has neither `forward` nor `__call__`. Name the method to export, like FILE.py:{0}.predict."
        raise Failure("usage", "not_a_model", message.format(type(model.call).__name__))
    return model.call.forward if inherits_call else model.call
