"""Following the dotted path after a source's colon, as in `Net.decoder`, `build.encode` or `Experiment.get_model`."""

import difflib
import functools
import inspect
from typing import Any, Callable, Dict, List, Sequence, Tuple

from .failures import CodeError
from .objects import is_model
from .unset import is_unset, known

_ABSENT = object()


def maker_at(module: Any, names: Sequence[str]) -> Tuple[Any, List[str]]:
    """The model or the callable that the path leads to, and the names that follow once it is built."""
    found = module
    for index, name in enumerate(names):
        rest = list(names[index:])
        member = inspect.getattr_static(found, name, _ABSENT)
        is_of_instances = inspect.isclass(found) and (inspect.isfunction(member) or inspect.isdatadescriptor(member))
        is_model_class = hasattr(found, "named_parameters") or hasattr(found, "namedparams")
        if is_of_instances and inspect.isfunction(member) and not is_model_class:
            return _method_of_new(found, name), rest[1:]
        if index and (is_of_instances or is_model(found) or (callable(found) and member in (_ABSENT, None))):
            return found, rest
        found = member_of(found, name)
    return found, []


def follow(made: Any, names: Sequence[str], *, to_the_end: bool = True) -> Tuple[Any, List[str]]:
    """Go from a built object to the end of the path, or only to the first model on it. Returns what is left too.

    A method that needs an input is left, as the one to export. Any other is called, and may change its model in place.
    """
    for index, name in enumerate(names):
        if is_model(made) and not to_the_end:
            return made, list(names[index:])
        member = member_of(made, name)
        is_entry = is_model(made) and (name in ("forward", "__call__") or _takes_an_input(member))
        if is_entry and index == len(names) - 1:
            return made, [name]
        result = known(member()) if inspect.ismethod(member) and not is_entry else member
        made = made if result is None and member is not None else result
    return made, []


def member_of(owner: Any, name: str) -> Any:
    """An attribute, or an entry of a registry or of a list of layers."""
    if isinstance(owner, dict) and name in owner:
        return known(owner[name])
    if hasattr(owner, name):
        return known(getattr(owner, name))
    if name.isdecimal() and hasattr(owner, "__getitem__") and hasattr(owner, "__len__") and int(name) < len(owner):
        return owner[int(name)]
    table = owner if isinstance(owner, dict) else {key: getattr(owner, key, None) for key in dir(owner)}
    choices = [key for key, item in table.items() if str(key)[:1] != "_" and callable(item) and not is_unset(item)]
    home = owner.__name__ if inspect.ismodule(owner) else type(owner).__module__
    homes = {key: str(getattr(table[key], "__module__", "")) for key in choices}
    own = [key for key in choices if is_model(table[key]) or homes[key].startswith(home)]
    near = difflib.get_close_matches(name, list(map(str, choices)))
    listed = ", ".join(map(str, (choices if isinstance(owner, dict) else own)[:12])) or "no class or function"
    advice = "Did you mean {}?".format(" or ".join(near)) if near else "It defines: {}.".format(listed)
    subject = "" if inspect.ismodule(owner) else "its {} ".format(type(owner).__name__)
    raise CodeError("usage", "unknown_callable", "{}has nothing called {!r}. {}".format(subject, name, advice))


def _takes_an_input(member: Any) -> bool:
    """Whether it is a model's method like `decode`. One like `eval` or `fuse` gives a model."""
    if not inspect.ismethod(member):
        return False
    parameters = list(inspect.signature(member).parameters.values())
    is_own = type(member.__self__).__module__.partition(".")[0] == member.__module__.partition(".")[0]
    is_open = is_own and any(p.kind == p.VAR_POSITIONAL or p.default is None for p in parameters[:1])
    return is_open or any(p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters)


def _method_of_new(kind: type, name: str) -> Callable[..., Any]:
    """A function that makes an instance and calls its method. Each of the two gets the arguments that it names."""
    sides = _keywords(kind), _keywords(functools.partial(getattr(kind, name), None))

    def build(**arguments: Any) -> Any:
        first, second = ({key: item for key, item in arguments.items() if key in side} for side in sides)
        return getattr(kind(**first), name)(**second)

    every = {**sides[0], **sides[1]}
    vars(build)["__signature__"] = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in every.values()])
    build.__annotations__ = {key: p.annotation for key, p in every.items() if p.annotation is not p.empty}
    return build


def _keywords(function: Any) -> Dict[str, inspect.Parameter]:
    parameters = inspect.signature(function).parameters
    return {key: p for key, p in parameters.items() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
