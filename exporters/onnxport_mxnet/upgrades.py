"""Making each node of an old symbol file mean what it did then, and widening a half-precision model to float32."""

from __future__ import annotations

from collections.abc import Iterator

from onnxport_mxnet.symbol import UNVERSIONED, VARIABLE, Node, Symbol

Changes = dict[int, dict[str, object]]
"""Attributes that were set, by node index. MXNet must be told of these, since it would not make them itself."""

# Marks for what MXNet 1.9.1 has no attribute for. The converters and `worker/old_operators.py` read them.
WINDOWS_START_INSIDE = "__windows_start_inside__"
WIDTHS_IGNORE_ASPECT = "__widths_ignore_aspect__"
EPSILON_OUTSIDE_ROOT = "__epsilon_outside_root__"
AXES_IN_DOUBT = "__axes_in_doubt__"

IN_BODY = "__in_body__"
"""Under this key, a loop has the changes to the nodes of its body."""

_BATCH_NORMS = ("BatchNorm", "BatchNorm_v1", "CuDNNBatchNorm")
_NO_CLASS = -(2**24)


def upgrade(symbol: Symbol, *, widen: bool) -> Changes:
    changes: Changes = {}
    for index, node in enumerate(list(symbol.nodes)):
        attributes, changed = node.attributes, dict(_as_it_was(node, symbol))
        if node.op in _BATCH_NORMS and len(node.inputs) == 3:
            for statistic in ("moving_mean", "moving_var"):
                node.inputs.append((len(symbol.nodes), 0))
                symbol.nodes.append(Node(VARIABLE, f"{node.name}_{statistic}", [], {}))
        elif node.op in ("argmax", "argmin") and symbol.version < 905 and attributes.get("axis") == -1:
            del attributes["axis"]
        elif node.op == "SoftmaxActivation" and "type" in attributes:
            changed["mode"] = attributes.pop("type")
        elif widen and attributes.get("dtype") == "float16":
            changed["dtype"] = "float32"
        if changed:
            attributes.update(changed)
            changes[index] = changed
        if node.op == "_foreach" and node.subgraphs and (inner := upgrade(node.subgraphs[0], widen=widen)):
            changes[index] = {IN_BODY: list(inner.items())}
    return changes


def _as_it_was(node: Node, symbol: Symbol) -> Iterator[tuple[str, object]]:
    """The attributes that undo later changes to an operator. An early node predates each setting that it lacks."""

    def predates(setting: str) -> bool:
        return node.is_early and setting not in node.spelled

    def older_than(version: int) -> bool:
        """Since the early layout, MXNet has always stated its version. Another tool's file counts as recent."""
        return node.is_early or UNVERSIONED < symbol.version < version

    has_one_pad_of_0 = node.attributes.get("pad", 0) in (0, [0])
    match node.op.removeprefix("_contrib_"):
        case "BatchNorm" | "CuDNNBatchNorm" if predates("fix_gamma"):
            yield "fix_gamma", False
        case "Pooling" if node.attributes.get("pooling_convention") == "same" and has_one_pad_of_0:
            yield "pad", [0, 0, 0]  # MXNet 1.9.1 reads three pads, although `same` takes one axis
        case "Pooling" if predates("pooling_convention"):  # `rounding.py` decides which way it rounds
            yield WINDOWS_START_INSIDE, True
        case "SoftmaxOutput" | "Softmax" if predates("preserve_shape") and node.attributes.get("multi_output") is False:
            # It covered only the last axis until July 2016. `normalization` came in May, `preserve_shape` in October.
            yield "preserve_shape" if predates("normalization") else AXES_IN_DOUBT, True
        case "L2Normalization" if older_than(904):
            yield EPSILON_OUTSIDE_ROOT, True
        case "expand_dims" if older_than(10000) and isinstance(axis := node.attributes.get("axis"), int) and axis < 0:
            yield "axis", axis - 1  # it counted among the input's axes, not the result's
        case "MultiBoxPrior":
            if older_than(1101):
                yield WIDTHS_IGNORE_ASPECT, True
            if older_than(10500) and (ratios := node.attributes.get("ratios")):  # the first was taken to be 1
                yield "ratios", [1, *ratios[1:]] if isinstance(ratios, list) else [1]
        case "box_nms" | "box_non_maximum_suppression":  # at first it took any score and any class
            if older_than(10300) and "valid_thresh" not in node.attributes:
                yield "valid_thresh", -3e38
            if older_than(10500) and "background_id" not in node.attributes:
                yield "background_id", _NO_CLASS
