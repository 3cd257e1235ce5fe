import json
import os
import subprocess
import sys

import pytest

from onnxport._base.shell import shell_words

pytestmark = pytest.mark.slow

AWKWARD = ["plain", "two words", "a,b", "it's", "key='x'", "a&b|c>d^", "$HOME", "50%", "C:\\my dir\\", "(x)", "é"]
ECHO = [sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]


def read_back(words):
    return json.loads(subprocess.check_output(shell_words([*ECHO, *words]), shell=True))


def test_the_system_shell_reads_back_the_same_words():
    words = [*AWKWARD, ""]
    assert read_back(words) == words


@pytest.mark.skipif(os.name == "nt" and "WINEPREFIX" in os.environ, reason="Wine's cmd ignores ^ before % and quotes")
def test_a_variable_and_double_quotes_stay_text():
    words = ["%PATH%", 'say "hi"']
    assert read_back(words) == words
