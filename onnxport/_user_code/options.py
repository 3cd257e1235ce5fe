"""Giving a script's `argparse` parser its defaults, and the values that the user passed with `--arg`."""

import argparse
import ast
import contextlib
import inspect
import textwrap
from typing import Any, Dict, Iterator, List, Optional, Set, Tuple

from .failures import CodeError
from .syntax import called_name, literal_key, names_read

_DEEPEST_CALL = 5


class _Options(argparse.Namespace):
    """A required option has no value, and is asked for only if something reads it."""

    __slots__ = ("_required",)

    def __getattr__(self, name: str) -> Any:
        if name != "_required" and name in getattr(self, "_required", ()):
            message = "the model reads the script's required option {0!r}. Pass it as --arg {0}=VALUE.".format(name)
            raise CodeError("usage", "missing_option", message)
        raise AttributeError("'Namespace' object has no attribute {!r}".format(name))


@contextlib.contextmanager
def parsing_defaults(given: Dict[str, Any], used: Set[str]) -> Iterator[None]:
    """The keys of `given` that a parser knows are added to `used`."""
    original = argparse.ArgumentParser.parse_known_args

    def parse(parser: Any, args: Any = None, namespace: Any = None) -> Tuple[Any, List[str]]:
        if args:  # the script supplies its own command line
            return original(parser, args, namespace)
        required = [part for part in (*parser._actions, *parser._mutually_exclusive_groups) if part.required]
        for part in required:
            part.required = False
        try:
            options, rest = original(parser, [], _Options() if namespace is None else namespace)
        finally:
            for part in required:
                part.required = True
        absent = {part.dest for part in required if getattr(part, "nargs", "*") not in ("*", "?", "...")}
        for name in absent:
            vars(options).pop(name, None)
        if isinstance(options, _Options):
            options._required = absent
        for action in parser._actions:
            flags = [flag.lstrip("-").replace("-", "_") for flag in action.option_strings]
            for key in {action.dest, *(flags if action.nargs != 0 else ())} & set(given):
                setattr(options, action.dest, _converted(action, key, given[key]))
                used.add(key)
        return options, rest

    setattr(argparse.ArgumentParser, "parse_known_args", parse)  # noqa: B010
    try:
        yield
    finally:
        setattr(argparse.ArgumentParser, "parse_known_args", original)  # noqa: B010


def _converted(action: Any, key: str, value: Any) -> Any:
    """As the parser would have made it from the command line."""
    if action.nargs == 0 or value is None or (action.type is bool and isinstance(value, bool)):
        return value
    convert = action.type or (str if action.default is None or isinstance(action.default, str) else None)
    is_list = action.nargs not in (None, "?")
    items = value if is_list and isinstance(value, (list, tuple)) else [value]
    try:
        items = [convert(str(item)) if convert else item for item in items]
        if action.choices and any(item not in action.choices for item in items):
            raise ValueError("choose from " + ", ".join(map(str, action.choices)))
    except (ValueError, TypeError, argparse.ArgumentTypeError) as error:
        raise CodeError("usage", "bad_arg", "the script's parser refuses --arg {}: {}.".format(key, error)) from None
    return items if is_list else items[0]


def named_parameters(maker: Any, depth: int = 0) -> Optional[List[str]]:
    """The keywords that a callable has a use for, or None if it may use any. Its `**kwargs` are followed."""
    try:
        parameters = inspect.signature(maker).parameters.values()
    except (TypeError, ValueError):
        return None
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    function = maker.__init__ if inspect.isclass(maker) else maker
    if depth and (depth > _DEEPEST_CALL or hasattr(function, "__wrapped__")):  # a decorator may take keywords too
        return None
    for rest in (parameter.name for parameter in parameters if parameter.kind == parameter.VAR_KEYWORD):
        function = inspect.unwrap(function)
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
        except (OSError, TypeError, SyntaxError):
            return None
        if names_read(tree) & {"locals", "vars"} or "save_hyperparameters" in function.__code__.co_names:
            return None
        uses = [_keywords_used(node, rest, function, depth) for node in ast.walk(tree)]
        explained = [keys for keys in uses if keys is not None]
        if len(explained) != sum(isinstance(node, ast.Name) and node.id == rest for node in ast.walk(tree)):
            return None
        names += [key for keys in explained for key in keys if key not in names]
    return names


def _keywords_used(node: Any, rest: str, function: Any, depth: int) -> Optional[List[str]]:
    """Those that the node reads of the dictionary `rest`, or passes to a known callable. None for any other node."""

    def is_rest(part: Any) -> bool:
        return isinstance(part, ast.Name) and part.id == rest

    key = None
    if isinstance(node, ast.Subscript) and is_rest(node.value):
        key = literal_key(node.slice)
    elif isinstance(node, ast.Compare) and is_rest(node.comparators[0]):
        key = literal_key(node.left)
    elif isinstance(node, ast.Call) and is_rest(getattr(node.func, "value", None)) and node.args:
        key = literal_key(node.args[0]) if called_name(node) in ("get", "pop", "setdefault") else None
    elif isinstance(node, ast.Call) and any(k.arg is None and is_rest(k.value) for k in node.keywords):
        name, code = getattr(node.func, "id", None), function.__code__
        is_global = name in function.__globals__ and name not in code.co_varnames + code.co_freevars
        return named_parameters(function.__globals__[name], depth + 1) if is_global else None
    return [key] if isinstance(key, str) else None
