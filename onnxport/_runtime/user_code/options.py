"""Giving a script's `argparse` parser its defaults, and the values that the user passed with `--arg`."""

import argparse
import ast
import contextlib
import inspect
import textwrap
from typing import Any, Dict, Iterator, List, Optional, Set, Tuple

from .failures import CodeError
from .syntax import names_read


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


def named_parameters(maker: Any) -> Optional[List[str]]:
    """The keywords that a callable has a use for, or None if it may use any. It need not read its `**kwargs`."""
    try:
        parameters = inspect.signature(maker).parameters.values()
    except (TypeError, ValueError):
        return None
    for rest in (parameter.name for parameter in parameters if parameter.kind == parameter.VAR_KEYWORD):
        function = inspect.unwrap(maker.__init__ if inspect.isclass(maker) else maker)
        try:
            reads = names_read(ast.parse(textwrap.dedent(inspect.getsource(function))))
        except (OSError, TypeError, SyntaxError):
            return None
        if reads & {rest, "locals", "vars"} or "save_hyperparameters" in function.__code__.co_names:
            return None
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
