import json
import os
import pty
import subprocess
import sys
from importlib import import_module

import pytest

import onnxport
from onnxport._cli.main import _COMMANDS
from tests.support.running import cli, cli_json, codes


def on_a_terminal(*args, **variables):
    """All that a run prints to a terminal."""
    screen, line = pty.openpty()
    env = {key: value for key, value in os.environ.items() if key != "NO_COLOR"} | {"TERM": "xterm", **variables}
    with subprocess.Popen([sys.executable, "-m", "onnxport", *args], stdout=line, stderr=line, env=env):
        os.close(line)
        shown = b""
        try:
            while chunk := os.read(screen, 4096):
                shown += chunk
        except OSError:  # how Linux says that the other end is closed
            pass
    os.close(screen)
    return shown.decode()


@pytest.mark.slow
def test_the_summary_is_all_that_a_log_gets(toy):
    done = cli("export", toy(), "-o", "out.onnx")
    assert (done.returncode, done.stderr) == (0, "")
    for fact in ("Wrote out.onnx", "opset 18", "x [batch, 32] float32", "against Toy 1.0", "error "):
        assert fact in done.stdout
    assert "noise" not in done.stdout


@pytest.mark.slow
def test_verbose_shows_library_noise_but_never_in_the_json(toy):
    done = cli("export", toy(), "-v", "--json")
    assert "library noise" in done.stderr
    assert "native noise" in done.stderr
    assert json.loads(done.stdout)["verification"]["reference"] == "framework"


@pytest.mark.slow
def test_a_terminal_gets_progress_and_colour_unless_told_not_to(toy):
    shown = on_a_terminal("export", toy())
    assert "Verifying" in shown
    assert "\x1b[32m" in shown
    assert "\x1b[32m" not in on_a_terminal("export", toy(), NO_COLOR="1")


@pytest.mark.slow
@pytest.mark.parametrize("words", [["export", "--bogus"], ["export"], ["exprot"], ["export", "x", "--dim", "x"]])
def test_a_wrong_command_line_still_gives_json(words):
    code, document = cli_json(*words)
    assert (code, document["status"], document["warnings"]) == (2, "usage", [])
    assert document["problems"][0]["message"]


@pytest.mark.slow
def test_a_plugin_that_crashes_gives_no_traceback(toy):
    code, document = cli_json("export", toy(activation="("))
    assert (code, codes(document["problems"])) == (1, ["internal_error"])
    assert document["verification"]["max_error"] is None


@pytest.mark.slow
def test_control_characters_in_a_name_are_shown_not_obeyed(tmp_path):
    done = cli("export", "\x1b[2Jnet\n.pb", cwd=tmp_path)
    assert done.stderr.startswith("error: \\x1b[2Jnet\\n.pb: no such file")


@pytest.mark.slow
@pytest.mark.parametrize("words", [[], *([name] for name in _COMMANDS)], ids=str)
def test_help_imports_nothing_heavy(words):
    done = cli(*words, "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "onnx", "torch", "rich"}


@pytest.mark.slow
def test_the_overview_has_the_first_line_of_each_commands_help():
    overview = cli("--help").stdout
    for name, summary in _COMMANDS.items():
        assert import_module(f"onnxport._cli.{name}").command.help.splitlines()[0] == summary
        assert f"{name:8}  {summary[:20]}" in overview


@pytest.mark.slow
def test_version_and_completion():
    assert onnxport.__version__ in cli("--version").stdout
    asking = {"_ONNXPORT_COMPLETE": "bash_complete", "COMP_WORDS": "onnxport export --from ca", "COMP_CWORD": "3"}
    assert cli(env=asking).stdout.split() == ["plain,caffe", "plain,caffe2"]


def test_every_public_name_exists():
    assert all(getattr(onnxport, name) for name in onnxport.__all__)
