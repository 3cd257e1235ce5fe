"""From a prototxt and its weights to an ONNX model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from onnxport.graph import Array, Builder, Value, Walker, counted, listing, needed, require_outputs, shell_words
from onnxport.plugin import (
    Conversion,
    Inspection,
    InvalidError,
    Job,
    OnnxportError,
    Problem,
    Reference,
    Role,
    SourceGraph,
    TensorSpec,
    UnsupportedError,
    UsageError,
    unused_option,
)
from onnxport_caffe import forks, inputs, sources
from onnxport_caffe.alignment import align_crops
from onnxport_caffe.in_place import hazards
from onnxport_caffe.ops import ops
from onnxport_caffe.ops.table import Context
from onnxport_caffe.outputs import drop_heads
from onnxport_caffe.preprocessing import preprocessing_of
from onnxport_caffe.reader import QUANTIZE, Layer, read_net
from onnxport_caffe.reference import Model, caffe_reference
from onnxport_caffe.saved_net import OWN_TYPES, UNKNOWN_FIELD
from onnxport_caffe.stages import choose_stages
from onnxport_caffe.states import States
from onnxport_caffe.weights import Weights

_TRIAL_OPSET = 18


def _has_numbered_settings(layer: Layer) -> bool:
    """Whether the layer comes from a .caffemodel, with a field that Caffe 1.0 does not have."""
    return not layer.block.line and any(name.startswith(UNKNOWN_FIELD) for name in layer.attributes)


class CaffeGraph(SourceGraph):
    """The part of a network that the outputs need."""

    def __init__(self, job: Job, *, fits_weights: bool = True) -> None:
        source = sources.find_source(job)
        is_binary = sources.kind_of(source) == "caffemodel"
        self.net, self._open_stages = choose_stages(read_net(source, job, is_binary=is_binary), job)
        self.caffemodel = sources.find_caffemodel(job, self.net.path)
        self.saved: dict[str, list[Array]] = sources.read_weights(self.caffemodel) if self.caffemodel else {}
        self._fits_weights, self._seeded = fits_weights, False
        if self.net.message.boolean(QUANTIZE):
            message = "the model is the float network. TI's Caffe would also simulate 8-bit rounding, for `quantize`."
            job.warn("float_network", f"{message} `onnxport optimize --precision int8` quantises the ONNX model.")

        self._inputs, layers = inputs.split_inputs(self.net, job)
        layers, unread = drop_heads(layers, job)
        tops = dict.fromkeys([item.name for item in self._inputs] + [name for x in layers for name in x.outputs])
        require_outputs(job.outputs, tops, self.net.path)
        outputs = list(job.outputs) or unread
        if not outputs:
            message = "no layer computes anything in the test phase. Pass the deploy prototxt."
            raise InvalidError("no_outputs", message, file=self.net.path)
        self.layers = [layers[position] for position in needed(layers, outputs)[0]]
        inputs.infer_channels(self._inputs, self.layers, self.saved)
        super().__init__(
            job=job,
            format=f"Caffe {'model' if is_binary else 'prototxt'}"
            + ("" if self.net.version == "current" else f", {self.net.version} layers"),
            files=list(dict.fromkeys([source, self.caffemodel or source])),
            registry=ops,
            nodes=self.layers,
            inputs=inputs.source_inputs(self._inputs, self.layers, job),
            outputs=outputs,
            name=self.net.name,
            trained="untrained" if job.weights == sources.UNTRAINED else "trained",
        )
        align_crops(layers, self.net.version == "V1", job)
        forks.choose_by_company(self.net.layers, job)
        self._open_forks = forks.choose_by_shapes(layers, job, lambda: self._count_misfits(layers))

    def _count_misfits(self, layers: list[Layer]) -> int:
        """In the whole network, at the prototxt's own sizes, so that no option changes which fork it seems to be."""
        b = Builder(_TRIAL_OPSET)
        shapes = {spec.name: spec.shape for spec in self.input_specs(False)}
        values = {x.name: b.input(x.name, x.shape or shapes.get(x.name)) for x in self._inputs}
        walker = Walker(b, ops, values, self.net.path)
        context = Context(self.job, Weights({}, layers), False)
        walker.walk(
            [replace(x, reading=dict(x.reading)) for x in layers], [n for x in layers for n in x.outputs], context
        )
        return sum(forks.MISFIT in fault.message for fault in walker.faults())

    def convert(self) -> Conversion:
        self._seeded = self.trained == "untrained"
        used = {spec.name for spec in self.input_specs(False) if spec.shape is not None}
        for item in self._inputs:
            if item.name in used:
                inputs.note_input(item, self.job)
        if fed := [item.layer for item in self._inputs if item.name in used and item.layer and item.sizes]:
            self.preprocessing = preprocessing_of(fed[0])
        names = {layer.name for layer in self.net.layers}
        if (unused := [name for name in self.saved if name not in names]) and len(unused) < len(self.saved):
            message = f"the weights of {counted(len(unused), 'layer')} are saved, but not used: {listing(unused)}."
            self.job.warn("unused_weights", f"{message} Unless they served only in training, check the prototxt.")
        return super().convert()

    def inspect(self) -> Inspection:
        inspection = super().inspect()
        if self.job.weights and self.caffemodel and self._weights.missing:
            self.job.warnings.extend(self.missing_weights(self._weights).problems)
        states = [TensorSpec(state.name, state.shape, "float32") for state in self._context.states.inputs]
        inspection.inputs = [*inspection.inputs, *states]
        inspection.unsupported = [*inspection.unsupported, *self._unknown_settings()]
        return inspection

    def walk(self, walker: Walker, outputs: Mapping[str, str]) -> dict[str, Value]:
        self._weights = Weights(self.saved if self._fits_weights else {}, self.net.layers, seeded=self._seeded)
        stored = {spec.name: spec.shape for spec in self.input_specs(False)}
        on_trial = any(value.known and value.shape != stored[value.name] for value in walker.b.inputs)
        nodes = [self._for_users_converter(layer, walker) for layer in self.layers]
        states = States([*walker.values, *(name for layer in nodes for name in layer.outputs)])
        self._context = Context(self.job, self._weights, on_trial, states)
        walker.walk(nodes, list(outputs), self._context)
        self.states = states.pairs
        for layer, reason in hazards(self.layers):
            walker.refuse(layer, reason)
        for fault in walker.faults()[:1]:
            self._suspect_forks(fault, walker)
        return {name: walker.values[name] for name in outputs} | states.outputs

    def _suspect_forks(self, fault: Problem, walker: Walker) -> None:
        """At the prototxt's own sizes the network ran in its fork, so a misfit comes from our reading of that fork."""
        if not (suspects := forks.suspects(fault, self.layers)):
            return
        reason = forks.suspicion(fault, suspects)
        if self.job.inputs:
            self.job.warn("fork_suspected", f"if the sizes in --input are right, {reason}.")
            return
        advice = "Describe that layer in --converters, or end the model before it with --output."
        problem = Problem("unsupported_attribute", f"{reason}. {advice}", walker.file, suspects[0].type)
        raise UnsupportedError.of([replace(problem, where=suspects[0].where), *walker.unsupported()])

    def _for_users_converter(self, layer: Layer, walker: Walker) -> Layer:
        """A user's converter gets the layer's saved blobs after its bottoms, as the other formats pass weights."""
        if walker.registry.key_of(layer) not in self.users_converters.converters:
            is_unreadable = layer.type not in OWN_TYPES and _has_numbered_settings(layer)
            return replace(layer, type=f"a fork's {layer.type}") if is_unreadable else layer
        blobs = {f"{layer.name}_blob{index}": blob for index, blob in enumerate(self.saved.get(layer.name, ()))}
        walker.values |= {name: walker.b.const(blob, name=name) for name, blob in blobs.items()}
        return replace(layer, inputs=[*layer.inputs, *blobs])

    def obstacles(self, walker: Walker) -> list[OnnxportError]:
        if any(map(_has_numbered_settings, self.layers)) or (self.net.unknown_fields and not self.net.message.line):
            self.job.warn("needs_prototxt", "a .caffemodel only numbers a fork's settings. Pass the prototxt instead.")
        errors: list[OnnxportError] = [UnsupportedError.of(unknown)] if (unknown := self._unknown_settings()) else []
        if self._weights.missing and self.caffemodel:
            errors.append(self.missing_weights(self._weights))
        elif self._weights.missing:
            errors.append(sources.weights_not_named(self.net.path))
        elif self.job.weights and self.saved and self.saved.keys().isdisjoint(x.name for x in self.net.layers):
            errors.append(unused_option("--weights", f"the network has none of the layers in {self.caffemodel}"))
        return errors

    def _unknown_settings(self) -> list[Problem]:
        """Such a setting is a fork's, which may change the result, or a misspelling, which may hide a layer."""
        advice = "Correct its spelling, or remove it from the prototxt if it does not change the result."
        return [
            Problem("unsupported_attribute", f"Caffe has no network setting {name}. {advice}", str(self.net.path))
            for name in self.net.unknown_fields
        ]

    def questions(self, walker: Walker) -> list[UsageError]:
        return [*self._open_stages, *self._open_forks, *self._context.questions[:1]]

    def count_parameters(self, walker: Walker) -> int | None:
        if all(walker.values[name].known for layer in self.layers for name in layer.outputs):
            return self._weights.count
        return sum(blob.size for layer in self.layers for blob in self.saved.get(layer.name, ())) or None

    def roles(self, walker: Walker) -> dict[str, Role]:
        return super().roles(walker) | self._context.states.roles()

    def reference(self, walker: Walker, inputs: Mapping[str, Value]) -> Reference:
        # Blobs that are no views of the file were converted, perhaps from half precision, which Caffe cannot read.
        converted = any(blob.flags.writeable and blob.size for blobs in self.saved.values() for blob in blobs)
        file = None if self._seeded or converted else self.caffemodel
        own = [x for x in self.layers if walker.registry.key_of(x) in self.users_converters.converters]
        states, arrays = self._context.states, self._weights.arrays
        layers = [states.exposed(layer) for layer in self.layers]
        arrays = arrays | {new.block: arrays.get(old.block, []) for old, new in zip(self.layers, layers, strict=True)}
        arrays |= {layer.block: self.saved[layer.name] for layer in own if layer.name in self.saved}
        model = Model(self.net, layers, arrays, file, own)
        return caffe_reference(self.job, model, inputs, [*self.outputs, *states.outputs], walker.origins)

    def missing_weights(self, weights: Weights) -> OnnxportError:
        names = [layer.name for layer in weights.missing]
        if not self.saved:
            message = "the file holds no layer's weights. Pass the .caffemodel, not a .solverstate or a mean file."
        elif len(names) == len(weights.arrays):
            message = (
                f"these are the weights of another network: they are for the layers {listing(self.saved, 4)}, "
                f"but {self.net.path.name} needs {listing(names, 4)}. Pass the .caffemodel that belongs to it."
            )
        else:
            cut = shell_words([word for name in weights.missing[0].inputs for word in ("--output", name)])
            message = (
                f"no weights are saved for {counted(len(names), 'layer')} of {self.net.path.name}: {listing(names)}. "
                f"The file may be another network's, or a layer may have been renamed. Pass the .caffemodel that "
                f"belongs to it{f', or end the model before those layers with {cut}' if cut else ''}."
            )
        return InvalidError("missing_weights", message, file=self.caffemodel, where=names[0])
