"""Matching `--input`, `--call` and the user's data to the parameters of `forward`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from itertools import zip_longest
from typing import Any

import torch

from onnxport._base.specs import concrete, dynamic_axes, with_axes_fixed
from onnxport._formats.arrays import POSITION
from onnxport._inputs.data import only_inputs, specs_from_data
from onnxport._inputs.matching import by_name, feed_from
from onnxport._inputs.sizes import resized, sizes_in
from onnxport._user_code import named_parameters
from onnxport.graph import BATCH, Arrays, Dim, did_you_mean, listing
from onnxport.plugin import Job, TensorSpec, UsageError
from onnxport_pytorch.loading.loaded_model import Arguments, Arranger, LoadedModel
from onnxport_pytorch.tracing.shapes import shape_that_runs

_Slot = tuple[str, bool, Sequence[str]]
"""Where a tensor goes: a parameter, whether that is passed by keyword, and the keys that lead into it."""


@dataclass(frozen=True)
class Signature:
    """The ONNX inputs, and how each reaches `forward`."""

    specs: Sequence[TensorSpec]
    arrange: Arranger
    batch_may_be_fixed: bool
    """Whether the axis `batch` is our own choice, to be fixed if the model does not allow it."""
    entry: Callable[[torch.nn.Module], Callable[..., object]] = lambda module: module
    """What to call, where a script has called a method of the module."""
    written: Sequence[str] = ()
    """The inputs in which the model leaves its state. Their new values become outputs."""

    @property
    def names(self) -> list[str]:
        return [str(spec.name) for spec in self.specs]

    @property
    def axes(self) -> list[str]:
        return dynamic_axes(self.specs)

    @property
    def axis_positions(self) -> list[dict[int, str]]:
        """For each input, its dynamic axes by their positions."""
        return [{i: dim for i, dim in enumerate(spec.shape or ()) if isinstance(dim, str)} for spec in self.specs]

    def doubled(self, feed: Arrays, axis: str) -> Arrays:
        """The feed, stretched to twice its size along one axis."""
        sizes = sizes_in(feed, self.specs)
        sizes[axis] *= 2
        return resized(feed, {str(spec.name): concrete(spec, sizes) for spec in self.specs})

    def with_fixed_batch(self, size: int) -> Signature:
        return replace(
            self, specs=[with_axes_fixed(spec, {BATCH: size}) for spec in self.specs], batch_may_be_fixed=False
        )


def signature_of(job: Job, loaded: LoadedModel) -> Signature:
    """The user's data gives the shapes and types that `--input` leaves out, unless it fits the source's own."""
    if not job.data and (job.inputs or loaded.inputs or not job.images):
        return bind(loaded, job.inputs, job.call)
    parameters, required, takes_more = ([], [], True) if loaded.arrange else _parameters(loaded.module)
    if not takes_more:
        names = [*parameters, *(spec.name for spec in job.inputs if spec.name)]
        job = only_inputs(job, names, max(len(job.inputs), len(set(required) - set(job.call))))
    if job.inputs:
        return bind(loaded, _completed(job, loaded), job.call)
    if loaded.inputs:
        own = bind(loaded, (), job.call)
        try:
            for sample in job.data:
                feed_from(sample.arrays, own.specs, sample.name)
            return own
        except UsageError:
            if loaded.arrange:
                raise
    specs = _specs_of_data(job, loaded, dynamic_batch=True)
    is_choice = specs != _specs_of_data(job, loaded, dynamic_batch=False)
    return replace(bind(loaded, specs, job.call), batch_may_be_fixed=is_choice)


def _specs_of_data(job: Job, loaded: LoadedModel, *, dynamic_batch: bool) -> list[TensorSpec]:
    """The parts of a dictionary or list keep their dotted names, and float64 data stays so for a float64 model."""
    specs = specs_from_data(job, dynamic_batch=dynamic_batch)
    parameters = [name for name in _parameters(loaded.module)[0] if name not in job.call]
    for index, name in enumerate(job.data[0].arrays if job.data else ()):
        root, dot, rest = name.partition(".")
        if root.startswith(POSITION) and int(root[1:]) < len(parameters):
            root = parameters[int(root[1:])]
        if root in parameters:
            specs[index] = replace(specs[index], name=root + dot + rest)
    is_double = _weight_dtype(loaded.module) == "float64"
    return [replace(spec, dtype="float64") if is_double and spec.dtype == "float32" else spec for spec in specs]


def _completed(job: Job, loaded: LoadedModel) -> list[TensorSpec]:
    """`--input`, with the data's integer types, and with the data's other inputs if the source does not know them."""
    arrays = job.data[0].arrays
    labels = [spec.name or f"{POSITION}{index}" for index, spec in enumerate(job.inputs)]
    found = by_name(arrays, labels)
    specs = [
        replace(spec, dtype=found[label].dtype.name)
        if not spec.dtype and not loaded.inputs and label in found and found[label].dtype.kind != "f"
        else spec
        for spec, label in zip(job.inputs, labels, strict=True)
    ]
    if loaded.inputs or not all(label in arrays for label in labels):
        return specs
    parameters = _parameters(loaded.module)[0]
    others = _specs_of_data(job, loaded, dynamic_batch=BATCH in dynamic_axes(specs))
    return specs + [s for s in others if s.name not in labels and str(s.name).partition(".")[0] in parameters]


def bind(loaded: LoadedModel, given: Sequence[TensorSpec], call: Mapping[str, object] | None = None) -> Signature:
    """The source's own inputs, overridden and completed by the user's. `call` has the constant arguments."""
    call = call or {}
    known = {str(spec.name): spec for spec in loaded.inputs if spec.name not in call}
    parameters, required, takes_more = ([], [], False) if loaded.arrange else _parameters(loaded.module)
    _check_constants(loaded, call, parameters, given)
    if not parameters:  # only the source can name them
        parameters, required = list(known), list(known)
    parts = {} if loaded.arrange else _parts(given, parameters)
    free = [name for name in parameters if name not in call and name not in parts]
    needed = [name for name in dict.fromkeys([*known, *required]) if name not in call and name not in parts]
    whole = [spec for spec in given if not any(spec in group for group in parts.values())]
    chosen = _assign(whole, free, needed, takes_more)
    missing = [name for name in needed if name not in chosen and name not in known]
    if missing or not (chosen or known or parts):
        raise _missing_input(
            missing or free[:1] or ["input"], None if chosen or known or parts else loaded.module, call
        )

    new_axes = _resized_axes(known, chosen)
    order = [name for name in dict.fromkeys([*parameters, *known, *chosen]) if name in (*known, *chosen, *parts)]
    specs: list[TensorSpec] = []
    slots: list[_Slot] = []
    for position, name in enumerate(order):
        in_line = parameters[: position + 1] == order[: position + 1] or (name not in parameters and name not in known)
        by_keyword = not (in_line and (name in required or name not in parameters))
        for spec in parts.get(name) or [chosen[name] if name in chosen else _resized(known[name], new_axes)]:
            dtype = spec.dtype or (known[name].dtype if name in known else None) or _weight_dtype(loaded.module)
            specs.append(TensorSpec(spec.name or name, spec.shape, dtype))
            slots.append((name, by_keyword, str(spec.name).split(".")[1:] if name in parts else ()))
    if loaded.arrange:
        _require_own_shapes(loaded.inputs, specs)
        return Signature(specs, loaded.arrange, batch_may_be_fixed=False)
    wish = BATCH in dynamic_axes(specs) and BATCH not in dynamic_axes(given)
    return Signature(specs, partial(_arrange, slots, call), wish)


def _missing_input(names: Sequence[str], module: torch.nn.Module | None, call: Mapping[str, object]) -> UsageError:
    """`module` is given if it has no other inputs, so that a shape can be tried on it."""
    if module is not None and len(names) == 1 and (shape := shape_that_runs(module, call)):
        example = f"Give the one that it was trained at, like --input {names[0]}={shape}"
    else:
        example = f"Give each its own, like --input {names[0]}=batch,C,H,W with numbers for the capitals"
    advice = f"{example}, or pass --data FILE. For a constant, write --call {names[-1]}=VALUE."
    return UsageError("missing_input", f"the model does not know the shape of {listing(names)}.", advice=advice)


def _check_constants(
    loaded: LoadedModel, call: Mapping[str, object], parameters: Sequence[str], given: Sequence[TensorSpec]
) -> None:
    for name in call:
        if loaded.arrange:
            raise UsageError("bad_call", "this model's constants were fixed when it was exported. Leave out --call.")
        if any(str(spec.name).partition(".")[0] == name for spec in given):
            raise UsageError("bad_call", f"--call and --input both give {name!r}. Leave out one of them.")
        forward = loaded.module.forward
        takes_any = not loaded.is_scripted and named_parameters(forward) is None
        if name not in parameters and not takes_any:
            message = f"--call names {name!r}, but the model takes: {listing(parameters)}."
            raise UsageError("bad_call", message + did_you_mean(name, parameters))


def _parts(given: Sequence[TensorSpec], parameters: Sequence[str]) -> dict[str, list[TensorSpec]]:
    """The inputs that fill a dictionary or a list, by parameter."""
    parts: dict[str, list[TensorSpec]] = {}
    for spec in given:
        root, dot, _ = str(spec.name).partition(".")
        if dot and root in parameters and spec.name not in parameters:
            parts.setdefault(root, []).append(spec)
    for root, group in list(parts.items()):
        names = [str(spec.name) for spec in group]
        every = [str(spec.name) for spec in given]
        if clash := [name for name in names if any(f"{name}.".startswith(f"{o}.") for o in every if o != name)]:
            raise UsageError("bad_input", f"--input gives {clash[0]!r}, and also a tensor in place of what holds it.")
        if len(names) == 1 and (index := names[0].partition(".")[2]).isdecimal() and int(index):
            del parts[root]  # a name such as `input.1`, which old exporters gave
    return parts


def _arrange(slots: Sequence[_Slot], call: Mapping[str, object], tensors: Sequence[torch.Tensor]) -> Arguments:
    values: dict[str, Any] = {}
    for (name, _, keys), tensor in zip(slots, tensors, strict=True):
        holder = values
        *outer, last = name, *keys
        for key in outer:
            holder = holder.setdefault(key, {})
        holder[last] = tensor
    by_keyword = {name for name, is_keyword, _ in slots if is_keyword}
    values = {name: _with_lists(value) for name, value in values.items()}
    positional = [value for name, value in values.items() if name not in by_keyword]
    return positional, {**{name: values[name] for name in values if name in by_keyword}, **call}


def _with_lists(item: Any) -> Any:
    """A dictionary whose keys are 0, 1, 2 and so on is a list."""
    if not isinstance(item, dict):
        return item
    positions = [str(index) for index in range(len(item))]
    if set(item) == set(positions):
        return [_with_lists(item[position]) for position in positions]
    return {key: _with_lists(value) for key, value in item.items()}


def _require_own_shapes(own: Sequence[TensorSpec], asked: Sequence[TensorSpec]) -> None:
    for fixed, spec in zip(own, asked, strict=True):
        pairs = zip_longest(fixed.shape or (), spec.shape or ())
        if spec.dtype != fixed.dtype or any(
            new is None or (old != new and not isinstance(old, str)) for old, new in pairs
        ):
            message = (
                f"the program was exported for {fixed}, so it cannot take {spec}. "
                "Leave out --input, or export the program again with dynamic_shapes."
            )
            raise UsageError("bad_input", message)


def _parameters(module: torch.nn.Module) -> tuple[list[str], list[str], bool]:
    """The names that `forward` takes, those without a default, and whether it takes `*args`."""
    if not hasattr(module, "forward"):
        raise UsageError("no_forward", "the model has no forward method. Wrap it in a module that has one.")
    if schema := getattr(module.forward, "schema", None):
        arguments = schema.arguments[1:]
        return [a.name for a in arguments], [a.name for a in arguments if not a.has_default_value()], False
    every = inspect.signature(module.forward).parameters.values()
    named = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    takes_more = any(p.kind == p.VAR_POSITIONAL for p in every)
    return [p.name for p in named], [p.name for p in named if p.default is p.empty], takes_more


def _assign(
    given: Sequence[TensorSpec], parameters: Sequence[str], needed: Sequence[str], takes_more: bool
) -> dict[str, TensorSpec]:
    """By name where it is a parameter's. The others fill the needed parameters in order, and keep their names."""
    chosen = {str(spec.name): spec for spec in given if spec.name in (*parameters, *needed)}
    for spec in given:
        if spec.name in (*parameters, *needed):
            continue
        is_misspelt = spec.name and len(parameters) > 1 and _is_near(spec.name, parameters)
        free = [name for name in (needed if spec.name else [*needed, *parameters]) if name not in chosen]
        if free and not is_misspelt:
            chosen[free[0]] = spec
        elif takes_more:
            chosen[spec.name or (f"input_{len(chosen)}" if len(given) > 1 else "input")] = spec
        else:
            what = f"--input names {spec.name!r}" if spec.name else "there are too many --input options"
            near = did_you_mean(spec.name or "", parameters)
            raise UsageError("unknown_input", f"{what}, but the model takes: {listing(parameters)}.{near}")
    return chosen


def _is_near(name: str, choices: Sequence[str]) -> bool:
    return bool(get_close_matches(name, choices, n=1, cutoff=0.85))


def _resized_axes(known: Mapping[str, TensorSpec], chosen: Mapping[str, TensorSpec]) -> dict[str, Dim]:
    """What the user made of the source's dynamic axes. The inputs that they left out follow suit."""
    pairs = [
        pair
        for name, spec in chosen.items()
        if name in known and len(known[name].shape or ()) == len(spec.shape or ())
        for pair in zip(known[name].shape or (), spec.shape or (), strict=True)
    ]
    return {old: new for old, new in pairs if isinstance(old, str)}


def _resized(spec: TensorSpec, axes: Mapping[str, Dim]) -> TensorSpec:
    return replace(spec, shape=tuple(axes.get(dim, dim) if isinstance(dim, str) else dim for dim in spec.shape or ()))


def _weight_dtype(module: torch.nn.Module) -> str:
    dtypes = (str(tensor.dtype).removeprefix("torch.") for tensor in module.parameters())
    return next((dtype for dtype in dtypes if dtype in ("float16", "float32", "float64")), "float32")
