"""Finding a model's weights in a checkpoint, and loading them strictly and without copies."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from onnxport.graph import counted, listing, show_shape
from onnxport.plugin import InvalidError, Job, Problem, UsageError
from onnxport_pytorch.libraries import cause_of
from onnxport_pytorch.loading.random_weights import held_arrays, is_lazy, learned, trainable

State = Mapping[str, torch.Tensor]
_WRAPPERS = ("module", "_orig_mod")
_DEEPEST = 3
_COUNTERS = ("num_batches_tracked", "n_averaged")  # old checkpoints lack them, and inference does not read them


def build_with_weights(job: Job, build: Callable[[], torch.nn.Module], saved: object) -> torch.nn.Module:
    """Build a zoo model with parameters that take no memory and no time to initialise, then load it.

    Only parameters go to the meta device, so buffers that no checkpoint holds keep their values.
    """

    def to_meta(_module: object, _name: str, parameter: torch.Tensor) -> torch.Tensor:
        return parameter if parameter.is_meta else torch.nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    hook: Callable[..., Any] = to_meta  # PyTorch's annotation denies that it may return a replacement
    try:
        with torch.nn.modules.module.register_module_parameter_registration_hook(hook):
            module = build()
    except Exception:  # it reads its parameters as it is built, or its arguments are wrong
        module = build()
    load_weights(job, module, saved)
    if any(isinstance(array, torch.Tensor) and array.is_meta for array in held_arrays(module).values()):
        module = build()
        load_weights(job, module, saved)
    return module


def load_weights(job: Job, module: torch.nn.Module, saved: object, part: str = "") -> str:
    """Make the tensors of `saved`, which is the content of `job.weights`, the module's own.

    Only the submodule at `part` must be filled. Returns the path of the submodule that the checkpoint is for.
    """
    holder = _holder(module, saved, part)
    module, needed = module.get_submodule(holder), f"{part}.".removeprefix(f"{holder}.").lstrip(".")
    needed = "" if holder.startswith(part) else needed
    own = module.state_dict(keep_vars=True)
    found = choose_weights(job, module, saved)
    state: dict[str, torch.Tensor] = OrderedDict()
    state._metadata = found.versions or getattr(own, "_metadata", None)  # type: ignore[attr-defined]
    misshapen = {}
    adopted: dict[int, torch.Tensor] = {}
    for key, tensor in found.state.items():
        if not isinstance(own.get(key), torch.Tensor) or is_lazy(own[key]):
            state[key] = tensor
        elif tensor.shape != own[key].shape:
            misshapen[key] = (tensor.shape, own[key].shape)
        else:
            adopted[id(own[key])] = _like(tensor, own[key])
    state |= {key: adopted[id(tensor)] for key, tensor in own.items() if id(tensor) in adopted}  # tied ones stay tied
    # Scripted and lazy modules can only be copied into.
    assign = not isinstance(module, torch.jit.ScriptModule) and not any(map(is_lazy, own.values()))
    try:
        result = module.load_state_dict(state, strict=False, assign=assign)
    except Exception as error:
        message = f"the model rejects these weights ({cause_of(error)}). Check that they are this model's."
        raise InvalidError("weights_do_not_fit", message, file=job.weights) from error
    missing, extra = (
        [key for key in keys if key.startswith(needed) and key not in misshapen and not key.endswith(_COUNTERS)]
        for keys in (result.missing_keys, result.unexpected_keys)
    )
    spare = [key for key in extra if _is_spare(key, state[key], module)]
    misshapen = {key: shapes for key, shapes in misshapen.items() if key.startswith(needed)}
    if problems := list(_misfits(job, missing, [key for key in extra if key not in spare], misshapen)):
        raise InvalidError.of(problems)
    if spare:
        job.warn("other_weights", f"left out {listing(spare, 4)} of {job.weights}, which the model has no use for.")
    return holder


def _holder(module: torch.nn.Module, saved: object, part: str) -> str:
    """The module that the checkpoint fits best: the whole, one on the way to `part`, or what `part` only wraps."""
    words, inner = part.split(".") if part else [], module.get_submodule(part)
    paths = [".".join(words[:count]) for count in range(len(words) + 1)]
    while wanted := set(learned(inner).values()):
        children = inner.named_children()
        name, inner = next(((name, c) for name, c in children if wanted <= set(learned(c).values())), ("", inner))
        if not name:
            break
        paths.append(f"{paths[-1]}.{name}".lstrip("."))

    def matches(path: str) -> int:
        return max((found.matches for found in _sets_for(module.get_submodule(path), saved)), default=0)

    return max(paths, key=matches) if paths[1:] else ""


def _is_spare(key: str, tensor: torch.Tensor, module: torch.nn.Module) -> bool:
    """Whether it is a setting beside the weights, a profiler's count, or a table that the model now computes.

    Any other tensor may belong to a layer that the wrong arguments have left out.
    """
    own = held_arrays(module).get(key, vars(module).get(key))
    if isinstance(own, torch.Tensor | int | float):
        own = torch.as_tensor(own)
        return (own.shape == tensor.shape or own.numel() == tensor.numel() == 1) and torch.allclose(own, tensor.to(own))
    constructors = (vars(kind).get("__init__") for kind in type(module).__mro__)
    is_optional = any(key in getattr(getattr(code, "__code__", None), "co_names", ()) for code in constructors)
    is_setting = "." not in key and not is_optional and (tensor.numel() == 1 or not tensor.is_floating_point())
    return is_setting or key.endswith(("total_ops", "total_params"))


def _like(tensor: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach().to(own.dtype)
    return torch.nn.Parameter(tensor, own.requires_grad) if isinstance(own, torch.nn.Parameter) else tensor


def _misfits(
    job: Job, missing: list[str], extra: list[str], misshapen: Mapping[str, tuple[torch.Size, torch.Size]]
) -> Iterator[Problem]:
    advice = "Check that the source and its --arg options are those it was trained with."
    if missing:
        message = f"lacks {counted(len(missing), 'weight')} of the model: {listing(missing)}. {advice}"
        yield Problem("missing_weights", message, job.weights, count=len(missing))
    if extra:
        message = f"has {counted(len(extra), 'weight')} that the model has no place for: {listing(extra)}. {advice}"
        message += " If only training uses them, name a function that loads the file with strict=False."
        yield Problem("unexpected_weights", message, job.weights, count=len(extra))
    if misshapen:
        shapes = [f"{key} is {show_shape(has)}, not {show_shape(needs)}" for key, (has, needs) in misshapen.items()]
        heads = {has[:1] if has[1:] == needs[1:] else () for has, needs in misshapen.values()}
        if len(heads) == 1 and (head := heads.pop()):
            keyword = "num_labels" if str(job.source).startswith("hf:") else "num_classes"
            advice = f"Its head has {head[0]} classes: add --arg {keyword}={head[0]}."
        message = f"has {counted(len(shapes), 'weight')} of another shape: {listing(shapes)}. {advice}"
        yield Problem("misshapen_weights", message, job.weights, count=len(shapes))


@dataclass
class _Candidate:
    """A set of weights: those under `prefix` in the dictionary at `place`."""

    place: str
    prefix: str
    state: State
    """By the model's own keys, where it has them."""
    matches: int
    left_out: list[str]
    versions: object

    @property
    def label(self) -> str:
        return ".".join(filter(None, (self.place, self.prefix.rstrip("."))))


def choose_weights(job: Job, module: torch.nn.Module, saved: object) -> _Candidate:
    """The set that `--weights FILE:KEY` names, or else the one that fits. Several that fit and differ are a question.

    An averaged set often has only the parameters that were trained, and then gets the rest from the fullest set.
    """
    own, parameters = module.state_dict(keep_vars=True), {name for name, _ in module.named_parameters()}
    if not (candidates := _sets_for(module, saved)):
        message = "this file holds no state dict. Pass the one with the weights."
        raise InvalidError("no_weights", message, file=job.weights)
    fullest = max(candidates, key=lambda candidate: candidate.matches)
    trained = set(trainable(module)) or parameters
    whole = [found for found in candidates if trained and trained <= found.state.keys()]
    fitting = whole or [found for found in candidates if found.matches == fullest.matches]
    if job.weights_key is not None:
        named = [found for found in fitting if f"{found.label}.".startswith(f"{job.weights_key}.")]
        if not named:
            raise _ask(job, "unknown_key", f"it has no weights for this model under {job.weights_key!r}.", fitting)
        fitting = [found for found in named if found.label == job.weights_key] or named
    chosen = max(fitting, key=lambda candidate: candidate.matches)
    if fullest.matches and not all(_are_equal(chosen.state, other.state) for other in fitting if other is not chosen):
        raise _ask(job, "ambiguous_weights", "it holds several different sets of weights that fit the model.", fitting)
    if chosen.left_out and len(fitting) == 1 and job.weights_key is None:
        job.warn("other_weights", f"used the weights under {chosen.label}, and left out {listing(chosen.left_out, 4)}.")
    others = {key: tensor for key, tensor in fullest.state.items() if key in own and key not in trained}
    return replace(chosen, state={**others, **chosen.state})


def _sets_for(module: torch.nn.Module, saved: object) -> list[_Candidate]:
    own, parameters = module.state_dict(keep_vars=True), {name for name, _ in module.named_parameters()}
    named = [found for place, table in tables(saved) for found in _candidates(place, table, own, parameters)]
    return [*named, *_renamed_averages(module, saved)]


def _ask(job: Job, code: str, question: str, fitting: list[_Candidate]) -> UsageError:
    readings = {
        f"For those under {found.label or 'no key'}": ["--weights", f"{job.weights}:{found.label}"] for found in fitting
    }
    return UsageError.of(replace(problem, file=job.weights) for problem in job.ask(code, question, readings).problems)


def _are_equal(first: State, second: State) -> bool:
    shared = (key for key in first.keys() & second.keys() if not key.endswith(_COUNTERS))
    return all(first[key].shape == second[key].shape and bool((first[key] == second[key]).all()) for key in shared)


def tables(saved: object) -> Iterator[tuple[str, State]]:
    """Every dictionary of tensors in a checkpoint, with the keys that lead to it."""
    for place, item in _containers(saved):
        if isinstance(item, Mapping) and any(isinstance(k, str) and torch.is_tensor(v) for k, v in item.items()):
            yield place, item


def _containers(saved: object, place: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    if isinstance(saved, torch.nn.Module):
        saved = saved.state_dict()
    if not isinstance(saved, Mapping | list | tuple):
        return
    yield place, saved
    if depth < _DEEPEST:
        for key, value in saved.items() if isinstance(saved, Mapping) else enumerate(saved):
            yield from _containers(value, f"{place}.{key}" if place else str(key), depth + 1)


def _renamed_averages(module: torch.nn.Module, saved: object) -> Iterator[_Candidate]:
    """Libraries keep averaged weights as a list in the order of the parameters, or under names without their dots."""
    every, trained = dict(module.named_parameters()), trainable(module)
    if not trained or any(map(is_lazy, every.values())):
        return
    for place, item in _containers(saved):
        for own in (every, trained) if len(trained) < len(every) else (every,):
            shapes, names = [tensor.shape for tensor in own.values()], [name.replace(".", "") for name in own]
            options = {"": item}
            if isinstance(item, Mapping):
                keys = item if names != list(own) else ()
                prefixes = (
                    key.removesuffix(names[0]) for key in keys if isinstance(key, str) and key.endswith(names[0])
                )
                options = {prefix: [item.get(prefix + name) for name in names] for prefix in prefixes}
            for prefix, tensors in options.items():
                if len(tensors) == len(shapes) and [getattr(t, "shape", None) for t in tensors] == shapes:
                    yield _Candidate(place, prefix, dict(zip(own, tensors, strict=True)), len(own), [], None)


def _candidates(place: str, table: State, own: Collection[str], parameters: Collection[str]) -> Iterator[_Candidate]:
    """The table under each prefix that makes the most of its keys the model's, or enough for all the parameters."""
    tensors = {key: value for key, value in table.items() if isinstance(key, str) and isinstance(value, torch.Tensor)}
    is_whole = any(key in own for key in tensors) and all(key in tensors for key in own if not key.endswith(_COUNTERS))
    if is_whole and len(tensors) < len(own) + max(len(parameters), 1):  # else there is room for a second set
        yield _Candidate(place, "", tensors, len(own), [], getattr(table, "_metadata", None))
        return
    own_keys = {_bare(key): key for key in own}
    tensors = {_bare(key): value for key, value in tensors.items()}
    votes = Counter(key[:start] for key in tensors for start in _word_starts(key) if key[start:] in own_keys)
    most = max(votes.values(), default=0)
    prefixes = [prefix for prefix, count in votes.items() if count >= min(most, len(parameters) or most)]
    for prefix in prefixes or [""]:
        inside = {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
        deeper = tuple(other.removeprefix(prefix) for other in prefixes if other != prefix and other.startswith(prefix))
        inside = {key: value for key, value in inside.items() if key in own_keys or not key.startswith(deeper)}
        state = {own_keys.get(key, key): value for key, value in inside.items()}
        yield _Candidate(
            place, prefix, state, votes[prefix], [key for key in tensors if not key.startswith(prefix)], None
        )


def _bare(key: str) -> str:
    """Without what DataParallel and `torch.compile` add, at any depth."""
    *path, name = key.split(".")
    return ".".join([*(word for word in path if word not in _WRAPPERS), name])


def _word_starts(key: str) -> list[int]:
    return [0, *(index + 1 for index, letter in enumerate(key[:256]) if letter == ".")]
