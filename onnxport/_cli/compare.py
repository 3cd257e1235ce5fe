"""`onnxport compare`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import click

import onnxport
from onnxport._cli.figures import accuracy_rows, figure_rows, show_sizes, show_verdict, similarity_rows
from onnxport._cli.input_options import input_options
from onnxport._cli.options import FILE, answer_options, api_arguments, export_option, page_option, report_options
from onnxport._cli.runtime_options import runtime_options, runtimes_option

if TYPE_CHECKING:
    from onnxport._verify.results import RuntimeResult

_LONGEST_REASON = 160


@click.command("compare")
@click.argument("model", metavar="MODEL.onnx|FOLDER", type=FILE)
@click.argument("other", metavar="[OTHER]", type=FILE, required=False)
@runtimes_option("The runtimes that must load the model and agree.  [default: try every installed one]")
@input_options
@export_option("tolerance")
@answer_options
@export_option("truth")
@export_option("max_accuracy_drop")
@runtime_options
@page_option
@report_options
def command(as_json: bool, verbose: bool, **options: Any) -> None:
    """Run a model in several runtimes, or two models in one, and find where they disagree.

    The reference is ONNX Runtime with its optimisations off, or the out/NAME arrays in --data.
    With two files it is the first, and --image may name a folder.

    \b
    onnxport compare model.onnx
    onnxport compare model.onnx --runtime openvino,mxnet --image cat.jpg
    onnxport compare model.onnx small.onnx --data samples.npz
    """
    from onnxport._cli.terminal import execute

    execute(
        lambda progress: onnxport.compare(**api_arguments(options), progress=progress),
        _render,
        as_json=as_json,
        verbose=verbose,
        log_stages=options["truth"] is not None or options["text_file"] is not None,
    )


def _render(report: onnxport.CompareReport) -> None:
    from onnxport._cli.terminal import say, table
    from onnxport._verify.runtimes import INPUTS

    for part in report.graphs:
        _render(part)
    if report.other is not None:
        _render_pair(report)
    if not report.runtimes:
        return
    reference = "its recorded outputs" if report.reference == "recorded" else "unoptimised ONNX Runtime"
    reference += f", {origin}" if (origin := report.verification.origin) else ""
    device = "" if report.device == "cpu" else f", on {report.device}"
    say(f"{report.model} on {INPUTS[str(report.input)]}{device}, against {reference} (tolerance {report.tolerance:g})")
    rows = [
        (row.name, row.version or "-", row.status.replace("_", " "), _error(row), _details(row))
        for row in report.runtimes
    ]
    table([("runtime", "version", "result", "error", "top class" if report.top_class else ""), *rows])


def _render_pair(report: onnxport.CompareReport) -> None:
    from onnxport._base.problems import counted
    from onnxport._cli.terminal import say, table

    if not (report.before and report.after) or report.similarity is None:
        return
    say(f"{report.model} -> {report.other}")
    rows = figure_rows(report.before, report.after)
    rows += similarity_rows(report, report.samples, str(report.input))
    rows += accuracy_rows(report.accuracy)
    if report.tolerance is not None and report.ok:
        found = report.verification
        rows.append(("compared", show_verdict(found, f"on {counted(found.runs, 'input')}{show_sizes(found)}")))
    else:
        rows.append(("error", f"{report.max_error:.1e} of the largest value"))
    if report.parting:
        from onnxport._verify.parting import show_parting

        rows.append(("they part at", show_parting(report.parting)))
    limits = [f"--min-agreement {report.min_agreement:g}"] if report.min_agreement and report.decisive_answers else []
    limits += [f"--max-perplexity {report.max_perplexity:g}"] if report.max_perplexity else []
    limits += [f"--min-similarity {report.min_similarity}"] if report.min_similarity else []
    limits += [f"--tolerance {report.tolerance:g}"] if report.tolerance is not None else []
    limits += [f"--max-accuracy-drop {report.accuracy.max_drop:g}"] if report.accuracy else []
    result = f"within {' and '.join(limits)}" if report.ok else f"outside {' or '.join(limits)}"
    table([*rows, ("result", "not verified" if report.verification.verdict == "unproven" else result)])


def _error(row: RuntimeResult) -> str:
    if row.max_error is None or math.isinf(row.max_error):
        return "-"
    return f"{row.max_error:.1e}"


def _details(row: RuntimeResult) -> str:
    """The whole reason is in --json, and in the problems when it counts."""
    parts = [f"{row.top_class} ({row.top_class.probability:.1%})"] if row.top_class else []
    if row.divergence:
        parts.append(f"from node {row.divergence.node!r} ({row.divergence.op}) on")
    elif row.error:
        parts.append(row.error if len(row.error) <= _LONGEST_REASON else row.error[:_LONGEST_REASON] + "...")
    return "; ".join(parts)
