"""`onnxport optimize`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

import onnxport
from onnxport._cli.figures import (
    accuracy_rows,
    figure_rows,
    show_milliseconds,
    show_sizes,
    show_verdict,
    similarity_rows,
)
from onnxport._cli.input_options import pixel_options
from onnxport._cli.options import FILE, answer_options, api_arguments, export_option, page_option, report_options


@click.command("optimize")
@click.argument("model", metavar="MODEL.onnx|FOLDER", type=FILE)
@click.argument("more_photos", metavar="", nargs=-1, type=FILE)
@click.option(
    "-o", "--out", "output", type=FILE, metavar="OUT.onnx", help="Where to write.  [default: MODEL.optimized.onnx]"
)
@click.option("--precision", type=click.Choice(["fp16", "int8", "int4"]), help="Store and compute with fewer bits.")
@export_option("fuse")
@click.option(
    "--prefer",
    type=click.Choice(["speed", "size", "accuracy"]),
    help="Which of the recipes that pass wins.  [default: the smallest within 10% of the fastest]",
)
@answer_options
@click.option("--data", multiple=True, type=FILE, metavar="FILE", help="Real samples, in a file of arrays. Repeatable.")
@click.option(
    "--image", "images", multiple=True, type=FILE, metavar="PHOTO", help="A photo, or a folder of them. Repeatable."
)
@export_option("truth")
@export_option("max_accuracy_drop")
@export_option("labels")
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="[NAME=]DIMS",
    help="An input's new shape, to fix an axis or to free the batch: data=batch,3,224,224. Repeatable.",
)
@export_option("outputs")
@click.option("--opset", type=int, help="The ONNX opset of the result.  [default: the model's own]")
@click.option("--embed-preprocessing", is_flag=True, help="Make the model take uint8 RGB images, channels last.")
@export_option("preprocess")
@pixel_options
@export_option("mean")
@export_option("std")
@export_option("dims")
@click.option("--tolerance", type=float, help="Largest error of the steps that keep the precision.  [default: 1e-4]")
@export_option("external_data")
@page_option
@report_options
def command(as_json: bool, verbose: bool, more_photos: tuple[str, ...], **options: Any) -> None:
    """Make an ONNX model smaller or faster, and measure what it cost.

    With no option, it simplifies the graph and keeps its results. Nothing is written unless the result agrees with
    the original.

    \b
    onnxport optimize model.onnx -o simple.onnx
    onnxport optimize model.onnx --precision int8 --image photos/ -o small.onnx
    onnxport optimize llm/ --fuse --precision int4 --text-file texts.txt -o llm-int4/
    onnxport optimize model.onnx --input data=batch,3,224,224 --opset 17 -o dynamic.onnx
    """
    from onnxport._cli.terminal import execute

    if more_photos and not options["images"]:
        raise click.UsageError(f"Got an unexpected extra argument ({more_photos[0]}). Name the output with -o.")
    options["images"] += more_photos  # the shell turns `--image photos/*.jpg` into several words
    execute(
        lambda progress: onnxport.optimize(**api_arguments(options), progress=progress),
        _render,
        as_json=as_json,
        verbose=verbose,
        log_stages=options["precision"] in ("int8", "int4") or options["fuse"] or options["truth"] is not None,
    )


def _render(report: onnxport.OptimizeReport) -> None:
    from onnxport._base.problems import show_size
    from onnxport._cli.terminal import say, table

    if not report.ok:
        table(accuracy_rows(report.accuracy))
    if report.ok and report.after:
        files = " and ".join(str(path) for path in (report.output, report.data_file) if path)
        say(
            f"{files} ({show_size(report.after.size_bytes)}, opset {report.after.opset})", label="Wrote", colour="green"
        )
    for part in report.files or [report]:
        if report.files and (report.ok or not part.ok):
            say(str(part.output or part.model))
        if report.ok:
            _show_result(part)
        if len(part.attempts) > 1 and (report.ok or not part.ok):
            _show_attempts(part)
    if report.ok and report.precision and len(report.files) > 1:
        say("Together")
        table(similarity_rows(report, report.samples, str(report.input)))


def _show_result(report: onnxport.OptimizeReport) -> None:
    from onnxport._base.problems import counted, listing
    from onnxport._cli.terminal import table

    assert report.before is not None
    assert report.after is not None
    found = report.verification
    rows: list[tuple[str, object]] = [("done", "; ".join(report.steps))]
    rows += [("in float32", listing(report.kept_in_float))] if report.kept_in_float else []
    rows += [("at 8 bits", listing(report.kept_at_8_bits))] if report.kept_at_8_bits else []
    for role, specs in (("input", report.inputs), ("output", report.outputs)):
        rows += [(role, spec) for spec in specs[:4]] + [(role, f"and {len(specs) - 4} more")] * (len(specs) > 4)
    rows += figure_rows(report.before, report.after)
    rows += similarity_rows(report, report.samples, str(report.input))
    rows += accuracy_rows(report.accuracy)
    if report.calibration_samples:
        rows.append(("calibration", f"on {report.calibration_samples:,} of those {report.samples:,}"))
    what = "the float32 steps, " if report.precision else ""
    against = f"{what}against the original on {counted(found.runs, 'input')}{show_sizes(found)}"
    table([*rows, ("verified", show_verdict(found, against))])


def _show_attempts(report: onnxport.OptimizeReport) -> None:
    from onnxport._base.problems import show_size
    from onnxport._cli.terminal import say, table
    from onnxport._verify.criteria import show_agreement, show_growth
    from onnxport._verify.similarity import show_similarity

    def shown(figure: float | None, show: Callable[[float], str]) -> str:
        return "-" if figure is None else show(figure)

    kept = "at 8 bits" if report.precision == "int4" else "in float32"
    rows = [("recipe", kept, "answers", "perplexity", "similarity", "size", "latency", "")]
    for tried in report.attempts:
        verdict = "chosen" if tried.recipe == report.recipe else "passed" if tried.passed else tried.error or "failed"
        answers = (shown(tried.agreement, show_agreement), shown(tried.perplexity_ratio, show_growth))
        figures = (shown(tried.similarity, show_similarity), shown(tried.size_bytes, show_size))
        count = str(len(tried.kept_in_float or tried.kept_at_8_bits))
        rows.append((tried.recipe, count, *answers, *figures, show_milliseconds(tried.latency_ms), verdict))
    empty = [column for column in range(len(rows[0])) if all(row[column] == "-" for row in rows[1:])]
    say()
    table([tuple(cell for column, cell in enumerate(row) if column not in empty) for row in rows])
