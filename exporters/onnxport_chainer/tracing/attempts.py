"""Trace a model at several sizes, merge the traces and convert them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace

from onnxport._base.dims import size_of
from onnxport._base.problems import raise_together, unused_option
from onnxport._base.specs import concrete, dynamic_axes, example_sizes
from onnxport._exporting.batch import prefer_dynamic_batch
from onnxport._exporting.questions import about_state, about_weights, note_own_weights
from onnxport._inputs.data import sizes_of_data
from onnxport._process.workers import closing_on_error
from onnxport.graph import BATCH, listing, needed, require_outputs
from onnxport.plugin import Conversion, Inspection, Job, OnnxportError, TensorSpec, UnsupportedError, UsageError
from onnxport_chainer.child.client import Session
from onnxport_chainer.child.replies import Traces
from onnxport_chainer.loading.sources import parse_source
from onnxport_chainer.reference import ChainerReference
from onnxport_chainer.tracing.escapes import find_escapes
from onnxport_chainer.tracing.graph import TracedGraph
from onnxport_chainer.tracing.merging import Graph, merge, probes
from onnxport_chainer.tracing.streaming import carrying, starts_from_zeros, state_specs
from onnxport_chainer.tracing.trace import Trace

_MOST_TRACED_ELEMENTS = 1 << 22


def convert(job: Job) -> Conversion:
    if not job.inputs and (job.data or job.images) and parse_source(job).kind == "code":
        raise UsageError("missing_input", "a Chainer model does not know its inputs.")  # the caller tries the data's
    session = Session(job)
    with closing_on_error(session):
        if job.inputs or session.source.kind == "code":
            return convert_with_inputs(session)
        return prefer_dynamic_batch(lambda dynamic: _Export(session, dynamic).convert())


def convert_with_inputs(session: Session) -> Conversion:
    export = _Export(session, dynamic_batch=False)
    return export.with_state() if export.keeps_state and session.job.state != "reset" else export.convert()


def inspect(job: Job) -> Inspection:
    with closing(Session(job, needs_values=False)) as session:
        return _Export(session, dynamic_batch=True).inspect()


def _sizes_of_data(job: Job) -> dict[str, int]:
    """The sizes of the first sample, at which the model is known to run."""
    specs = [replace(spec, name=spec.name or f"input {index}") for index, spec in enumerate(job.inputs)]
    with suppress(UsageError):  # verification explains data that does not fit
        return sizes_of_data(job, specs)
    return {}


def _is_traceable(specs: Sequence[TensorSpec], sizes: Mapping[str, int]) -> bool:
    return sum(math.prod(concrete(spec, sizes)) for spec in specs) <= _MOST_TRACED_ELEMENTS


def _with_sums(sizes: Mapping[str, int], axes: Iterable[str]) -> dict[str, int]:
    return {BATCH: 1} | {axis: size_of(axis, sizes) for axis in axes}


class _Export:
    """`dynamic_batch` is for a zoo's model, whose input the user has not described."""

    def __init__(self, session: Session, dynamic_batch: bool) -> None:
        self._session, self._job = session, session.job
        given = self._job.inputs
        if any(spec.shape is None for spec in given):
            raise UsageError("missing_input", "every input needs a shape, like --input x=batch,3,224,224.")
        batch = BATCH if dynamic_batch or given else 1
        specs = given or [TensorSpec("x", (batch,))]
        images = {dim: 224 for spec in given for dim in (spec.shape or ())[2:] if isinstance(dim, str)}
        known = ({} if session.source.kind == "code" else images) | _sizes_of_data(self._job)
        usual = example_sizes(specs, {**known, **self._job.dims})
        self._sizes = {axis: usual[axis] for axis in dynamic_axes(specs)}
        self._probes = probes(self._sizes)
        if session.source.kind == "vision" and not given:  # these are known to treat every batch size alike
            del self._probes[2:]
        axes = {dim for spec in specs for dim in spec.shape or () if isinstance(dim, str)}
        self._asked = [_with_sums(sizes, axes) for _, sizes in self._probes]
        self._reply: Traces = session.ask("trace", sizes=self._asked)
        self.keeps_state = self._reply["keeps_state"]
        far = list(self._beyond_thresholds(specs))
        self._branches_together = self._branches_when_all_grow(specs, axes, far)
        if far:
            self._probes += far
            self._asked += [_with_sums(sizes, axes) for _, sizes in far]
            self._reply = session.ask("trace", sizes=self._asked)
        if not self._job.wants_reference and not self.keeps_state:
            session.close()
        self._inputs = [
            TensorSpec(spec["name"], tuple(batch if dim == BATCH else dim for dim in spec["shape"]), spec["dtype"])
            for spec in self._reply["inputs"]
        ]

    def _beyond_thresholds(self, specs: Sequence[TensorSpec]) -> Iterator[tuple[str, dict[str, int]]]:
        """Sizes just past the numbers that the code compares with, where the usual ones have not reached those."""
        first, counts = self._probes[0][1], [len(t["nodes"]) for t in self._reply["traces"] if "failure" not in t]
        if not counts or min(counts) != max(counts):  # it may loop over an axis, which a far larger size would unroll
            return
        for axis in first:
            reached = max(sizes[axis] for _, sizes in self._probes)
            for sizes in (first | {axis: number + 1} for number in self._reply["thresholds"] if number >= reached):
                if _is_traceable(specs, sizes):
                    yield axis, sizes

    def _branches_when_all_grow(
        self, specs: Sequence[TensorSpec], axes: Iterable[str], far: Sequence[tuple[str, Mapping[str, int]]]
    ) -> list[str]:
        """The axes that change the model's course only together, as in `min(height, width) > 512`."""
        first = self._probes[0][1]
        growing = [axis for axis in first if axis != BATCH]
        every = [first | dict.fromkeys(growing, size) for size in sorted({sizes[axis] for axis, sizes in far})]
        every = [sizes for sizes in every if _is_traceable(specs, sizes)]
        if len(growing) < 2 or not every:
            return []
        asked = [_with_sums(sizes, axes) for sizes in (first, *every)]
        traces = self._session.ask("trace", sizes=asked, skip_state=True)["traces"]
        return growing if len({len(trace["nodes"]) for trace in traces if "failure" not in trace}) > 1 else []

    def with_state(self) -> Conversion:
        """Export again with the state as inputs and outputs."""
        job, reply, plain = self._job, self._reply, self._session
        runs = [(sizes, t) for (_, sizes), t in zip(self._probes, reply["traces"], strict=True) if "failure" not in t]
        if not (states := state_specs(reply["states"], runs)):
            self.convert()  # noise and escapes also make a second call differ, and have better explanations
            raise about_state(job, list(reply["states"]), can_carry=False)
        session = plain.for_job(carrying(job, self._inputs, job.outputs or reply["traces"][0]["results"], states))
        with closing_on_error(session), closing(plain):
            export = _Export(session, dynamic_batch=False)
            if export.keeps_state:
                raise about_state(job, list(reply["states"]), can_carry=False)
            is_zero = starts_from_zeros(plain, session, len(states), self._probes[0][1])
            if not is_zero and job.state != "carry":
                raise about_state(job, list(reply["states"]), can_carry=True)
            conversion = export.convert()
            conversion.states = {str(spec.name): f"{spec.name}_out" for spec in states if is_zero}
            return conversion

    def convert(self) -> Conversion:
        if not self._inputs:
            raise UsageError("missing_input", self._input_advice(), file=self._job.source)
        graph = self._read()
        errors = list(self._questions(graph.graph))
        try:
            conversion = graph.convert()
        except OnnxportError as error:
            if self._follow_sizes(graph):
                return self.convert()
            errors.append(error)
        raise_together(errors)
        self._warn(graph.graph)
        if not conversion.model.graph.input:
            raise UsageError("constant_model", "no output depends on the inputs. Check --input and --output.")
        image = [size for size in (self._inputs[0].shape or ())[2:] if isinstance(size, int)]
        conversion.preprocessing = self._session.source.preprocessing(image, self._reply["classes"])
        conversion.sizes = self._sizes
        if conversion.reference and self._sizes != self._probes[0][1]:  # inner tensors hold only at the traced sizes
            conversion.reference = ChainerReference(self._session, self._inputs, {})
        return conversion

    def inspect(self) -> Inspection:
        if not self._inputs:
            self._job.warn("not_traced", f"its links are listed, not its functions: {self._input_advice()}")
            return Inspection(
                format="Chainer model",
                inputs=[TensorSpec(name, None) for name in self._reply["arguments"]],
                parameters=self._reply["parameters"],
                operators=self._reply["links"],
            )
        found = (graph := self._read()).inspect()
        if self._follow_sizes(graph):
            return self.inspect()
        found.inputs, found.parameters = self._inputs, self._reply["parameters"]
        if any(problem.code == "array_escape" for problem in found.unsupported):
            found.outputs = []
        return found

    def _follow_sizes(self, graph: TracedGraph) -> bool:
        """Trace again, with the work that gave a constant which differs between sizes. False if that is no use."""
        session = self._session
        if not graph.has_unexplained_constant or session.followed is not None:
            return False
        again: Traces | None = None
        with suppress(OnnxportError):  # the code may not put up with traced values there
            session.followed = []
            session.followed = session.ask("trace", sizes=self._asked, skip_state=True)["varying"]
            again = session.ask("trace", sizes=self._asked, skip_state=True) if session.followed else None
        if not self._job.wants_reference:
            session.close()
        if again is None or any(trace.get("escapes") for trace in again["traces"]):
            return False
        self._reply.update({"traces": again["traces"], "constants": again["constants"]})
        return True

    def _input_advice(self) -> str:
        name = next(iter(self._reply["arguments"]), "x")
        return (
            "a Chainer model does not know its inputs. Describe each,"
            + f" like --input {name}=batch,C,H,W with numbers for the capitals, or pass --data FILE."
        )

    def _read(self) -> TracedGraph:
        job, constants, first = self._job, self._reply["constants"], self._reply["traces"][0]
        recorded = [trace for trace in self._reply["traces"] if "failure" not in trace]
        if escapes := find_escapes(recorded, job.outputs, job.source):
            # What follows an escape means little, but its unsupported functions are worth listing.
            wanted = [*(job.outputs or first["results"]), *first["links"]]
            graph = merge([Trace.read(first, constants, wanted)], (None,), job.source)
            sizes = self._probes[0][1]
            inputs = [TensorSpec(spec.name, concrete(spec, sizes), spec.dtype) for spec in self._inputs]
        else:
            graph, inputs = self._merge(), self._inputs
        self._require_labels(graph)
        return TracedGraph(self._session, graph, inputs, constants, first, escapes)

    def _merge(self) -> Graph:
        job, first = self._job, self._reply["traces"][0]
        require_outputs(job.outputs, first["names"], job.source)
        if not job.outputs and not first["results"]:
            advice = f"Name a link's result with --output: {listing(list(first['names'])[::-1])}."
            raise UsageError("no_outputs", f"the model returns no Variable. {advice}", file=job.source)
        runs = [(axis, trace) for (axis, _), trace in zip(self._probes, self._reply["traces"], strict=True)]
        usable = [(axis, trace) for axis, trace in runs if "failure" not in trace]
        for axis, trace in runs:
            if axis not in dict(usable):
                cause = trace["failure"].get("cause", trace["failure"]["message"]).rstrip(".")
                message = f"the axis {axis!r} needs a fixed size in --input: at other sizes, {cause}."
                raise UsageError("axis_is_fixed", message, file=job.source, where=trace["failure"].get("where"))
        traces = [Trace.read(trace, self._reply["constants"], job.outputs or trace["results"]) for _, trace in usable]
        return merge(traces, tuple(axis for axis, _ in usable), job.source)

    def _questions(self, graph: Graph) -> Iterator[OnnxportError]:
        job, reply = self._job, self._reply
        sources = (name for source in graph.constants.values() for name in getattr(source, "values", [source]))
        used = {reply["constants"][name]["name"] for name in sources}
        # An array that is no parameter has no name in the graph, so it may be used.
        untrained = [name for name in reply["untrained"] if name in used or None in used]
        if untrained:
            yield about_weights(job, untrained, was_training_skipped=reply["was_training_skipped"])
        first = reply["traces"][0]
        is_number = not any(first["shapes"].get(first["names"][name], [1]) for name in first["results"])
        if reply["methods"] and first["results"] and is_number and not job.outputs:
            message = f"the model returns a single number.{self._session.other_methods(reply['methods'])}"
            advice = f"To export that number, add --output {first['results'][0]}."
            yield UsageError("output_is_loss", message, advice=advice, file=job.source)
        if axes := self._branches_together:
            message = f"the model applies other functions when the axes {listing(axes)} are all large."
            advice = "Give them fixed sizes in --input."
            yield UnsupportedError("size_dependent_structure", message, advice=advice, file=job.source)
        if job.batch_statistics and not reply["normalises"]:
            yield unused_option("--batch-statistics", "the model has no batch normalisation link")
        if said := self._overrides("statistics"):
            message = f"the code does not say which statistics batch normalisation used: {said}."
            readings = {
                "For the stored averages, as in classifiers and detectors": ["--call", "test=True"],
                "For each batch's own, as in style transfer and many generators": ["--batch-statistics"],
            }
            yield job.ask("mode_unknown", message, readings)
        elif said := self._overrides("dropout"):
            message = f"the code drops values at random even outside training, which a file cannot do: {said}."
            yield job.ask("mode_unknown", message, {"To export it without dropout": ["--call", "test=True"]})

    def _overrides(self, question: str | None) -> str:
        places: dict[str, list[str]] = {}
        for item in (item for item in self._reply["overridden"] if item["is_about"] == question):
            places.setdefault(item["what"], []).extend(filter(None, [item["where"]]))
        return "; ".join(what + (f" at {listing(lines, 3)}" if lines else "") for what, lines in places.items())

    def _require_labels(self, graph: Graph) -> None:
        """The worker makes up labels that were not described, in the hope that only a loss reads them."""
        read = needed(graph.nodes, graph.outputs.values())[1]
        for name in list(graph.inputs)[len(self._inputs) :]:
            if graph.inputs[name] in read:
                message = f"the result depends on {name!r}. Add --input {name}=DIMS, or stop earlier with --output."
                message += self._session.other_methods(self._reply["methods"])
                raise UsageError("missing_input", message, file=self._job.source)

    def _warn(self, graph: Graph) -> None:
        job, reply = self._job, self._reply
        if (reply["was_classifier"] or reply["traces"][0]["scored"]) and not job.outputs:
            job.warn("heads_dropped", "the loss, metrics and labels were dropped, so the output is the prediction.")
        if any(node.type == "ROIPooling2D" for node in graph.nodes):
            message = (
                "the bins are those of Chainer on a GPU. On a CPU it rounds a few, such as 29 cells in 7, otherwise."
            )
            job.warn("rounding_differs", message, op="ROIPooling2D")
        if said := self._overrides(None):
            where = next((item["where"] for item in reply["overridden"] if item["where"]), None)
            job.warn("test_mode", f"the model runs in test mode, which overrides its code: {said}.", where=where)
        if reply["skipped"]:
            job.warn("code_skipped", reply["skipped"])
        if reply["translated"]:
            message = f"{listing(reply['translated'])} ran as Python 2, where `/` between whole numbers rounds down."
            job.warn("python2", f"{message} If that is not meant, add `from __future__ import division`.")
        if job.weights is None and reply["parameters"] and not reply["loads_weights"]:
            note_own_weights(job)
