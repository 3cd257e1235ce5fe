"""Write docs/builder.md from the builder's code: python -m scripts.builder_reference"""

import ast
import inspect
import sys
import textwrap
from pathlib import Path

from onnxport.graph import Builder

PAGE = Path(__file__).resolve().parent.parent / "docs" / "builder.md"
HEADINGS = {
    "GraphBase": "Nodes, inputs and constants",
    "Shaping": "Moving data",
    "Sizes": "Dynamic sizes",
    "Arithmetic": "Arithmetic, reductions and products",
    "Windows": "Convolution, pooling and resizing",
    "Deformable": "Deformable convolution",
    "Builder": "Normalisation and loops",
}
INTRODUCTION = """# The builder

These are the methods of the `b` that [a converter](plugins.md#add-a-converter) is given.
`python -m scripts.builder_reference` writes this page from the code.

A `Dim` is a size or the name of a dynamic axis. A `Window(kernel, strides, begin, end, dilations=None)` has one entry
for each spatial axis in each of its fields, of which `begin` and `end` are the pads.
"""


def _entry(method: ast.FunctionDef) -> list[str]:
    arguments = ast.unparse(method.args).removeprefix("self").removeprefix(", ").replace("=", " = ")
    call = "" if method.decorator_list else f"({arguments})"
    signature = f"b.{method.name}{call} -> {ast.unparse(method.returns or ast.Constant(None))}"
    notes = [f"    # {line}" for line in (ast.get_docstring(method) or "").splitlines() if line]
    return [*textwrap.wrap(signature, 116, subsequent_indent=" " * 8), *notes]


def page() -> str:
    lines = [INTRODUCTION]
    for layer in reversed(Builder.__mro__[:-1]):
        module = ast.parse(inspect.getsource(sys.modules[layer.__module__])).body
        aliases = [ast.unparse(x) for x in module if isinstance(x, ast.Assign) and ast.unparse(x)[0].isupper()]
        (members,) = [x.body for x in module if isinstance(x, ast.ClassDef) and x.name == layer.__name__]
        methods = [x for x in members if isinstance(x, ast.FunctionDef) and not x.name.startswith("_")]
        entries = [*aliases, *[""] * bool(aliases), *(line for method in methods for line in _entry(method))]
        lines += [f"## {HEADINGS[layer.__name__]}", "", "```text", *entries, "```", ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
