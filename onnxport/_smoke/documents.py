"""A report as JUnit XML and as Markdown. Names and messages stay text in both."""

from __future__ import annotations

import re
from collections import Counter
from xml.etree import ElementTree

from onnxport._base.problems import Problem, printable, show_size
from onnxport._base.specs import TensorSpec
from onnxport._smoke.results import (
    WORDS,
    ModelReport,
    SmokeReport,
    describe,
    error_of,
    reference_of,
    remarks,
    tally,
    verdict,
)

_MOST_TENSORS = 6
_NOT_XML = re.compile("[\ufffe\uffff]")
_MARKUP = re.compile(r"[\\`*\[\]<>&|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", re.IGNORECASE)
"""What Markdown, or GitHub's additions to it, would act on. An underscore inside a word is harmless."""


def junit(report: SmokeReport, suite_name: str) -> str:
    counts = Counter(model.outcome for model in report.models)
    totals = {
        "name": _xml_text(suite_name),
        "tests": str(len(report.models)),
        "failures": str(counts["failed"]),
        "errors": "0",
        "time": f"{report.seconds:.2f}",
    }
    root = ElementTree.Element("testsuites", totals)
    skipped = str(counts["xfailed"] + counts["skipped"])  # Jenkins's schema allows it on the suite alone
    suite = ElementTree.SubElement(root, "testsuite", totals, skipped=skipped)
    suite.extend(_test_case(model, suite_name) for model in report.models)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _test_case(model: ModelReport, suite_name: str) -> ElementTree.Element:
    case = ElementTree.Element(
        "testcase", name=_xml_text(model.name), classname=_xml_text(suite_name), time=f"{model.seconds:.2f}"
    )
    notes = [f"warning: {line}" for line in _lines(model.warnings)]
    if model.outcome == "passed":
        notes.insert(0, verdict(model))
    else:
        tag = "failure" if model.outcome == "failed" else "skipped"
        kind = "xfail" if model.outcome == "xfailed" else model.problems[0].code
        element = ElementTree.SubElement(case, tag, type=_xml_text(kind), message=_xml_text(verdict(model)))
        element.text = "\n".join(map(_xml_text, _lines(model.problems)))
    if notes:
        ElementTree.SubElement(case, "system-out").text = "\n".join(map(_xml_text, notes))
    return case


def _lines(problems: list[Problem]) -> list[str]:
    return [line for problem in problems for line in describe(problem)]


def _xml_text(text: str) -> str:
    return _NOT_XML.sub("\ufffd", printable(text))


def markdown(report: SmokeReport) -> str:
    headings = "| Model | Result | Source | Inputs | Outputs | Size | Reference | Error | Time | Details |"
    lines = [f"### onnxport smoke: {tally(report)}", "", headings, "|---|---|---|---|---|--:|---|--:|--:|---|"]
    for model in report.models:
        result = "**failed**" if model.outcome == "failed" else WORDS[model.evidence or model.outcome]
        cells = ("<br>".join(map(_markdown_text, cell)) for cell in _cells(model))
        lines.append(f"| {' | '.join([_markdown_text(model.name), result, *cells])} |")
    return "\n".join(lines) + "\n"


def _cells(model: ModelReport) -> list[list[str]]:
    """The lines of each cell that follows the result."""
    export = model.exports[-1] if model.exports else {}
    specs = ([str(TensorSpec(**spec)) for spec in export.get(side, ())] for side in ("inputs", "outputs"))
    inputs, outputs = (
        [*found[:_MOST_TENSORS], *[f"and {len(found) - _MOST_TENSORS} more"] * (len(found) > _MOST_TENSORS)]
        for found in specs
    )
    if model.outcome == "passed":
        details = [f"opset {', '.join(str(export['opset']) for export in model.exports)}", *remarks(model)]
    else:
        details = [model.xfail or ""] * (model.outcome == "xfailed") + _lines(model.problems)
    details += [f"warning: {line}" for line in _lines(model.warnings)]
    source = [text for text in (model.source, export.get("framework")) if text]
    size = [show_size(export["size_bytes"])] if export.get("size_bytes") else []
    return [
        source,
        inputs,
        outputs,
        size,
        [reference_of(model) or "none"],
        [error_of(model)],
        [f"{model.seconds:.1f} s"],
        details,
    ]


def _markdown_text(text: str) -> str:
    """Character references, unlike backslashes, work in every dialect and inside a table."""
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", printable(text))
