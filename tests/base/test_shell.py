import json
import subprocess
import sys

import pytest

from onnxport._base.shell import shell_words

AWKWARD = ["plain", "two words", "a,b", "it's", "key='x'", "a&b|c>d^", "$HOME", "%PATH%", "C:\\my dir\\", "(x)", "é"]
ECHO = [sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]


@pytest.mark.slow
def test_the_system_shell_reads_back_the_same_words():
    words = [*AWKWARD, 'say "hi"', ""]
    line = shell_words([*ECHO, *words])
    assert json.loads(subprocess.check_output(line, shell=True)) == words
