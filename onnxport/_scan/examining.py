"""Converting a graph in memory, to learn whether it fits some weights and what it still needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from onnxport._base.job import Job
from onnxport._base.problems import Problem, Report, listing, reporting
from onnxport._base.shell import shell_words
from onnxport._base.specs import TensorSpec
from onnxport._exporting.driver import GraphExporter
from onnxport._exporting.fitting import FittingInputs, fit_inputs
from onnxport._formats.onnx_file import input_specs

_NEEDS = {
    "missing_input": "shape",
    **dict.fromkeys(("no_weights", "missing_weights", "ambiguous_weights"), "weights"),
    **dict.fromkeys(("no_graph", "not_a_prototxt", "not_a_predict_net"), "graph"),
}
_NEEDS_BY_STATUS = {"usage": "choice", "invalid": "repair"}


@dataclass(kw_only=True)
class Examination(Report):
    fitting: FittingInputs | None = None
    """The shapes that the source does not store, if some were found."""
    inputs: Sequence[TensorSpec] = ()
    outputs: Sequence[str] = ()
    _codes: set[str] = field(default_factory=set)

    @property
    def fits(self) -> bool:
        """Whether the weights can be this graph's."""
        return self.status != "invalid" and not self._codes & {"unused_option", "no_weights", "not_an_init_net"}

    @property
    def is_doubtful(self) -> bool:
        """Whether the graph was made for training, or takes no shape with these weights."""
        return bool(self._codes & {"data_layer", "heads_dropped", "missing_input"})

    @property
    def is_partial(self) -> bool:
        return "unused_weights" in self._codes

    @property
    def is_shape_open(self) -> bool:
        return self.fitting is not None and (self.fitting.is_image or not self.fitting.is_only)

    def needs(self) -> Iterator[Problem]:
        """One for each kind."""
        kinds: dict[str, list[Problem]] = {}
        for problem in (problem for problem in self.problems if problem.code != "cut_available"):
            is_operator = problem.code.startswith(("unsupported", "needs_opset"))
            kind = "converter" if is_operator else _NEEDS.get(problem.code, _NEEDS_BY_STATUS.get(self.status, "repair"))
            kinds.setdefault(kind, []).append(problem)
        for kind, (first, *others) in kinds.items():
            operators = dict.fromkeys(problem.op for problem in (first, *others) if problem.op)
            if kind == "converter" and operators:
                yield Problem(kind, f"nothing converts its {listing(operators)}. `onnxport inspect` says why.")
            else:
                yield replace(first, code=kind)
        if self.is_shape_open and self.fitting:
            shapes = listing(map(str, self.fitting.specs))
            yield Problem(
                "shape", f"{self.fitting.choice}, and {shapes} is filled in. Correct it if it is not the model's."
            )


def examine(exporter: GraphExporter, source: str, weights: str | None) -> Examination:
    """Whatever goes wrong is a result. Nothing is written, and no framework runs."""
    found = Examination()
    command = shell_words(["onnxport", "export", source])
    job = Job(source=source, weights=weights, wants_reference=False, command=command, warnings=found.warnings)
    with reporting(found):
        found.fitting = fit_inputs(exporter.read, job)
        model = exporter.read(replace(job, inputs=found.fitting.specs if found.fitting else ())).convert().model
        found.inputs, found.outputs = input_specs(model), [info.name for info in model.graph.output]
    found._codes = {problem.code for problem in (*found.problems, *found.warnings)}
    return found
