"""The process through which `-v` shows what libraries print. Their lines may quote a model's names.

It is a process, and not a thread, so that native code which holds Python's lock cannot block it, and so that the last
lines before a crash are still shown.
"""

from __future__ import annotations

import sys

from onnxport._base.problems import log_line

if __name__ == "__main__":
    with open(0, encoding="utf-8", errors="backslashreplace") as lines:
        for line in lines:
            print(log_line(line.rstrip("\n")), file=sys.stderr, flush=True)
