"""Applying the options that change a model's interface, and setting up the original to be compared through it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxport._base.dims import Dim, size_of
from onnxport._base.problems import InvalidError, UsageError, listing
from onnxport._base.specs import Arrays, TensorSpec, dynamic_axes, example_sizes, spell_input
from onnxport._formats.metadata import Preprocessing
from onnxport._formats.onnx_file import OnnxFile
from onnxport._inputs.feeding import preparation_of
from onnxport._inputs.samples import made_up_samples
from onnxport._inputs.trials import Plan, Trial
from onnxport._optimize.original import Original, axis_not_free
from onnxport._optimize.passes.batch import free_batch
from onnxport._optimize.passes.interface import Batch, Embedding, cut, declare_shape, planned_shapes, reshape_inputs
from onnxport._optimize.passes.network import Network
from onnxport._optimize.request import OptimizeReport, Request
from onnxport._runtime.ort import OrtError, Session
from onnxport._verify.reference import Hints


def change_interface(
    network: Network, file: OnnxFile, request: Request, report: OptimizeReport, scratch: Path
) -> tuple[Network, Original]:
    """`network` itself may be changed too."""
    reference = file.path
    if request.outputs:
        network = cut(network, request.outputs)
        reference = network.write(scratch / "cut.onnx").path  # what was cut off may not even load
        _describe_cut_outputs(network, reference, request)
        report.steps.append(f"cut at {listing(request.outputs)}")
    specs, batch, batch_axes = network.inputs, None, {}
    if request.inputs:
        shapes, batch = planned_shapes(network, request.inputs)
        declared = network.outputs
        if batch:
            free_batch(network, batch)
            batch_axes = _batch_axes_of_outputs(network, batch, shapes, scratch)
        reshape_inputs(network, shapes)
        _describe_outputs(network, specs, declared, batch, batch_axes)
        report.steps += [f"input {spell_input(spec)}" for spec in network.inputs if spec not in specs]
    embedding = _embed(network, request) if request.embed_preprocessing else None
    if embedding:
        report.steps.append("embedded the preprocessing")
    metadata, axes = network.metadata, dynamic_axes(network.inputs)
    renamed = _renamed(specs, network.inputs) if request.inputs and not embedding else {}
    sizes, limits = ({str(renamed.get(k, k)): v for k, v in old.items()} for old in (metadata.sizes, metadata.limits))
    _require_within(limits=metadata.limits, sizes=renamed)
    sizes, limits = ({axis: size for axis, size in found.items() if axis in axes} for found in (sizes, limits))
    network.metadata = replace(metadata, sizes=sizes, limits=limits)
    original = Original(reference, specs, batch, embedding)
    original.batch_axes = batch_axes
    return network, original


def _renamed(before: Sequence[TensorSpec], after: Sequence[TensorSpec]) -> dict[Dim, Dim]:
    """What has become of each dynamic axis."""
    shapes = [(old.shape or (), new.shape or ()) for old, new in zip(before, after, strict=True)]
    return {old: new for pair in shapes for old, new in zip(*pair, strict=False) if isinstance(old, str)}


def _require_within(*, limits: Mapping[str, int], sizes: Mapping[Dim, Dim]) -> None:
    for axis, limit in limits.items():
        if isinstance(size := sizes.get(axis), int) and size >= limit:
            message = f"the model is known to match its source only while {axis} is below {limit:,}."
            raise UsageError("bad_input", message, advice="Choose a smaller size, or export again at this one.")


def _describe_cut_outputs(network: Network, path: Path, request: Request) -> None:
    """An output needs a type and a rank. Where inference gives none, a run does."""
    kinds = {info.name: info.type.WhichOneof("value") for info in network.proto().graph.output}
    tensors = [value for value in network.graph.outputs if kinds[str(value.name)] in (None, "tensor_type")]
    unknown = [value for value in tensors if value.shape is None]
    if unknown:
        try:
            session = Session(path, optimise=False)
            results = session.run(made_up_samples(network.proto(), request.dims, session.run).feeds[0])
        except OrtError as error:
            message = f"the type of {unknown[0].name!r} is unknown, and the model does not run to show it: {error}."
            raise InvalidError("does_not_run", message, advice="Give working sizes with --dim.") from None
        for value in unknown:
            array = np.asarray(results[str(value.name)])
            value.dtype = ir.DataType.from_numpy(array.dtype)
            declare_shape(value, ["?"] * array.ndim)
    _forget_invented_names(network)


def _forget_invented_names(network: Network) -> None:
    """Shape inference gives a name that starts with `unk__` to each size that it does not know."""
    known = dynamic_axes(network.inputs)
    for value, spec in zip(network.graph.outputs, network.outputs, strict=True):
        if invented := {dim for dim in spec.shape or () if str(dim).startswith("unk__") and dim not in known}:
            declare_shape(value, ["?" if dim in invented else dim for dim in spec.shape or ()])


def _batch_axes_of_outputs(
    network: Network, batch: Batch, shapes: Mapping[str, Sequence[Dim]], scratch: Path
) -> dict[str, int]:
    """Run at the old batch and at twice that, and see which axis of each output doubles."""
    trial, free = network.copy(), {name: list(shape) for name, shape in shapes.items()}
    for name, axis in batch.axes.items():
        free[name][axis] = "freed"
    reshape_inputs(trial, free)
    file = trial.write(scratch / "freed.onnx")
    sizes = example_sizes(trial.inputs, trial.metadata.sizes)
    plan = Plan(file.model, Hints(), sizes)
    try:
        session = Session(file.path, optimise=False)
        runs: list[Arrays] = [
            session.run(plan.feed(Trial(sizes | {"freed": size}, ["unit"]), small_integers=True))
            for size in (batch.size, 2 * batch.size)
        ]
    except OrtError as error:
        raise axis_not_free(f"at another size, ONNX Runtime fails ({error})") from None
    grown = {
        name: [axis for axis, size in enumerate(np.shape(array)) if np.shape(runs[1][name])[axis] == 2 * size > 0]
        for name, array in runs[0].items()
        if isinstance(array, np.ndarray) and array.ndim == np.ndim(runs[1][name])
    }
    lists = {name: value for name, value in runs[0].items() if isinstance(value, list)}
    grown |= {name: [0] for name, items in lists.items() if len(runs[1][name]) == 2 * len(items) == 2 * batch.size}
    return {name: axes[0] for name, axes in grown.items() if axes}


def _describe_outputs(
    network: Network,
    old_inputs: Sequence[TensorSpec],
    declared: Sequence[TensorSpec],
    batch: Batch | None,
    batch_axes: Mapping[str, int],
) -> None:
    """Each size is the one that was declared, under the inputs' new names and sizes, unless inference knows better."""
    inputs = {str(spec.name): spec for spec in network.inputs}
    renamed, types = _renamed(old_inputs, list(inputs.values())), network.types()
    new_batch = next((inputs[name].shape or ())[axis] for name, axis in batch.axes.items()) if batch else 0
    for value, spec in zip(network.graph.outputs, declared, strict=True):
        inferred = types[value.name].shape
        if spec.shape is None:
            if inferred is not None:
                declare_shape(value, inferred)
            continue
        shape = [renamed.get(dim, dim) for dim in spec.shape]
        if batch and (axis := batch_axes.get(str(value.name))) is not None:
            shape[axis] = new_batch if spec.shape[axis] == batch.size else "?"
        fixed = {str(axis): size for axis, size in renamed.items() if isinstance(size, int)}
        for axis, dim in enumerate(shape):
            terms = dynamic_axes([TensorSpec(None, (dim,))])
            if terms and fixed.keys() >= set(terms):
                shape[axis] = size_of(dim, fixed)
            elif terms and inferred and len(inferred) == len(shape) and isinstance(inferred[axis], int):
                shape[axis] = inferred[axis]
        declare_shape(value, shape)
    _forget_invented_names(network)


def _embed(network: Network, request: Request) -> Embedding:
    """Afterwards the metadata holds only what the caller still does: resizing and cropping."""
    from onnxport._inputs import photo, presets  # Pillow is slow to import

    specs, metadata, options = network.inputs, network.metadata, request.photo_options
    if len(specs) != 1 or "float" not in str(specs[0].dtype):
        message = f"--embed-preprocessing needs one input of floats, but the model takes {listing(map(str, specs))}."
        raise UsageError("not_an_image_model", message, advice="Leave it out.")
    layout = photo.layout_of(specs[0])
    if specs[0].shape is None:
        raise UsageError("missing_shape", f"the input {specs[0].name!r} declares no shape. Give one with --input.")
    found = preparation_of(specs, metadata, options)
    if found.mean_image is not None:
        message = "a mean image cannot be built into the model."
        raise UsageError("bad_preprocessing", message, advice="Give --mean one number for each channel.")
    if found.assumed_preset or not (steps := found.preprocessing):
        message = "the model does not say how to prepare a photo, and a guess must not be built into it."
        advice = f"Pass --preprocess with one of {', '.join(presets.PRESETS)}, or --scale, --mean and --std."
        raise UsageError("bad_preprocessing", message, advice=advice)
    embedding = Embedding(steps, layout.channel_axis, layout.channels)
    embedding.add_to(network)
    left = Preprocessing(size=steps.size, resize=steps.resize, interpolation=steps.interpolation)
    network.metadata = replace(metadata, preprocessing=left, mean_image=None)
    return embedding
