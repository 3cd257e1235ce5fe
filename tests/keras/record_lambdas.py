"""Have each Python marshal some functions, as Keras saves a Lambda: python -m tests.keras.record_lambdas

The Pythons come from conda-forge, into a temporary folder.
"""

import json
import subprocess
import tempfile
from pathlib import Path

from onnxport._process.envs import conda

RECORDED = Path(__file__).with_name("lambdas.json")
PYTHONS = ("2.7", "3.5", "3.6", "3.7", "3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14")

PLAIN = {
    "scaling": "f = lambda x: x / 127.5 - 1",
    "powers": "f = lambda x: -(2 - x) ** 2 * 1e-3 + 2 ** x + x * -1 + 70000",
    "slices": "f = lambda x: x[:, 1:, ::-1][..., None, 0] + x[:, -1:, :1] * x[0:][:2000][:, :1, -1:]",
    "a default": "f = lambda x, scale=0.25: x * scale",
    "a closure": "f = (lambda low, high: lambda x: (x - low) / (high - low))(2, 7.0)",
    "two inputs": "def f(xs):\n a, b = xs\n c = a * b\n c += a\n c /= 4\n return c - xs[-1]",
}
OLD_DIVISION = "f = lambda x, n=7: x * (n / 2)"
OTHERS = {
    "a call": "f = lambda x: K.sum(x, axis=1)",
    "a method": "f = lambda x: x.sum()",
    "a global": "f = lambda x: x * SCALE",
    "a branch": "f = lambda x, on=1: x if on else -x",
    "a loop": "def f(x):\n for i in (1, 2):\n  x = x * i\n return x",
    "a comparison": "f = lambda x: x > 0",
    "a remainder": "f = lambda x: x % 2",
    "a constant": "f = lambda x: 1",
    "text": "f = lambda x: x * 'a'",
    "the mask": "f = lambda x, mask=None: x * 2",
}
SOURCES = {**PLAIN, "old division": OLD_DIVISION, **OTHERS}

_DUMP = """
import base64, json, marshal, sys
found = {}
for name, source in json.loads(sys.argv[1]).items():
    scope = {}
    exec(compile(source, "model.py", "exec"), scope)
    f = scope["f"]
    code = marshal.dumps(f.__code__)
    text = code.decode("raw_unicode_escape") if sys.version_info < (3, 6) else base64.b64encode(code).decode()
    found[name] = [text, f.__defaults__, f.__closure__ and [cell.cell_contents for cell in f.__closure__]]
print(json.dumps(found, sort_keys=True))
"""


def main():
    recorded = {}
    for version in PYTHONS:
        with tempfile.TemporaryDirectory() as folder:
            conda.create(prefix := Path(folder, "python"), [f"python={version}"], ())
            words = [prefix / "bin" / "python", "-c", _DUMP, json.dumps(SOURCES)]
            recorded[version] = json.loads(subprocess.run(words, capture_output=True, check=True).stdout)
    lines = [f"{json.dumps(version)}: {json.dumps(functions)}" for version, functions in recorded.items()]
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
