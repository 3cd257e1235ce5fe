"""Finding which libraries a Python file uses, without running it. The file may be Python 2."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from onnxport._base.problems import StrPath
from onnxport._formats.sniff import head

_IMPORT = re.compile(rb"(?:^|[;\r\n\xbf])[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+\(?\s*([\w., \t]*)")
_MOST_BYTES, _MOST_FILES = 1 << 18, 200


def uses_library(file: StrPath, libraries: Collection[str], *, rivals: Collection[str] = ()) -> bool:
    """Whether the file, or a file of the user's that it imports, imports one of the libraries before any rival."""
    level, seen = [Path(file).absolute()], set[Path]()
    roots = [level[0].parent, Path.cwd()]
    while level and len(seen) < _MOST_FILES:
        seen.update(level)
        imported = [(path, name) for path in level for name in _imports(path)]
        if found := {name.partition(".")[0] for _, name in imported} & {*libraries, *rivals}:
            return not found.isdisjoint(libraries)
        own = (other for path, name in imported for other in module_files(name, roots, path))
        level = [path for path in dict.fromkeys(own) if path not in seen]
    return False


def _imports(file: Path) -> Iterator[str]:
    for package, names in _IMPORT.findall(head(file, _MOST_BYTES)):
        prefix = package.decode() + "." * (package.strip(b".") != b"")
        yield from (prefix + name for name in re.findall(r"(?:^|,)\s*([\w.]+)", names.decode()) or [""])


def module_files(name: str, roots: Collection[Path], importer: Path | None = None) -> Iterator[Path]:
    """Those that are run to import a dotted name from below one of the `roots`, or from beside the `importer`."""
    dots, words = len(name) - len(name.lstrip(".")), name.strip(".").split(".")
    starts = importer.parents[dots - 1 : dots] if dots and importer else roots
    for start, count in itertools.product(starts, range(len(words))):
        folder = start.joinpath(*words[: count + 1])
        yield from (path for path in (folder / "__init__.py", Path(f"{folder}.py")) if path.is_file())
