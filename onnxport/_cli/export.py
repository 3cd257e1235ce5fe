"""`onnxport export`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

import onnxport
from onnxport._base.options import ExportOptions
from onnxport._cli.figures import accuracy_rows, show_sizes, show_verdict
from onnxport._cli.options import FILE, api_arguments, declared_options, page_option, report_options

if TYPE_CHECKING:
    from onnxport._base.specs import TensorSpec
    from onnxport._verify.comparison import Verification


@click.command("export")
@click.argument("source", required=False, type=FILE)
@declared_options(ExportOptions)
@page_option
@report_options
def command(as_json: bool, verbose: bool, **options: Any) -> None:
    """Convert a model to ONNX, check it and verify it.

    \b
    onnxport export --from pytorch vgg16_bn -o out.onnx
    onnxport export deploy.prototxt --weights net.caffemodel
    onnxport export --predict predict_net.pb --init init_net.pb --input data=batch,3,227,227
    onnxport export hf:distilbert/distilgpt2 --task auto -o gpt2/
    onnxport export ResNet18_ImageNet_CNTK.model
    onnxport export --from chainer net.py:MyNet --weights net.npz --input x=batch,1,28,28
    """
    from onnxport._cli.terminal import execute

    execute(
        lambda progress: onnxport.export(**api_arguments(options), progress=progress),
        render,
        as_json=as_json,
        verbose=verbose,
        log_stages=options["truth"] is not None,
    )


def render(report: onnxport.ExportReport) -> None:
    from onnxport._base.problems import show_size
    from onnxport._cli.terminal import say, table

    if report.kept:
        say(f"Kept the model that failed as {report.kept}")
    if not report.ok:
        table(accuracy_rows(report.accuracy))
        return
    files = " and ".join(str(path) for path in (report.output, report.data_file) if path)
    say(f"{files} ({show_size(report.size_bytes or 0)}, opset {report.opset})", label="Wrote", colour="green")
    graphs = [path.relative_to(str(report.output)).as_posix() for path in report.files if path.suffix == ".onnx"]
    table(
        [
            ("source", f"{report.framework}, by {report.method}" if report.method else report.framework),
            *([("task", report.task), ("graphs", ", ".join(graphs))] if report.task else []),
            *((key, str(report.source[key])) for key in ("commit", "base", "base_commit") if key in report.source),
            *(("fused", text) for text in report.fused),
            *(("input", text) for text in _without_repeats(report.inputs)),
            *(("output", text) for text in _without_repeats(report.outputs)),
            ("unchanged" if report.verification.shows_only_no_change else "verified", _verdict(report.verification)),
            *accuracy_rows(report.accuracy),
        ]
    )
    if report.recording:
        about = f"{show_size(report.recording.stat().st_size)}, recorded from {report.verification.framework}"
        say(f"{report.recording} ({about})", label="Wrote", colour="green")


def _without_repeats(specs: Iterable[TensorSpec]) -> list[str]:
    """A cache has the same tensors for every layer, so those are shown once, with N for the layer."""
    return list(dict.fromkeys(re.sub(r"^((?:past|present)\w*)\.\d+\b", r"\1.N", str(spec)) for spec in specs))


def _verdict(found: Verification) -> str:
    from onnxport._base.problems import counted

    if found.reference == "none":
        ran = f"it ran on {counted(found.runs, 'input')}{show_sizes(found)}"
        return f"no: {ran if found.runs else 'it was checked, not run'}"
    inputs = f" on {counted(found.runs, 'input')}" if found.framework else ""
    return show_verdict(found, f"against {found.against}{inputs}{show_sizes(found)}")
