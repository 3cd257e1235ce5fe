"""The options of `export`, `capture` and `inspect`.

The command line, the Python API, the keys of a manifest and the commands in hints are all made from these fields. To
add an option, declare it here. If exporters need its value, also give `Job` a field of the same name.

This module is loaded for `--help`, so it imports nothing else of onnxport.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from onnxport._base.problems import StrPath
    from onnxport._base.specs import TensorSpec

Kind = Literal[
    "text", "path", "flag", "integer", "number", "framework", "names", "paths", "inputs", "sizes", "settings"
]
"""What an option's value is. `sizes` and `settings` are dictionaries, which are written NAME=N and KEY=VALUE."""
PHOTO_OPTIONS = ("preprocess", "size", "resize", "interpolation", "channels", "scale", "mean", "std")
INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos")
REPEATABLE = ("names", "paths", "inputs", "sizes", "settings")


class Option(NamedTuple):
    flag: str
    kind: Kind
    help: str
    default: object = None
    metavar: str | None = None
    short_flag: str | None = None
    choices: tuple[str, ...] = ()
    exporter_specific: bool = False
    """Only some exporters read it, so it is a usage error for one whose `uses` does not name it."""


def option(flag: str, kind: Kind, help: str, default: object = None, **details: Any) -> Any:
    """A field that carries an `Option`. `details` are the rest of its attributes."""
    default = False if kind == "flag" else default
    return field(default=default, metadata={"option": Option(flag, kind, help, default, **details)})


def options_of(holder: SourceOptions | type[SourceOptions]) -> dict[str, Option]:
    """Each option by the name of its parameter, in the order of `--help`."""
    ordered = sorted(fields(holder), key=lambda parameter: parameter.kw_only is True)
    return {parameter.name: parameter.metadata["option"] for parameter in ordered if parameter.metadata}


@dataclass(eq=False, repr=False)
class SourceOptions:
    """How to load and convert a source model."""

    source: object = None
    _: KW_ONLY
    report: StrPath | None = None
    """The page to write. It is about the run and not the model, so it is no key of a manifest."""
    framework: str | None = option("--from", "framework", "The source's framework.", metavar="NAME")
    weights: StrPath | None = option(
        "--weights",
        "path",
        "A file, published weights, or untrained ones.",
        metavar="FILE[:KEY]|NAME|none",
        exporter_specific=True,
    )
    predict: StrPath | None = option("--predict", "path", "Caffe2's predict net.", exporter_specific=True)
    init: StrPath | None = option("--init", "path", "Caffe2's init net.", exporter_specific=True)
    inputs: str | Iterable[str | TensorSpec] = option(
        "--input",
        "inputs",
        "An input, like data=batch,3,227,227. A word is a dynamic axis. Repeatable.",
        default=(),
        metavar="[NAME=]DIMS[:DTYPE]",
    )
    dims: Mapping[str, int] | None = option("--dim", "sizes", "The example size of a dynamic axis.", metavar="NAME=N")
    outputs: str | Iterable[str] = option(
        "--output", "names", "A tensor to use as an output. Repeatable.", default=(), metavar="[NEW=]NAME"
    )
    args: Mapping[str, object] | None = option(
        "--arg", "settings", "An argument or a setting. Repeatable.", metavar="KEY=VALUE"
    )
    call: Mapping[str, object] | None = option(
        "--call",
        "settings",
        "A constant argument for forward. Repeatable.",
        metavar="KEY=VALUE",
        exporter_specific=True,
    )
    batch_statistics: bool = option(
        "--batch-statistics",
        "flag",
        "Chainer and capture: normalise with each batch's own statistics.",
        exporter_specific=True,
    )
    opset: int | None = option("--opset", "integer", "The ONNX opset, from 9 up.  [default: 18]")
    portable: bool = option("--portable", "flag", "Write what the runtimes of 2018 read: opset 9, IR 3.")
    trust_pickle: bool = option(
        "--trust-pickle", "flag", "Allow a pickled model, which can run any code.", exporter_specific=True
    )
    trust_remote_code: bool = option(
        "--trust-remote-code", "flag", "Run the code in an hf: model's repository.", exporter_specific=True
    )
    revision: str | None = option(
        "--revision", "text", "The branch, tag or commit of an hf: model.", metavar="NAME", exporter_specific=True
    )
    python: StrPath | None = option(
        "--python", "path", "An interpreter of yours that has the source framework.", exporter_specific=True
    )
    converters: StrPath | Iterable[StrPath] = option(
        "--converters",
        "paths",
        "Your own converters. Repeatable.",
        default=(),
        metavar="FILE.py",
        exporter_specific=True,
    )


@dataclass(eq=False, repr=False)
class ExportOptions(SourceOptions):
    """Also what to write, and how to verify it."""

    output: StrPath | None = option(
        "--out", "path", "Where to write.  [default: SOURCE.onnx]", metavar="OUT.onnx|FOLDER/", short_flag="-o"
    )
    _: KW_ONLY
    state: Literal["carry", "reset"] | None = option(
        "--state",
        "text",
        "Make what the model keeps between calls inputs and outputs, or export only its first call.",
        choices=("carry", "reset"),
        exporter_specific=True,
    )
    task: str | None = option(
        "--task", "text", "For hf: models, write a folder that does this task.", metavar="NAME|auto"
    )
    layout: Literal["transformers.js"] | None = option(
        "--layout", "text", "Arrange a task's folder for this client.", choices=("transformers.js",)
    )
    verify: Literal["auto", "require", "off"] = option(
        "--verify",
        "text",
        "Compare with the best reference at hand, insist on one, or run nothing.",
        default="auto",
        choices=("auto", "require", "off"),
    )
    data: object = option("--data", "paths", "Real inputs, in a file of arrays. Repeatable.", metavar="FILE")
    images: StrPath | Iterable[StrPath] = option(
        "--image", "paths", "A photo, or a folder of them. Repeatable.", default=(), metavar="PHOTO"
    )
    truth: str | None = option(
        "--truth",
        "text",
        "Measure the accuracy. The true classes are the photos' folders, or this array of --data.",
        metavar="folders|ARRAY",
    )
    max_accuracy_drop: float | None = option(
        "--max-accuracy-drop", "number", "The largest loss of accuracy, as a share.  [default: 0.01]", metavar="X"
    )
    labels: StrPath | Sequence[str] | None = option(
        "--labels", "path", "Class names, as lines, JSON or a label map. The file stores them.", metavar="FILE"
    )
    preprocess: str | None = option(
        "--preprocess",
        "text",
        "How a photo is prepared. The file stores this and the next seven.  [default: the model's own way]",
        choices=("torchvision", "caffe", "inception", "none"),
    )
    resize: int | str | Sequence[int] | None = option(
        "--resize", "text", "Resize the shorter side, or both sides, before cropping.", metavar="N|HxW"
    )
    interpolation: str | None = option(
        "--interpolation", "text", "How to resize.  [default: bilinear]", choices=INTERPOLATIONS
    )
    size: int | str | Sequence[int] | None = option("--size", "text", "The size of the centre crop.", metavar="N|HxW")
    channels: str | None = option("--channels", "text", "The channel order.", choices=("RGB", "BGR"))
    scale: float | str | None = option(
        "--scale", "text", "Multiply pixels, which run from 0 to 255, by this: 1/255.", metavar="X"
    )
    mean: float | StrPath | Sequence[float] | None = option(
        "--mean", "text", "Then subtract this, or Caffe's mean.binaryproto.", metavar="A[,B,C]|FILE"
    )
    std: float | str | Sequence[float] | None = option("--std", "text", "Then divide by this.", metavar="A[,B,C]")
    expect: StrPath | None = option(
        "--expect", "path", "Recorded in/NAME and out/NAME arrays to verify against.", metavar="IO.npz"
    )
    record: StrPath | None = option(
        "--record", "path", "Save the framework's own results, for --expect on a machine without it.", metavar="IO.npz"
    )
    tolerance: float | None = option(
        "--tolerance", "number", "Largest error as a share of the largest value.  [default: 1e-4]"
    )
    fuse: bool = option("--fuse", "flag", "Use ONNX Runtime's own operators for attention, normalisation and weights.")
    keep_failed: bool = option("--keep-failed", "flag", "Keep a model that fails verification, as OUT.failed.onnx.")
    external_data: bool = option(
        "--external-data", "flag", "Put the weights in OUT.onnx.data, as always happens past 2 GB."
    )


@dataclass(eq=False, repr=False)
class CaptureOptions(ExportOptions):
    """Also which calls of a script to export."""

    _: KW_ONLY
    module: str | None = option(
        "--module",
        "text",
        "The model, if there are several: a class, or a path like Sam.image_encoder.",
        metavar="NAME",
    )
    calls: int = option("--calls", "integer", "Stop the script after this many calls of the model.", default=8)
    evaluation_mode: bool = option("--eval", "flag", "Export in evaluation mode, though the script forgets to set it.")
    untrained: bool = option("--untrained", "flag", "Export weights that the script has left random.")


NOT_FOR_CAPTURE = (
    *("weights", "predict", "init", "args", "trust_pickle", "trust_remote_code", "revision", "task", "layout"),
    *("data", "images", "truth", "max_accuracy_drop", "expect"),
)
"""The script builds the model and feeds it."""
