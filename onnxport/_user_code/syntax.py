"""What a statement's text says, without running it."""

import ast
import re
from typing import Any, Iterator, Optional, Set

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_RANDOM = re.compile(r"rand|normal|uniform|shuffle|permutation|choice|bernoulli")


def running_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that run when the statement does, which leaves out the bodies of its functions and classes."""
    yield node
    if not isinstance(node, (*DEFINITIONS, ast.Lambda)):
        for child in ast.iter_child_nodes(node):
            yield from running_nodes(child)


def names_read(node: ast.AST) -> Set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load)}


def names_bound(node: ast.AST) -> Set[str]:
    if isinstance(node, DEFINITIONS):
        return {node.name}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]} - {"*"}
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Load) else {node.id}
    if isinstance(node, (*COMPREHENSIONS, ast.Lambda)):
        return set()
    return {name for child in ast.iter_child_nodes(node) for name in names_bound(child)}


def names_set_up(node: ast.AST) -> Set[str]:
    """The names that it binds, that it stores into, or that it reads in a bare call."""
    stores = (part for part in running_nodes(node) if isinstance(getattr(part, "ctx", None), ast.Store))
    called = names_read(node) if isinstance(node, ast.Expr) else set()
    return names_bound(node) | {root_name(part) for part in stores} | called


def root_name(node: ast.AST) -> str:
    """`a` for `a.b[0].c()`. It is empty unless the expression starts with a name."""
    if isinstance(node, (ast.Attribute, ast.Subscript, ast.Call)):
        return root_name(node.func if isinstance(node, ast.Call) else node.value)
    return str(getattr(node, "id", ""))


def called_name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def literal_key(node: Any) -> Optional[Any]:
    """The text or number that an expression or a subscript spells out, if it does."""
    try:
        value = ast.literal_eval(node.value if type(node).__name__ == "Index" else node)  # before Python 3.9
    except (ValueError, TypeError):
        return None
    return value if isinstance(value, (str, int)) else None


def is_main_guard(node: ast.If) -> bool:
    return "__name__" in names_read(node.test) and "__main__" in map(literal_key, ast.walk(node.test))


def draws_random_numbers(node: ast.AST) -> bool:
    return any(isinstance(part, ast.Call) and _RANDOM.search(called_name(part)) for part in ast.walk(node))
