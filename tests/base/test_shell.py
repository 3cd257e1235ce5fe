import json
import os
import shutil
import subprocess
import sys

import pytest

from onnxport._base.shell import current_shell, spell

AWKWARD = ["plain", "two words", "a,b", "it's", "key='x'", "a&b|c>d^", "$HOME", "%PATH%", "C:\\my dir\\", "(x)", "é"]
ECHO = [sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]


@pytest.mark.parametrize(
    ("shell", "line"),
    [
        ("posix", r"""'C:\My Python\python.exe' -o 'C:\out.onnx' x=batch,3 'it'"'"'s'"""),
        ("cmd", r'''"C:\My Python\python.exe" -o C:\out.onnx "x=batch,3" "it's"'''),
        ("powershell", r"""& 'C:\My Python\python.exe' -o C:\out.onnx 'x=batch,3' 'it''s'"""),
    ],
)
def test_each_shell_has_its_own_quotes(shell, line):
    assert spell([r"C:\My Python\python.exe", "-o", r"C:\out.onnx", "x=batch,3", "it's"], shell) == line


@pytest.mark.slow
def test_the_system_shell_reads_back_the_same_words():
    words = [*AWKWARD, 'say "hi"', ""]
    line = spell([*ECHO, *words], "cmd" if os.name == "nt" else "posix")
    assert json.loads(subprocess.check_output(line, shell=True)) == words


@pytest.mark.slow
@pytest.mark.skipif(os.name != "nt" or not shutil.which("pwsh"), reason="needs PowerShell 7 on Windows")
def test_powershell_reads_back_the_same_words():
    line = spell([*ECHO, *AWKWARD], "powershell")
    assert json.loads(subprocess.check_output(["pwsh", "-NoProfile", "-Command", line])) == AWKWARD


@pytest.mark.slow
def test_the_shell_that_started_us_is_found():
    if os.name != "nt":
        assert current_shell() == "posix"
        return
    program = "from onnxport._base.shell import current_shell; print(current_shell())"
    assert subprocess.check_output(spell([sys.executable, "-c", program], "cmd"), shell=True).strip() == b"cmd"
