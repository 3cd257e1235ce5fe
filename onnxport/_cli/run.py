"""`onnxport run`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import onnxport
from onnxport._cli.figures import accuracy_rows
from onnxport._cli.input_options import input_options
from onnxport._cli.options import FILE, api_arguments, completing, export_option, one_input, report_options
from onnxport._cli.runtime_options import runtime_options

if TYPE_CHECKING:
    from onnxport._answers.reading import Summary


@click.command("run")
@click.argument("model", metavar="MODEL.onnx|FOLDER", type=FILE)
@click.option(
    "--runtime",
    default="onnxruntime",
    show_default=True,
    metavar="NAME",
    shell_complete=completing("runtimes"),
    help="What runs it.",
)
@input_options
@export_option("truth")
@click.option("--top", type=int, default=5, show_default=True, metavar="N", help="How many classes to show.")
@click.option(
    "--min-score", type=float, metavar="X", help="The least score that is shown.  [default: 0.3 for detections]"
)
@click.option("--draw", type=FILE, metavar="OUT.png", help="Draw boxes or a segmentation, or save an image output.")
@click.option("--text", multiple=True, help="Text for a task folder. Repeat it for a pair, a context or each label.")
@one_input("--audio", "SOUND.wav", "A sound for a task folder.")
@click.option("--max-tokens", type=int, metavar="N", help="The most tokens to generate.")
@click.option(
    "--no-chat-template",
    "chat_template",
    is_flag=True,
    flag_value=False,
    default=True,
    help="Give a chat model the text as it is.",
)
@click.option("--trust-remote-code", is_flag=True, help="Run the code of a task folder's own tokenizer or processor.")
@click.option("--save", type=FILE, metavar="IO.npz", help="Record the inputs and outputs, as --expect takes them.")
@runtime_options
@report_options
def command(as_json: bool, verbose: bool, **options: Any) -> None:
    """Run a model on a photo, arrays or random numbers, or a task folder on text or sound.

    \b
    onnxport run model.onnx --image cat.jpg --image dog.jpg
    onnxport run model.onnx --image cat.jpg --preprocess caffe --labels synset_words.txt
    onnxport run ssd.onnx --image street.jpg --labels labelmap.prototxt --draw boxes.png
    onnxport run gpt2/ --text "The capital of France is"
    onnxport run model.onnx --data input.npy --save io.npz
    onnxport run model.onnx --image val/ --truth folders
    """
    from onnxport._cli.terminal import execute

    execute(
        lambda progress: onnxport.run(**api_arguments(options), progress=progress),
        _render,
        as_json=as_json,
        verbose=verbose,
        log_stages=options["truth"] is not None,
    )


def _render(report: onnxport.RunReport) -> None:
    from onnxport._base.problems import printable
    from onnxport._cli.terminal import say, table

    for part in (part for part in report.photos if part.ok):
        say(label=printable(part.photo), colour="cyan")
        _render(part)
        say()
    if report.answer:
        from onnxport._answers.tasks import rows as answer_rows

        table(answer_rows(report.answer), indent="")
    table(accuracy_rows(report.accuracy), indent="")
    if report.outputs:
        _render_outputs(report)
    for path in filter(None, (report.saved, report.drawn)):
        say(str(path), label="Wrote", colour="green")


def _render_outputs(report: onnxport.RunReport) -> None:
    from onnxport._cli.terminal import say, table

    if report.detections:
        are_shares = report.detections[0].score <= 1
        found = [
            (
                f"{d.score:7.2%}" if are_shares else f"{d.score:7.4g}",
                d.index,
                ", ".join(f"{x:.4g}" for x in d.box),
                d.label or "",
            )
            for d in report.detections
        ]
        table(
            [("score".rjust(7), "class", "left, top, right, bottom", "label" if found[0][3] else ""), *found], indent=""
        )
    elif report.detections is not None:
        say("Nothing was detected.")
    elif report.top:
        rows = [(f"{best.probability:7.2%}", f"{best.score:.4f}", best.index, best.label or "") for best in report.top]
        table([("chance".rjust(7), "score", "class", "label" if report.top[0].label else ""), *rows], indent="")
        if others := [item for item in report.outputs if item.name != report.top_output]:
            say(f"These classes were read from the output {report.top_output}. The model also gives:")
            table(_row("output", item) for item in others)
    elif any(warning.code == "low_scores" for warning in report.warnings):
        say("No class is likely enough.")
    else:
        source = {"image": "the photo", "data": "the data"}.get(str(report.input), "random input")
        say(f"{report.model} on {source}, in {report.runtime} {report.version}")
        table([*(_row("input", item) for item in report.inputs), *(_row("output", item) for item in report.outputs)])


def _row(role: str, item: Summary) -> tuple[str, ...]:
    from onnxport._base.specs import show_shape

    figures = "" if item.mean is None else f"min {item.min:.4g}, mean {item.mean:.4g}, max {item.max:.4g}"
    return role, item.name, f"{show_shape(item.shape)} {item.dtype}", figures
