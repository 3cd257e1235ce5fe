"""`onnxport bench`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import onnxport
from onnxport._base.durations import show_ms
from onnxport._cli.input_options import input_options
from onnxport._cli.options import FILE, api_arguments, page_option, report_options
from onnxport._cli.runtime_options import runtime_options, runtimes_option

if TYPE_CHECKING:
    from onnxport._runtime.timing import Timing

_LAYERS_SHOWN = 25


@click.command("bench")
@click.argument("model", metavar="MODEL.onnx|FOLDER", type=FILE)
@runtimes_option("The runtimes to time.  [default: onnxruntime]")
@click.option("--batch", type=int, metavar="N", help="Samples in each run.  [default: 1, or as in --data]")
@click.option("--threads", type=int, metavar="N", help="Threads for each runtime.  [default: its own choice]")
@click.option("--warmup", type=int, default=5, show_default=True, metavar="N", help="Runs before the clock starts.")
@click.option("--repeats", type=int, default=30, show_default=True, metavar="N", help="Timed runs.")
@click.option("--profile", is_flag=True, help="Also give the time per layer, as a table and a trace for Perfetto.")
@click.option("--trace", type=FILE, help="Where --profile writes.  [default: MODEL.trace.json]")
@click.option("--source", type=FILE, metavar="SOURCE", help="The PyTorch model, as for export, to measure against.")
@click.option("--from", "framework", metavar="NAME", help="The source's framework.")
@click.option("--weights", type=FILE, metavar="FILE|NAME|none", help="The source's weights.")
@click.option("--arg", "args", multiple=True, metavar="KEY=VALUE", help="An argument for the source's callable.")
@click.option("--trust-pickle", is_flag=True, help="Allow a pickled source, which can run any code.")
@click.option("--tolerance", type=float, help="Largest error against the source.  [default: 1e-4]")
@input_options
@runtime_options
@page_option
@report_options
def command(as_json: bool, verbose: bool, **options: Any) -> None:
    """Time a model: in several runtimes, against PyTorch, or by layer.

    \b
    onnxport bench model.onnx --batch 8 --threads 4
    onnxport bench model.onnx --runtime onnxruntime,openvino
    onnxport bench model.onnx --source timm:resnet18.a1_in1k
    onnxport bench model.onnx --profile
    """
    from onnxport._cli.terminal import execute

    execute(
        lambda progress: onnxport.bench(**api_arguments(options), progress=progress),
        _render,
        as_json=as_json,
        verbose=verbose,
    )


def _render(report: onnxport.BenchReport) -> None:
    from onnxport._base.problems import counted, listing
    from onnxport._cli.terminal import say, table

    for part in report.graphs:
        _render(part)
    rows = [*report.runtimes, *filter(None, [report.source])]
    if not (runs := max((row.runs for row in rows), default=0)):
        return
    threads = f", {counted(report.threads, 'thread')}" if report.threads else ""
    say(f"{report.model} on {report.device}{threads}, {counted(runs, 'run')} of {listing(map(str, report.inputs), 4)}")
    header = ("runtime", "median", "p90", "spread", "samples/s", "speed-up", "error")
    table(row if report.source else row[:5] for row in [header, *map(_row, rows)])
    if report.trace:
        _render_layers(report)


def _row(row: Timing) -> tuple[str, ...]:
    name = " ".join(filter(None, (row.name, row.version)))
    if row.median_ms is None or row.p90_ms is None:
        return (name, row.status.replace("_", " "), *[""] * 5)
    speedup = f"{row.speedup:.2f}x" if row.speedup else ""
    error = "" if row.max_error is None else f"{row.max_error:.1e}"
    return (
        name,
        show_ms(row.median_ms),
        show_ms(row.p90_ms),
        f"{row.spread:.0%}",
        f"{row.throughput:,.1f}",
        speedup,
        error,
    )


def _render_layers(report: onnxport.BenchReport) -> None:
    from onnxport._cli.terminal import say, table

    shown, rest = report.layers[:_LAYERS_SHOWN], report.layers[_LAYERS_SHOWN:]
    rows = [(layer.ms or 0, layer.share or 0, layer.name, ", ".join(layer.ops)) for layer in shown]
    if rest:
        rows.append(
            (sum(layer.ms or 0 for layer in rest), sum(layer.share or 0 for layer in rest), f"{len(rest)} more", "")
        )
    total = show_ms(sum(layer.ms or 0 for layer in report.layers))
    say()
    say(f"Layers in ONNX Runtime, with its optimiser off so that none is fused with another: {total} in all")
    table([("time", "share", "layer", "operators"), *((show_ms(ms), f"{share:.1%}", *row) for ms, share, *row in rows)])
    say(f"{report.trace}, which https://ui.perfetto.dev opens", label="Wrote", colour="green")
