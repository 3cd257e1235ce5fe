"""The questions that a model's own Python asks about the sizes of its inputs, as conditions on the dynamic axes.

While the model runs on fake tensors, each size is a symbol. PyTorch's operators ask about sizes too, but ONNX's
follow them at any size, so only what the model's code turns into a plain truth or number counts.
"""

from __future__ import annotations

import builtins
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import reduce
from traceback import walk_stack
from typing import Any
from unittest import mock

import torch

from onnxport._base.conditions import Expression, SizeCondition
from onnxport._base.problems import log
from onnxport.graph import Arrays
from onnxport_pytorch.tracing.faults import Line, is_users, only_checks, show_line, users_line
from onnxport_pytorch.tracing.io_wrapper import FlatIO

_READS = {
    torch.SymBool: ("__bool__",),
    torch.SymInt: ("__int__", "__index__"),
    torch.SymFloat: ("__int__", "__float__"),
}
_PASS_A_SIZE_ON = (torch.__file__, inspect.getfile(torch.SymInt), __file__)
_SAME = {"Add": "Add", "Mul": "Mul", "And": "Mul", "Max": "Max", "Or": "Max", "Min": "Min"}
_SAME |= dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), "Pow") | dict.fromkeys(
    ("IntTrueDiv", "FloatTrueDiv"), "Div"
)


@contextmanager
def recording_conditions(flat: FlatIO) -> Iterator[list[SizeCondition]]:
    """The list is filled when the block ends. Within it, `flat` must be run on symbolic sizes."""
    asked: list[tuple[Any, object, Line]] = []
    axes: dict[str, str] = {}
    split: Callable[..., Any] = torch.Tensor.split

    def name_symbols(_module: object, tensors: tuple[torch.Tensor, ...]) -> None:
        for spec, tensor in zip(flat.signature.specs, tensors, strict=True):
            for axis, size in zip(spec.shape or (), tensor.shape, strict=True):
                if isinstance(axis, str) and isinstance(size, torch.SymInt):
                    axes.setdefault(str(size.node.expr), axis)

    def noting(read: Callable[[Any], object]) -> Callable[[Any], object]:
        def method(symbolic: Any) -> object:
            frame, question = sys._getframe(1), symbolic.node.expr
            while frame.f_back and frame.f_code.co_filename in _PASS_A_SIZE_ON:
                frame = frame.f_back
            answer = read(symbolic)
            if is_users(frame.f_code.co_filename):
                asked.append((question, answer, (frame.f_code.co_filename, frame.f_lineno)))
            return answer

        return method

    def noting_pieces(tensor: torch.Tensor, split_size: Any, dim: int = 0) -> Any:
        """The number of pieces is frozen, since they become a Python tuple."""
        pieces, size = split(tensor, split_size, dim), tensor.shape[dim]
        line = users_line((frame.f_code.co_filename, n) for frame, n in reversed([*walk_stack(sys._getframe(1))]))
        if line and isinstance(size, torch.SymInt) and isinstance(split_size, int):
            asked.append((((size + split_size - 1) // split_size).node.expr, len(pieces), line))
        return pieces

    found = list[SizeCondition]()
    with ExitStack() as undo:
        undo.enter_context(flat.register_forward_pre_hook(name_symbols))
        undo.enter_context(mock.patch.object(torch.Tensor, "split", noting_pieces))
        for kind, name in ((kind, name) for kind, names in _READS.items() for name in names):
            undo.callback(setattr, kind, name, getattr(kind, name))
            setattr(kind, name, noting(getattr(kind, name)))
        yield found
    for question, answer, line in dict.fromkeys(asked):
        if question.free_symbols and not only_checks(line):
            with suppress(LookupError):  # it is about values, or has a function that sizes seldom go through
                found.append(SizeCondition(_equal(_expression(question, axes), float(answer)), show_line(line)))  # type: ignore[arg-type]


def symbolic_conditions(flat: FlatIO, feed: Arrays, files: Iterable[str]) -> list[SizeCondition]:
    """For a trace, which records none. `files` are those in which it has made a size a constant."""
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext

    mode, fakes = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv()), []
    for spec, tensor in zip(flat.signature.specs, flat.tensors(feed), strict=True):
        kinds = [DimDynamic.DYNAMIC if isinstance(dim, str) else DimDynamic.STATIC for dim in spec.shape or ()]
        fakes.append(mode.from_tensor(tensor, symbolic_context=StatelessSymbolicContext(dynamic_sizes=kinds)))
    with flat.left_unchanged(), recording_conditions(flat) as found, _keeping_symbols(files):
        try:
            with mode:
                flat(*fakes)
        except Exception:  # the questions before that point still count
            log.debug("the model does not run on fake tensors", exc_info=True)
    return found


@contextmanager
def _keeping_symbols(files: Iterable[str]) -> Iterator[None]:
    """Python's `len`, `int` and their like need plain numbers, so these files get versions that take symbols."""

    def length(item: Any) -> Any:
        return item.shape[0] if isinstance(item, torch.Tensor) and item.dim() else len(item)

    def steps(*arguments: Any) -> Any:
        """A loop over pieces depends on how many there are, and not on the exact size."""
        if not any(isinstance(argument, torch.SymInt) for argument in arguments):
            return range(*arguments)
        start, stop, step = (0, *arguments, 1) if len(arguments) == 1 else (*arguments, 1)[:3]
        return [start + index * step for index in range(-((start - stop) // step))]

    def extreme(pick: Callable[..., Any], combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
        """A later question about the lesser of two sizes concerns both of them."""

        def choose(*arguments: Any, **options: Any) -> Any:
            items = arguments[0] if len(arguments) == 1 else arguments
            if options or not isinstance(items, tuple | list) or not all(isinstance(n, torch.SymInt) for n in items):
                return pick(*arguments, **options)
            pick(items)  # the trace has kept this choice, so it is a condition too
            return reduce(combine, items)

        return choose

    class Whole(type):
        def __call__(cls, *arguments: Any) -> Any:
            is_symbol = arguments and isinstance(arguments[0], torch.SymInt | torch.SymFloat)
            return torch.sym_int(arguments[0]) if is_symbol else builtins.int(*arguments)

        def __instancecheck__(cls, item: object) -> bool:
            return isinstance(item, builtins.int | torch.SymInt)

    wanted, stand_ins = set(files), {"len": length, "range": steps, "int": Whole("int", (), {})}
    stand_ins |= {"min": extreme(min, torch.sym_min), "max": extreme(max, torch.sym_max)}
    modules = [vars(m) for m in list(sys.modules.values()) if getattr(m, "__dict__", {}).get("__file__") in wanted]
    with ExitStack() as undo:
        for namespace, name in ((namespace, name) for namespace in modules for name in stand_ins):
            if name not in namespace:
                namespace[name] = stand_ins[name]
                undo.callback(namespace.pop, name, None)
        yield


def _expression(item: Any, axes: Mapping[str, str]) -> Expression:
    """Raises `LookupError` for what cannot be expressed."""
    if item.is_Symbol:
        return axes[str(item)]
    if not item.free_symbols:
        return float(bool(item) if item.is_Boolean else item)
    kind, parts = type(item).__name__, [_expression(part, axes) for part in item.args]
    if kind in _SAME:
        return reduce(lambda a, b: (_SAME[kind], a, b), parts)
    a, b = parts[0], parts[-1]
    quotient = ("Floor", ("Div", a, b))
    forms: dict[str, Expression] = {
        **dict.fromkeys(("FloorDiv", "CleanDiv"), quotient),
        **dict.fromkeys(("Mod", "PythonMod"), ("Sub", a, ("Mul", b, quotient))),
        **dict.fromkeys(("floor", "FloorToInt", "TruncToInt"), ("Floor", a)),
        **dict.fromkeys(("ceiling", "CeilToInt"), ("Sub", 0, ("Floor", ("Sub", 0, a)))),
        "RoundToInt": ("Floor", ("Add", a, 0.5)),
        "OpaqueUnaryFn_sqrt": ("Pow", a, 0.5),
        "Abs": ("Max", a, ("Sub", 0, a)),
        "ToFloat": a,
        "Not": _not(a),
        "StrictLessThan": ("Less", a, b),
        "StrictGreaterThan": ("Less", b, a),
        "LessThan": _not(("Less", b, a)),
        "GreaterThan": _not(("Less", a, b)),
        "Equality": _equal(a, b),
        "Unequality": _not(_equal(a, b)),
    }
    return forms[kind]


def _not(truth: Expression) -> Expression:
    return ("Sub", 1, truth)


def _equal(a: Expression, b: Expression) -> Expression:
    return _not(("Add", ("Less", a, b), ("Less", b, a)))
