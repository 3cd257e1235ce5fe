"""Arguments that no converter reads. Caffe2 accepts any argument, so real nets carry many that do nothing."""

from __future__ import annotations

from collections.abc import Sequence

from onnxport.graph import Builder, Converter, Op, Registry, Unsupported, Value
from onnxport_caffe2.ops import ops
from onnxport_caffe2.reader import engine_of


def _is_idle(key: str, value: object) -> bool:
    """Nets imported from ONNX carry these, which would change nothing if they were read."""
    return (key, repr(value)) in (("dilations", "[1, 1]"), ("ceil_mode", "0"), ("spatial", "1"), ("mode", "b'nearest'"))


def lenient_converters() -> Registry:
    """The converters, with a warning in place of a refusal for an argument that they do not read."""

    def wrap(converter: Converter) -> Converter:
        def convert_leniently(b: Builder, op: Op) -> Value | Sequence[Value | None]:
            if engine_of(op.node).startswith("DNNLOWP"):
                raise Unsupported("the DNNLOWP engine, which quantises in its own way")
            result = converter(b, op)
            for key in op.unread():
                if key not in ops.harmless and not _is_idle(key, op.raw(key)):
                    message = f"the argument {key!r} has no effect on {op.type} in Caffe2, so it has none here."
                    op.warn("ignored_argument", message)
                op.ignore(key)
            return result

        return convert_leniently

    registry = Registry(ops.harmless)
    registry.converters = {name: wrap(converter) for name, converter in ops.converters.items()}
    registry.refusals = ops.refusals
    return registry
