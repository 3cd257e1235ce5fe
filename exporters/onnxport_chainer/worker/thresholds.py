"""The numbers that a model's code compares with, divides by or steps by. Beyond one, it may take another course."""

import ast
import linecache
from typing import Any, Iterator, List, Sequence, Set

from .failures import is_project_file

_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


def thresholds(files: Sequence[str], links: Sequence[Any], namespaces: Sequence[Any]) -> List[int]:
    """Literal numbers count, and so do the whole numbers that a link or a module has under a name that is compared."""
    found: Set[Any] = set()
    tables = [*map(vars, links), *(vars(type(link)) for link in links), *namespaces]
    for operand in (part for file in filter(is_project_file, files) for part in _compared(file)):
        values: List[Any] = []
        for node in ast.walk(operand):
            name = getattr(node, "attr", getattr(node, "id", None))
            values += [table.get(name) for table in tables] if name else [vars(node).get("value", vars(node).get("n"))]
        numbers = [int(value) for value in values if type(value) in (int, float) and 1 < value < 2**40]
        found.update(numbers)
        found.update(a * b for a, b in zip(numbers, numbers[1:]) if isinstance(operand, ast.BinOp))  # as in 30 * RATE
    return sorted(found)


def _compared(file: str) -> Iterator[ast.AST]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):  # it is Python 2
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare) and any(isinstance(op, _ORDERINGS) for op in node.ops):
            yield from (node.left, *node.comparators)
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("min", "max", "range"):
            yield from node.args
        elif isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Div, ast.FloorDiv)):
            yield node.right
