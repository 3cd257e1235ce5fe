"""What takes the place of a value that a skipped statement would have set. It can be passed on, but never used."""

import ast
import re
import sys
from typing import Any, Callable, List, Optional, Sequence

from .failures import CodeError

KNOWN = "__onnxport_known__"
"""The name of `known` in each of the user's modules."""
_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_OTHER_USES = (
    "call bool int float complex index round trunc floor ceil neg pos abs invert str bytes format fspath hash len iter "
    "next reversed contains getitem setitem delitem setattr delattr enter exit eq ne lt le gt ge instancecheck "
    "subclasscheck"
)
_USES = [*_OTHER_USES.split(), *(side + name for name in _OPERATORS.split() for side in ("", "r"))]


class Unset:
    """Each has a class of its own, since any attribute of the object itself is a use."""

    cause: CodeError
    stands_for: Sequence[Any]
    """The objects that the value might have been. A later skipped statement may change those through it."""
    fail: Callable[..., Any]

    def __getattribute__(self, name: str) -> Any:
        """A library may look at any object that it is handed, as `isinstance` and `copy` do."""
        if name.startswith("__") and KNOWN not in sys._getframe(1).f_globals:
            return object.__getattribute__(self, name)
        return type(self).fail()

    def __repr__(self) -> str:
        return "<{}>".format(type(self).__name__)

    def __deepcopy__(self, _memo: Any) -> "Unset":
        return self


class UnsetValues:
    def __init__(self) -> None:
        self._causes: List[CodeError] = []
        self.used: List[CodeError] = []
        """The cause of each that was used. The user's `except` can keep the exception from us."""

    def make(self, cause: CodeError, stands_for: Sequence[Any] = ()) -> Unset:
        def fail(*_: Any, **__: Any) -> Any:
            self.used.append(cause)
            raise CodeError(cause.status, cause.code, cause.message, cause.where, cause.package)

        members = dict.fromkeys(["fail", *("__{}__".format(use) for use in _USES)], fail)
        kind = type(
            "UnsetValue{}".format(len(self._causes)), (Unset,), dict(members, cause=cause, stands_for=stands_for)
        )
        self._causes.append(cause)
        made: Unset = kind()
        return made

    def named_in(self, text: str) -> Optional[CodeError]:
        """Compiled code checks an argument's type without using it, and names the type in its error."""
        found = re.search(r"\bUnsetValue(\d+)\b", text)
        return self._causes[int(found.group(1))] if found and int(found.group(1)) < len(self._causes) else None


def is_unset(value: Any) -> bool:
    return issubclass(type(value), Unset)


def known(value: Any) -> Any:
    return type(value).fail() if is_unset(value) else value


class CheckIdentities(ast.NodeTransformer):
    """`x is None` is the one use that an object cannot notice, so it becomes `known(x) is None`."""

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ops[0], (ast.Is, ast.IsNot)):
            check = ast.Call(ast.copy_location(ast.Name(KNOWN, ast.Load()), node.left), [node.left], [])
            node.left = ast.copy_location(check, node.left)
        return node
