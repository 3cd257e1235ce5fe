"""Where an export goes, and what becomes of a folder that is already there."""

import json
import os
import shutil
from pathlib import Path

import pytest

import onnxport
from onnxport._base.problems import InvalidError, OnnxportError, UsageError
from onnxport._formats import task_folder
from onnxport._formats.task_folder import RECORD, read_folder, replacing_folder

pytestmark = pytest.mark.usefixtures("empty_folder")

DIGITS = Path(__file__).parents[2] / "examples/cntk/digits.model"
OLD = {"model.onnx": "old", "config.json": "old", "1_Pooling/config.json": "old"}
NEW = {"encoder_model.onnx": "new", "config.json": "new"}
USERS = {"notes.txt": "mine", "samples/a.txt": "mine"}


def put(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def write(target, files):
    with replacing_folder(Path(target), "text-generation", "pytorch") as new:
        put(new, files)


def content(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != RECORD)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


@pytest.mark.parametrize("users", [{}, USERS])
def test_our_files_are_replaced_and_the_user_s_stay(users):
    write("out", OLD)
    put("out", users)
    write("out", NEW)
    assert content("out") == NEW | users
    assert os.listdir() == ["out"]
    assert not Path("out/1_Pooling").exists()
    assert read_folder("out").models == [Path("out/encoder_model.onnx")]


def test_the_current_folder_stays_the_same_folder():
    write(".", OLD)
    write(".", NEW)
    assert sorted(os.listdir()) == sorted([*NEW, RECORD])


@pytest.mark.parametrize("earlier", [{}, OLD])
def test_a_file_that_the_user_wrote_or_edited_is_never_replaced(earlier):
    write("out", earlier)
    put("out", {"config.json": "own"})
    with pytest.raises(UsageError, match=r"config\.json"):
        write("out", NEW)
    assert content("out") == earlier | {"config.json": "own"}


@pytest.mark.parametrize("failing", range(7))
def test_a_failure_at_any_move_leaves_the_old_folder(monkeypatch, failing):
    write("out", OLD)
    put("out", USERS)
    calls = iter(range(100))

    def move(source, target):
        if next(calls) == failing:
            raise OSError(28, "No space left on device")
        os.replace(source, target)

    monkeypatch.setattr(task_folder, "move", move)
    with pytest.raises(InvalidError, match="No space"):
        write("out", NEW)
    assert (content("out"), sorted(read_folder("out").files)) == (OLD | USERS, sorted(OLD))


@pytest.mark.parametrize(
    "record", ["", "[]", json.dumps({"format": 1, "task": "x", "framework": "x", "files": {"../notes.txt": "size:4"}})]
)
def test_a_damaged_record_deletes_nothing(record):
    put(".", {f"out/{RECORD}": record, "notes.txt": "mine"})
    with pytest.raises(OnnxportError, match="damaged"):
        write("out", NEW)
    assert content(".") == {"notes.txt": "mine"}


def test_a_plain_export_goes_into_a_folder_under_the_source_s_name():
    assert onnxport.export(DIGITS, "new/", verify="off").output == Path("new/digits.onnx")
    assert onnxport.export(DIGITS, "new", verify="off").output == Path("new/digits.onnx")
    assert onnxport.export(DIGITS, "-", verify="off").status == "usage"
    assert os.listdir() == ["new"]


def test_check_takes_each_model_in_a_folder_and_misses_a_lost_file():
    onnxport.export(DIGITS, "digits.onnx", verify="off")
    with replacing_folder(Path("out"), "image-classification", "pytorch") as new:
        shutil.copy("digits.onnx", new / "model.onnx")
        put(new, {"config.json": "{}"})
    Path("out/config.json").unlink()
    report = onnxport.check("out", run=False)
    assert [(Path(file.file).name, file.status) for file in report.files] == [("out", "invalid"), ("model.onnx", "ok")]
    assert onnxport.run("out", text="a").problems[0].code == "missing_file"
    assert onnxport.run(".", text="a").problems[0].code == "not_a_task_folder"
