"""Running a model with symbols for the sizes of its inputs, and translating PyTorch's formulas of those symbols."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sized
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import reduce
from typing import Any

import torch

from onnxport._base.conditions import Expression
from onnxport._base.problems import log
from onnxport.graph import Arrays
from onnxport_pytorch.libraries import patched
from onnxport_pytorch.tracing.io_wrapper import FlatIO

Formula = Any
"""An expression of SymPy, which ships no types."""
_SAME = {"Add": "Add", "Mul": "Mul", "And": "Mul", "Max": "Max", "Or": "Max", "Min": "Min"}
_SAME |= {"Pow": "Pow", "PowByNatural": "Pow", "FloatPow": "Pow", "IntTrueDiv": "Div", "FloatTrueDiv": "Div"}
"""SymPy's functions that are one of our operations."""


def run_on_symbols(flat: FlatIO, feed: Arrays, files: Collection[str]) -> None:
    """Run the model on fake tensors, as far as it gets. In `files`, functions such as `len` keep sizes symbolic."""
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext

    mode, fakes = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv()), []
    for spec, tensor in zip(flat.signature.specs, flat.tensors(feed), strict=True):
        kinds = [DimDynamic.DYNAMIC if isinstance(dim, str) else DimDynamic.STATIC for dim in spec.shape or ()]
        fakes.append(mode.from_tensor(tensor, symbolic_context=StatelessSymbolicContext(dynamic_sizes=kinds)))
    with flat.left_unchanged(), _keeping_symbols(files):
        try:
            with mode:
                flat(*fakes)
        except Exception:
            log.debug("the model does not run on fake tensors", exc_info=True)


def _keeping_symbols(files: Collection[str]) -> AbstractContextManager[None]:
    """Python's `len`, `int` and their like need plain numbers, so these files get versions that take symbols."""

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

    stand_ins = {"len": _length, "range": steps, "int": _stand_in(int, torch.SymInt, torch.sym_int)}
    return _with_names(files, stand_ins | {"min": extreme(min, torch.sym_min), "max": extreme(max, torch.sym_max)})


def numbers_that_stay_symbols(files: Collection[str]) -> AbstractContextManager[None]:
    """For an export, which then computes these numbers from the sizes as it runs."""
    kinds = {
        "int": _stand_in(int, torch.SymInt, torch.sym_int),
        "float": _stand_in(float, torch.SymFloat, torch.sym_float),
    }
    return _with_names(files, {"len": _length, **kinds})


def integers_that_stay_traced(files: Collection[str]) -> AbstractContextManager[None]:
    """For a trace, in which a size is a tensor, and `int` would make it a constant."""

    class StandIn(type):
        def __call__(cls, *arguments: Any) -> Any:
            is_traced = arguments and isinstance(arguments[0], torch.Tensor) and torch.jit.is_tracing()
            return arguments[0].to(torch.int64) if is_traced and not arguments[0].dim() else int(*arguments)

        def __instancecheck__(cls, item: object) -> bool:
            return isinstance(item, int)

    return _with_names(files, {"int": StandIn("int", (), {})})


def _length(item: Sized) -> int:
    return item.shape[0] if isinstance(item, torch.Tensor) and item.dim() else len(item)


def _stand_in(kind: type, symbolic: type, convert: Callable[[Any], Any]) -> type:
    class StandIn(type):
        def __call__(cls, *arguments: Any) -> Any:
            is_symbol = arguments and isinstance(arguments[0], torch.SymInt | torch.SymFloat)
            return convert(arguments[0]) if is_symbol else kind(*arguments)

        def __instancecheck__(cls, item: object) -> bool:
            return isinstance(item, kind | symbolic)

    return StandIn(kind.__name__, (), {})


@contextmanager
def _with_names(files: Collection[str], stand_ins: Mapping[str, object]) -> Iterator[None]:
    modules = [m for m in list(sys.modules.values()) if getattr(m, "__dict__", {}).get("__file__") in files]
    with ExitStack() as undo:
        for module in modules:
            for name in stand_ins.keys() - vars(module).keys():
                undo.enter_context(patched(module, name, stand_ins[name]))
        yield


def expression_of(item: Formula, axes: Mapping[str, str]) -> Expression:
    """`axes` has the axis for each symbol. Raises `LookupError` for what cannot be expressed."""
    if item.is_Symbol:
        return axes[str(item)]
    if not item.free_symbols:
        return float(bool(item) if item.is_Boolean else item)
    kind, parts = type(item).__name__, [expression_of(part, axes) for part in item.args]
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
        "Equality": equal(a, b),
        "Unequality": _not(equal(a, b)),
    }
    return forms[kind]


def _not(truth: Expression) -> Expression:
    return ("Sub", 1, truth)


def equal(a: Expression, b: Expression) -> Expression:
    return _not(("Add", ("Less", a, b), ("Less", b, a)))
