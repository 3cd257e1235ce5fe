"""The names under which clients look for a task's graphs, their weights and their cache."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx

from onnxport._base.open_files import move, release
from onnxport._base.problems import InvalidError
from onnxport._base.specs import BATCH
from onnxport._formats.onnx_file import graphs, tensors_in
from onnxport._formats.writer import data_path

MODEL, ENCODER, DECODER = "model.onnx", "encoder_model.onnx", "decoder_model_merged.onnx"
PAST, PRESENT, BRANCH = "past_key_values", "present", "use_cache_branch"
STATES = ("conv", "recurrent", "ssm")
"""The kinds of state that a layer may keep beside keys and values."""
CONFIG = "config.json"
SUBFOLDER = "onnx"
SUFFIXES = {"fp16": "_fp16", "int8": "_quantized", "int4": "_q4"}
"""What Transformers.js adds to a graph's name for each precision. It calls them fp16, q8 and q4."""
_JS_SETTINGS, _JS_DATA = "transformers.js_config", "use_external_data_format"
_PAST_NAME = re.compile(rf"{PAST}|past(_(?:{'|'.join(STATES)})(?=\.))")
_STATE_NAME = re.compile(rf"({PAST}|{PRESENT})\.(\d+)\.({'|'.join(STATES)})")


def is_past(name: str | None) -> bool:
    return bool(_PAST_NAME.match(name or ""))


def present_of(past: str) -> str:
    """The output that is fed to this input at the next step."""
    return _PAST_NAME.sub(rf"{PRESENT}\1", past, count=1)


def rename_for_transformers_js(graph: onnx.GraphProto) -> None:
    """It makes the first step's cache from the inputs' shapes, and gives a size only to the axis `batch_size`."""
    names = {}
    for info in (*graph.input, *graph.output):
        if found := _STATE_NAME.fullmatch(info.name):
            names[info.name] = info.name = f"{'past' if found[1] == PAST else PRESENT}_{found[3]}.{found[2]}"
        for dim in (dim for dim in info.type.tensor_type.shape.dim if dim.dim_param == BATCH):
            dim.dim_param = "batch_size"
    for node in (node for part in graphs(graph) for node in part.node) if names else ():
        node.input[:], node.output[:] = ([names.get(n, n) for n in side] for side in (node.input, node.output))


def place_of(graph: str, layout: str | None) -> str:
    return f"{SUBFOLDER}/{graph}" if layout else graph


def weights_of(graph: str) -> str:
    """From the Hub, optimum and Transformers.js fetch external weights under this name alone."""
    return f"{graph}_data"


def arrange(stage: Path, places: Mapping[str, str], home: Path | None = None) -> None:
    """Move each graph at the top of `stage` to its place, and make the settings say so.

    `home` has the settings, if those are to be in `stage` only when they change.
    """
    release(stage)
    has_data = {Path(place).name: _move_graph(stage / name, stage / place) for name, place in places.items()}
    is_nested = any(place.startswith(f"{SUBFOLDER}/") for place in places.values())
    config = _read((home or stage) / CONFIG)
    settings = dict(config.get(_JS_SETTINGS) or {})
    if settings or is_nested or any(has_data.values()):
        earlier = settings[_JS_DATA] if isinstance(settings.get(_JS_DATA), dict) else {}
        external = {name: 1 for name, count in (earlier | has_data).items() if count}
        settings = {"dtype": "fp32"} | settings | {_JS_DATA: external}  # a browser would ask for q8
    if config and settings != config.get(_JS_SETTINGS, {}):
        _write(stage / CONFIG, config | {_JS_SETTINGS: settings})


def without_client_settings(config: Mapping[str, object]) -> dict[str, object]:
    """A published model's may describe other graphs than ours."""
    return {key: value for key, value in config.items() if key != _JS_SETTINGS}


def _move_graph(source: Path, target: Path) -> bool:
    """Returns whether it has external weights."""
    target.parent.mkdir(exist_ok=True)
    if has_data := data_path(source).exists():
        model = onnx.load(source, load_external_data=False)
        for entry in (entry for tensor in tensors_in(model) for entry in tensor.external_data):
            if entry.key == "location":
                entry.value = weights_of(target.name)
        source.write_bytes(model.SerializeToString())
        move(data_path(source), target.with_name(weights_of(target.name)))
    if source != target:
        move(source, target)
    return has_data


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        message = f"the folder's {path.name} cannot be read ({error}). Mend it, or export the folder again."
        raise InvalidError("bad_config", message) from None


def _write(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
