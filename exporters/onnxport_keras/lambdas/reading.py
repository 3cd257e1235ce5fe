"""Following a function's instructions with symbols in place of tensors, which gives the steps that it would take."""

from __future__ import annotations

import base64
import binascii
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from onnxport.graph import MAX_RANK, listing
from onnxport_keras.lambdas.marshalled import Code, NotPlain, read_code
from onnxport_keras.lambdas.opcodes import BINARY, PYTHONS, Python

_ON_NUMBERS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "**": operator.pow}


@dataclass(frozen=True)
class Result:
    """A tensor: the function's inputs are the first, and each step makes the next."""

    number: int


@dataclass(frozen=True)
class Program:
    steps: list[tuple[str, Any, Any]]
    """One of + - * / ** with two operands, or `[]` with a tensor and a list of indices."""
    result: Result


def read_function(saved: Any, arguments: Mapping[str, Any], inputs: int | None) -> Program:
    """`saved` is as the architecture has it, and `inputs` is the length of the list that the function takes, if any.

    The file does not say which Python wrote the code, so all those that can read it must agree.
    """
    match saved:
        case {"class_name": "__lambda__", "config": {"code": str(text)} as parts}:
            defaults, closure = parts.get("defaults"), parts.get("closure")
        case [str(text), defaults, closure]:
            pass
        case str(text):
            defaults = closure = None
        case _:
            raise NotPlain("only its name is saved")
    if not isinstance(defaults, list | None) or not isinstance(closure, list | None):
        raise NotPlain("it is damaged")
    data, programs, reasons = _bytes(text), [], []
    for python in PYTHONS:
        try:
            code = read_code(data, python.layout)
        except NotPlain:
            continue
        try:
            programs.append(_Follower(code, python, defaults or [], closure or [], arguments, inputs).program())
        except NotPlain as reason:
            names = [name for name in code.global_names if isinstance(name, str)]
            reasons.append(f"it uses {listing(names, 5)}" if names else str(reason))
    if not programs or any(program != programs[0] for program in programs):
        raise NotPlain(max(reasons, key=len, default="it holds more than numbers, or its code cannot be read"))
    return programs[0]


def _bytes(text: str) -> bytes:
    """Keras wrote the bytes as characters up to 2.0, and later in base 64."""
    try:
        return text.encode("raw_unicode_escape") if text[:1] in ("c", "\xe3") else base64.b64decode(text)
    except (binascii.Error, ValueError):
        raise NotPlain("only its name is saved") from None


class _Follower:
    def __init__(
        self,
        code: Code,
        python: Python,
        defaults: list[Any],
        closure: list[Any],
        given: Mapping[str, Any],
        inputs: int | None,
    ) -> None:
        self._code, self._python, self._closure, self._inputs = code, python, closure, inputs or 1
        self._steps: list[tuple[str, Any, Any]] = []
        self._stack: list[Any] = []
        names = [name.decode(errors="replace") if isinstance(name, bytes) else name for name in code.variables]
        if "mask" in names[: code.parameters] or "training" in names[: code.parameters]:
            raise NotPlain("it takes the mask, or the training flag, as a parameter")
        self._variables = dict(enumerate(defaults, code.parameters - len(defaults)))
        if python.layout.has_joined_names:
            self._variables |= enumerate(closure, len(names) - len(closure))
        self._variables |= {names.index(name): value for name, value in given.items() if name in names}
        self._variables[0] = [Result(number) for number in range(inputs)] if inputs else Result(0)

    def program(self) -> Program:
        try:
            for name, argument in self._instructions():
                if name == "return" and isinstance(result := self._stack.pop(), Result):
                    return Program(self._steps, result)
                self._follow(name, argument)
        except (LookupError, TypeError, ValueError, ArithmeticError):
            pass
        raise NotPlain("it does more than arithmetic")

    def _instructions(self) -> Iterator[tuple[str, int]]:
        data = iter(self._code.instructions)
        for opcode in data:
            if not self._python.has_short_instructions:
                argument = next(data, 0)
            else:
                argument = next(data, 0) + 256 * next(data, 0) if opcode >= 90 else 0
            name = self._python.opcodes[opcode]
            if name.startswith(("load ", "store ")):  # two instructions in one
                yield from zip(name.split(), divmod(argument, 16), strict=True)
            else:
                yield BINARY[argument] if name == "binary" else name, argument

    def _follow(self, name: str, argument: int) -> None:
        stack = self._stack
        match name:
            case "nothing":
                pass
            case "constant":
                stack.append(self._code.constants[argument])
            case "integer":
                stack.append(argument)
            case "load":
                stack.append(self._variables[argument])
            case "closure":
                stack.append(self._closure[argument])
            case "store":
                self._variables[argument] = stack.pop()
            case "tuple":
                stack.append(self._pop(argument))
            case "slice":
                stack.append(slice(*self._pop(argument)))
            case "unpack" if isinstance(stack[-1], list | tuple) and len(stack[-1]) == argument:
                stack += reversed(stack.pop())
            case "negate":
                stack.append(self._arithmetic("*", stack.pop(), -1))
            case "[]":
                stack.append(self._subscript(*self._pop(2)))
            case "[:]" | "[a:]" | "[:b]" | "[a:b]":
                stop = stack.pop() if "b" in name else None
                start = stack.pop() if "a" in name else None
                stack.append(self._subscript(stack.pop(), slice(start, stop)))
            case _:
                stack.append(self._arithmetic(name, *self._pop(2)))

    def _pop(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _arithmetic(self, name: str, x: Any, y: Any) -> Any:
        sign = name.removeprefix("old ")
        if sign not in _ON_NUMBERS or not all(isinstance(term, Result | int | float) for term in (x, y)):
            raise TypeError(name)
        if isinstance(x, Result) or isinstance(y, Result):
            return self._step(sign, x, y)
        number = float(_ON_NUMBERS[sign](float(x), float(y)))  # floats cannot grow without bound
        are_whole = isinstance(x, int) and isinstance(y, int) and name != "/" and (sign != "**" or y >= 0)
        return int(number // 1) if are_whole and abs(number) < 2**53 else number

    def _subscript(self, x: Any, index: Any) -> Any:
        if isinstance(x, list | tuple):
            return x[index]
        indices = list(index) if isinstance(index, list | tuple) else [index]
        if not isinstance(x, Result) or len(indices) > MAX_RANK:
            raise TypeError(x)
        bounds = [n for i in indices for n in ((i.start, i.stop, i.step) if isinstance(i, slice) else [i]) if i != ...]
        if not all(bound is None or type(bound) is int for bound in bounds):
            raise TypeError(x)
        return self._step("[]", x, indices)

    def _step(self, name: str, x: Any, y: Any) -> Result:
        self._steps.append((name, x, y))
        return Result(self._inputs + len(self._steps) - 1)
