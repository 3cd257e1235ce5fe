"""A report as JUnit XML and as Markdown. Names and messages stay text in both."""

from __future__ import annotations

import re
from collections import Counter
from xml.etree import ElementTree

from onnxport._base.problems import Problem, printable
from onnxport._smoke.results import ModelReport, SmokeReport, describe, tally, verdict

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
    lines = [f"### onnxport smoke: {tally(report)}", "", "| Model | Result | Time | Details |", "|---|---|--:|---|"]
    for model in report.models:
        outcome = "**failed**" if model.outcome == "failed" else model.outcome
        details = _lines(model.problems) if model.outcome == "failed" else [verdict(model)]
        details += [f"warning: {line}" for line in _lines(model.warnings)]
        cells = _markdown_text(model.name), outcome, f"{model.seconds:.1f} s", "<br>".join(map(_markdown_text, details))
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def _markdown_text(text: str) -> str:
    """Character references, unlike backslashes, work in every dialect and inside a table."""
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", printable(text))
