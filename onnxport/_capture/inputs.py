"""The shapes of a captured model's inputs: those that its calls show, and those that `--input` asks for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from onnxport._base.dims import Dim, allows, solve, with_names, with_sizes
from onnxport._base.job import Job, Sample
from onnxport._base.problems import UsageError, counted
from onnxport._base.specs import BATCH, Array, Arrays, TensorSpec, dynamic_axes, example_sizes, match_inputs, show_shape
from onnxport._capture.calls import Calls
from onnxport._inputs.axes import shapes_of
from onnxport._inputs.sizes import resized, shapes_at, sizes_in


def job_for(calls: Calls, job: Job) -> tuple[Job, bool]:
    """The job with its inputs and samples, and whether its batch is dynamic only by our choice."""
    first = calls.samples[0].arrays
    if not first:
        raise UsageError("bad_call", "--call leaves the model no input. Leave it out.")
    asked = match_inputs(job.inputs, first)
    for name, spec in asked.items():
        if len(spec.shape or ()) != first[name].ndim:
            message = f"--input gives {spec}, but the script passes {show_shape(first[name].shape)}."
            raise UsageError("bad_input", message, advice="Give as many axes.")
    fitting = [sample for sample in calls.samples if _fits(sample.arrays, asked)]
    if spare := len(calls.samples) - len(fitting):
        outcome = "were left out" if fitting else "were cut or repeated to fit"
        job.warn("calls_left_out", f"the arrays of {counted(spare, 'call')} do not fit --input, and {outcome}.")

    def probe(feed: Arrays) -> list[Array] | None:
        return None if (results := calls.run(feed)) is None else list(results.values())

    samples = fitting or calls.samples[-1:]
    is_open = asked.keys() != first.keys()
    shapes = shapes_of([sample.arrays for sample in samples], dynamic_batch=True, probe=probe if is_open else None)
    specs = _with_asked(shapes, asked, first)
    if not fitting:
        own = {axis: size for axis, size in sizes_in(samples[0].arrays, specs).items() if size > 0}
        samples = [replace(samples[0], arrays=resized(samples[0].arrays, shapes_at(specs, example_sizes(specs, own))))]
    sizes = [sizes_in(sample.arrays, specs) for sample in samples]
    is_choice = BATCH not in dynamic_axes(job.inputs) and len({found.get(BATCH) for found in sizes}) == 1
    samples = sorted(samples, key=lambda sample: _flaws(sample, specs))
    return replace(job, inputs=specs, data=samples), is_choice and BATCH in dynamic_axes(specs)


def _fits(arrays: Arrays, asked: Mapping[str, TensorSpec]) -> bool:
    pairs = (pair for name, spec in asked.items() for pair in zip(spec.shape or (), arrays[name].shape, strict=True))
    return all(allows(dim, size) for dim, size in pairs)


def _with_asked(
    shapes: Mapping[str, tuple[Dim, ...]], asked: Mapping[str, TensorSpec], arrays: Arrays
) -> list[TensorSpec]:
    """The inputs that `--input` leaves out follow the axes that it has fixed or renamed."""
    fixed, renamed = dict[str, int](), dict[str, str]()
    for name, spec in asked.items():
        for old, new in zip(shapes[name], spec.shape or (), strict=True):
            fixed |= solve(old, new) if isinstance(new, int) else {}
            if str(old).isidentifier() and str(new).isidentifier():
                renamed[str(old)] = str(new)

    def followed(dim: Dim) -> Dim:
        return with_names(with_sizes(dim, fixed), renamed)

    specs = []
    for name, shape in shapes.items():
        spec = asked.get(name, TensorSpec(name, tuple(map(followed, shape))))
        specs.append(replace(spec, dtype=spec.dtype or arrays[name].dtype.name))
    return specs


def _flaws(sample: Sample, specs: Sequence[TensorSpec]) -> tuple[bool, bool]:
    """The first sample is traced. An exporter fixes an axis of size 0 or 1, and code may treat a square specially."""
    pairs = (pair for spec in specs for pair in zip(spec.shape or (), sample.arrays[str(spec.name)].shape, strict=True))
    sizes = list({dim: size for dim, size in pairs if isinstance(dim, str) and dim != BATCH}.values())
    return min(sizes, default=2) < 2, len(set(sizes)) < len(sizes)
