"""Converting a list of source nodes, collecting every problem on the way."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import onnx

from onnxport._base.limits import require_nodes
from onnxport._base.problems import InvalidError, Problem, StrPath, UsageError, did_you_mean, listing
from onnxport._base.specs import Arrays
from onnxport.graph._builder import Builder
from onnxport.graph._finish import finish
from onnxport.graph._ops import Op, Registry, SourceNode, Warn
from onnxport.graph._rehearsal import unread_attributes
from onnxport.graph._values import InvalidNode, UnknownShape, Unsupported, Value

_MOST_FAULTS = 100


def needed(nodes: Sequence[SourceNode], outputs: Iterable[str]) -> tuple[list[int], list[str]]:
    """The positions of the nodes that `outputs` depend on, and the names that those read from outside."""
    wanted, kept = dict.fromkeys(reversed(list(outputs))), []
    for position in reversed(range(len(nodes))):
        node = nodes[position]
        if any(name in wanted for name in node.outputs):
            kept.append(position)
            for name in node.outputs:
                wanted.pop(name, None)
            wanted |= dict.fromkeys(reversed(node.inputs))
    return kept[::-1], list(wanted)[::-1]


def require_outputs(names: Iterable[str], known: Collection[str], file: StrPath | None = None) -> None:
    for name in names:
        if name not in known:
            advice = did_you_mean(name, known) or f" Its last tensors are {listing(list(known)[-6:])}."
            raise UsageError("unknown_output", f"--output {name}: the model has no such tensor.{advice}", file=file)


@dataclass(frozen=True)
class Origin:
    """Which source node made an ONNX tensor: its position in the walked list, and which of its outputs."""

    position: int
    index: int
    node: SourceNode

    def __str__(self) -> str:
        return f"{self.node.outputs[self.index]!r}, made by {self.node.type} {self.node.where or repr(self.node.name)}"


class Walker:
    """Runs converters in order, and collects every problem.

    After a failure it goes on with unknown values. A later node that fails only because a shape is unknown is not
    reported.
    """

    def __init__(
        self,
        b: Builder,
        registry: Registry,
        values: Mapping[str, Value],
        file: StrPath | None,
        warn: Warn | None = None,
    ) -> None:
        self.b = b
        self.registry = registry
        self.values = dict(values)
        """The latest value of each source name. It starts with the inputs and weights."""
        self.origins: dict[str, Origin] = {}
        """Filled by `finish`, by ONNX name."""
        self.file = None if file is None else str(file)
        """The file that problems name."""
        self._warn = warn
        self._made: dict[Value, Origin] = {}
        self._absent: dict[Value, Origin] = {}
        self._faults: dict[Problem, None] = {}
        self._refusals: dict[Problem, tuple[SourceNode, int]] = {}
        """For each operator type and reason, the first node and the number of nodes."""
        self._rehearsed: dict[tuple[str, ...], list[str]] = {}
        self._results: set[Value] = set()
        """Values made from the model's inputs, or from their shapes: where the model could be cut."""
        self._frontier: dict[str, Value] = {}

    def walk(self, nodes: Sequence[SourceNode], outputs: Sequence[str], context: object = None) -> None:
        """Convert the nodes that `outputs` need. Converters get `context` from `Op.context`."""
        require_nodes(len(nodes), self.file)
        for position in needed(nodes, outputs)[0]:
            self.convert(nodes[position], position, context)
        for name in outputs:
            self._read(name, None)

    def convert(self, node: SourceNode, position: int = -1, context: object = None) -> None:
        """Convert one node. One with no position, such as a node in a loop, gets no origin."""
        inputs = [self._read(name, node) for name in node.inputs]
        outer, self.b.layer = self.b.layer, node.name
        try:
            results = self._apply(Op(node, inputs, context, self._warn))
        finally:
            self.b.layer = outer
        if results is None:
            self._frontier |= {name: v for name, v in zip(node.inputs, inputs, strict=True) if v in self._results}
        on_weights_alone = all(value.is_constant and value not in self._results for value in inputs)
        for index, name in enumerate(node.outputs):
            value = results[index] if results is not None and index < len(results) else None
            if value is None:
                value = self.b.unknown()
                if results is not None:
                    self._absent[value] = Origin(position, index, node)
            elif value.name is None and (value.is_computed or value.is_constant):
                value.name = name
            if value.is_computed and position >= 0:
                self._made.setdefault(value, Origin(position, index, node))
            if position >= 0 and value.known and value not in self.b.inputs and not on_weights_alone:
                self._results.add(value)
            self.values[name] = value

    def _read(self, name: str, reader: SourceNode | None) -> Value:
        if name not in self.values:
            who = f"{reader.type} {reader.name!r} reads" if reader else "the model's outputs include"
            cause = f"{who} {name!r}, which is no input, weight or earlier result."
            self._fault(
                "undefined_tensor", cause, "Check that the files belong together.", reader.name if reader else None
            )
            self.values[name] = self.b.unknown()
        value = self.values[name]
        if origin := self._absent.pop(value, None):
            self.refuse(origin.node, f"its output {origin.index + 1} is used, and has no conversion")
        return value

    def _apply(self, op: Op) -> Sequence[Value | None] | None:
        node, key = op.node, self.registry.key_of(op.node)
        if key is None:
            reasons = (self.registry.refusals.get(name) for name in (*node.aliases, node.type))
            self.refuse(node, next(filter(None, reasons), "no converter"), "unsupported_operator")
            return None
        blind = not all(value.known for value in op.inputs)
        try:
            result = self.registry.converters[key](self.b, op)
        except (Unsupported, InvalidNode) as error:
            if blind and isinstance(error, UnknownShape | InvalidNode):
                self._refuse_attributes(node, self._unread_when_blind(key, op))
            elif isinstance(error, Unsupported):
                self.refuse(node, str(error), error.code)
            else:
                self._does_not_fit(node, error)
            return None
        except InvalidError as error:
            if error.problems[0].code == "limit_exceeded":
                raise
            self._faults |= dict.fromkeys(error.problems)
            return None
        if self._refuse_attributes(node, op.unread()):
            return None
        results = [result] if isinstance(result, Value) else result
        if all(value is None or value.known for value in results):
            return results
        if not blind:
            self.refuse(node, "the shape of its result cannot be worked out")
        return None

    def _does_not_fit(self, node: SourceNode, error: InvalidNode) -> None:
        code = "converter_failed" if error.converter else "does_not_fit"
        cause, where = f"{node.type} {node.name!r}: {error}.", node.where or node.name
        self._fault(code, cause, error.advice, where, error.converter)

    def _unread_when_blind(self, key: str, op: Op) -> list[str]:
        """A converter stops at the first unknown shape, so it is run again on guessed ones to see what it reads."""
        doubtful = [name for name in op.unread() if name not in self.registry.harmless]
        kind = (key, *doubtful)
        if doubtful and kind not in self._rehearsed:
            self._rehearsed[kind] = unread_attributes(self.registry.converters[key], op, self.b.opset)
        return self._rehearsed.get(kind, [])

    def _refuse_attributes(self, node: SourceNode, unread: Sequence[str]) -> bool:
        if unread := [name for name in unread if name not in self.registry.harmless]:
            self.refuse(node, f"no conversion for the attribute {listing(unread)}")
        return bool(unread)

    def _fault(self, code: str, cause: str, advice: str, where: str | None, file: str | None = None) -> None:
        self._faults[InvalidError(code, cause, advice=advice, file=file or self.file, where=where).problems[0]] = None

    def refuse(self, node: SourceNode, reason: str, code: str = Unsupported.code, *, apart: bool = False) -> None:
        """Report that a node has no conversion. Nodes of one type and reason are counted together, unless `apart`."""
        if node.aliases and code == "unsupported_operator" and node.aliases[0] not in node.type:
            reason = f"{node.aliases[0]}: {reason}"
        kind = Problem(code, reason, self.file, node.type, where=node.name if apart else None)
        first, count = self._refusals.get(kind, (node, 0))
        self._refusals[kind] = (first, count + 1)

    def unsupported(self) -> list[Problem]:
        """What has no conversion: one entry for each operator type and reason."""
        return [replace(kind, count=n, where=node.where or node.name) for kind, (node, n) in self._refusals.items()]

    def faults(self) -> list[Problem]:
        """The nodes that are wrong in themselves, and the names that nothing defines."""
        faults = list(self._faults)
        if (more := len(faults) - _MOST_FAULTS) > 0:
            faults[_MOST_FAULTS:] = [Problem("more_faults", f"{more:,} more faults are not listed.", self.file)]
        return faults

    def cut(self, outputs: Iterable[str]) -> list[str]:
        """The last tensors that converted before each failure, and those of `outputs` that converted."""
        cut = [name for name, value in self._frontier.items() if self.values[name] is value]
        return cut + [name for name in outputs if self.values[name].known and name not in cut]

    def finish(self, outputs: Mapping[str, Value], name: str) -> tuple[onnx.ModelProto, Arrays]:
        """The model and its weights. There must be no faults, and nothing unsupported."""
        model, weights = finish(self.b, outputs, name)
        self.origins = {value.name: origin for value, origin in self._made.items() if value.name}
        return model, weights
