import inspect
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

import numpy as np
import pytest

import onnxport
from onnxport._base.arguments import checks_types
from onnxport._base.problems import Progress, Report, StrPath
from tests.support.running import codes


@checks_types
def command(
    *files: StrPath | Iterable[StrPath],
    source: object = None,
    count: int | None = None,
    limit: float = 1.0,
    flag: bool = False,
    mode: Literal["on", "off"] = "on",
    dims: Mapping[str, int] | None = None,
    progress: Progress = print,
) -> Report:
    return Report()


@pytest.mark.parametrize(
    ("name", "value", "wanted"),
    [
        ("count", "18", "a whole number, not '18' (str)"),
        ("count", 1.5, "a whole number"),
        ("count", True, "a whole number"),
        ("limit", None, "a number, not None"),
        ("flag", "false", "True or False"),
        ("mode", False, "'on' or 'off'"),
        ("dims", {"batch": "4"}, "a dictionary from a string to a whole number"),
        ("dims", ["batch=4"], "a dictionary"),
        ("progress", True, "a function"),
    ],
)
def test_a_wrong_type_is_a_usage_error_that_names_the_right_one(name, value, wanted):
    report = command(**{name: value})
    assert report.status == "usage"
    assert f"`{name}` takes {wanted}" in report.problems[0].message


def test_every_wrong_argument_is_listed():
    assert codes(command(3, ["a", 4], b"a", {"a": "b"}, "fine", count="1").problems) == ["bad_argument"] * 5


def test_values_that_behave_as_the_type_pass_and_a_generator_is_not_used_up():
    files = (name for name in "ab")
    assert command(Path("a"), ("b",), files, count=np.int64(3), limit=2, flag=np.True_, mode="other", source=3).ok
    assert list(files) == ["a", "b"]


@pytest.mark.parametrize("name", [name for name in onnxport.__all__ if name.islower() and name[0] != "_"])
def test_every_command_checks_its_arguments(name):
    function = getattr(onnxport, name)
    required = [p for p in inspect.signature(function).parameters.values() if p.default is p.empty]
    paths = ["missing.onnx" for parameter in required if parameter.kind is not parameter.VAR_KEYWORD]
    report = function(*paths, **({"jobs": "2"} if name == "smoke" else {"progress": 3}))
    assert (report.status, codes(report.problems)) == ("usage", ["bad_argument"])


def test_numpys_numbers_reach_the_metadata_and_the_report_as_pythons(tmp_path):
    source, numbers = Path(__file__).parents[2] / "examples/cntk/digits.model", {"tolerance": np.float32(0.5)}
    numbers |= {"dims": {"batch": np.int64(3)}, "opset": np.int64(13)}
    exported = onnxport.export(source, tmp_path / "a.onnx", verify="off", **numbers).raise_for_status()
    optimized = onnxport.optimize(exported.output, tmp_path / "b.onnx", **numbers).raise_for_status()
    assert json.loads(json.dumps(exported.to_dict()))["opset"] == 13
    assert json.loads(json.dumps(optimized.to_dict()))["verification"]["tolerance"] == 0.5
