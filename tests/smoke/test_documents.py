from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from onnxport import Problem, SmokeReport
from onnxport._base.problems import printable
from onnxport._smoke.documents import junit, markdown
from onnxport._smoke.results import ModelReport

AWKWARD = [
    '"/><testcase name="x">]]>&amp;',
    "a | b\n| c | passed |",
    "<img src=x> ![a](b) [c](d) `e` **f** _g_ ~~h~~ \\",
    "\x1b[31m\x00 \u202e plain_name",
]


def failed(text):
    problems = [Problem("mismatch", text.replace("\n", " "))]
    return SmokeReport(models=[ModelReport(name=text, outcome="failed", status="mismatch", problems=problems)])


@pytest.mark.parametrize("text", AWKWARD)
def test_junit_keeps_text_as_text(text):
    (case,) = ElementTree.fromstring(junit(failed(text), text + "\uffff\udc80").encode()).iter("testcase")
    assert case.get("name") == printable(text)
    assert case.find("failure").text == printable(text.replace("\n", " "))


@pytest.mark.parametrize("text", AWKWARD)
def test_markdown_keeps_text_as_text(text):
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown(failed(text)))
    name, *_, details = ElementTree.fromstring(f"<page>{page}</page>").iter("td")
    assert (name.text, len(name)) == (printable(text), 0)
    assert (details.text, len(details)) == (printable(text.replace("\n", " ")), 0)
