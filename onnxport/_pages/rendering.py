"""From the document that `--json` prints to a page. The templates escape every value."""

from __future__ import annotations

import base64
import io
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from typing import Any

import jinja2
from markupsafe import Markup

from onnxport._base.durations import show_ms
from onnxport._base.problems import EXIT_CODES, OnnxportError, clipped, counted, printable, show_size
from onnxport._base.specs import show_shape
from onnxport._formats.metadata import in_brief
from onnxport._pages import charts
from onnxport._pages.verdicts import verdict_of
from onnxport._runtime.layers import Layer, grouped
from onnxport._smoke.results import WORDS
from onnxport._verify.criteria import show_agreement, show_growth
from onnxport._verify.similarity import show_similarity
from onnxport._version import __version__

_THUMBNAIL = (160, 120)


def render(command: str, command_line: str, document: Mapping[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("onnxport._pages"),
        autoescape=True,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    shows = {"size": show_size, "shape": show_shape, "similarity": show_similarity, "agreement": show_agreement}
    shows |= {"growth": show_growth, "error": charts.show_error, "ms": show_ms, "clipped": clipped}
    environment.filters |= shows | {"counted": counted, "thumbnail": _thumbnail, "grouped": _grouped, "brief": in_brief}
    environment.globals |= {"charts": charts, "verdict_of": verdict_of, "exit_codes": EXIT_CODES, "outcomes": WORDS}
    template = environment.get_template("page.html")
    return template.render(command=command, command_line=command_line, report=document, versions=_versions())


def _as_text(value: object) -> object:
    """Escaping leaves control characters, and those that turn the direction of the text round."""
    is_plain = isinstance(value, str) and not isinstance(value, Markup)
    return "\n".join(map(printable, str(value).split("\n"))) if is_plain else "" if value is None else value


def _versions() -> dict[str, str]:
    import onnx

    found = {"onnxport": __version__, "onnx": onnx.__version__}
    for name in ("onnxruntime", "onnxruntime-gpu"):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found | {"Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}"}


def _grouped(layers: Sequence[Mapping[str, Any]]) -> object:
    return grouped([Layer(**layer) for layer in layers])


def _thumbnail(sample: str) -> str | None:
    """As an address that holds the picture itself. A sample that is no photo has none."""
    from onnxport._inputs.photo_reading import open_photo

    with suppress(OnnxportError):
        (photo := open_photo(sample)).thumbnail(_THUMBNAIL)
        photo.info.clear()
        photo.save(content := io.BytesIO(), "JPEG", quality=75)
        return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
    return None
