"""Write docs/operators/*.md from the converter registries: python -m scripts.operator_tables"""

import inspect
from collections import defaultdict
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

from onnxport.graph._ops import Registry

FOLDER = Path(__file__).resolve().parent.parent / "docs" / "operators"
FRAMEWORKS = {
    "caffe": "Caffe",
    "caffe2": "Caffe2",
    "chainer": "Chainer",
    "cntk": "CNTK",
    "keras": "Keras",
    "mxnet": "MXNet",
}


def _table(heading: str, notes: Iterable[tuple[str, object, str]]) -> list[str]:
    """One row for the operators that share a converter or a reason."""
    groups = defaultdict(list)
    for name, shared, note in sorted(notes, key=lambda row: row[0].lower()):
        groups[shared, note.replace("|", "\\|")].append(f"`{name}`")
    rows = [f"| {', '.join(names)} | {note} |" for (_, note), names in groups.items()]
    return [f"| Operator | {heading} |", "|---|---|", *rows, ""]


def page(framework: str) -> str:
    ops: Registry = import_module(f"onnxport_{framework}.ops").ops
    lines = [
        f"# {FRAMEWORKS[framework]} operators",
        "",
        f"These {len(ops.converters)} operator types convert. [{framework}.md](../{framework}.md) covers sources and"
        " limits. `python -m scripts.operator_tables` writes this page from the converters.",
        "",
    ]
    lines += _table("Note", ((n, c, (inspect.getdoc(c) or "").partition("\n")[0]) for n, c in ops.converters.items()))
    if ops.refusals:
        lines += ["## Known, and refused", "", *_table("Reason", ((n, None, why) for n, why in ops.refusals.items()))]
    return "\n".join(lines)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in FRAMEWORKS:
        (FOLDER / f"{name}.md").write_text(page(name))
