"""`inspect --snippet`: a whole program that calls a model, and needs no onnxport.

Each language has a template. Its lines between `%if PART` and `%end` stay only if the model needs that part, and its
line `%settings` becomes the model's constants.
"""

from __future__ import annotations

import base64
import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from onnxport._answers.classes import class_output, fitting_labels, scores_are_independent, slack_of
from onnxport._base.problems import Problem, UsageError, listing
from onnxport._base.specs import DTYPES, Array, TensorSpec, concrete, example_sizes
from onnxport._formats.metadata import Metadata, read_metadata
from onnxport._formats.onnx_file import OnnxFile, input_specs, output_specs
from onnxport._inputs.feeding import preparation_of
from onnxport._verify.outputs import Outputs

_PART = re.compile(r"^%if (\w+)\n(.*?)^%end\n", re.MULTILINE | re.DOTALL)


def snippet(file: OnnxFile, language: str, warnings: list[Problem]) -> str:
    inputs, outputs, metadata = input_specs(file.model), output_specs(file.model), read_metadata(file.model)
    known = [dtype for dtype in DTYPES if language == "python" or dtype != "float16"]
    if odd := [str(spec) for spec in (*inputs, *outputs) if spec.dtype not in known]:
        message = f"a caller in {language} cannot be written for {listing(odd)}."
        raise UsageError("unsupported_input", message, advice="Follow ONNX Runtime's own guide.", file=file.path)
    settings: dict[str, object] = {"MODEL": file.path.as_posix()}
    settings |= _photo_settings(inputs, metadata, warnings) or {"INPUTS": {spec.name: spec.dtype for spec in inputs}}
    settings |= _class_settings(file, outputs, metadata, is_photo="INPUT" in settings)
    parts = ["photo" if "INPUT" in settings else "arrays", "classes" if "OUTPUT" in settings else "figures"]
    parts += ["mean_image"] * ("MEAN_IMAGE" in settings) + ["photo_mean"] * ("MEAN" in settings)
    return _filled(language, parts, settings)


def _photo_settings(inputs: Sequence[TensorSpec], metadata: Metadata, warnings: list[Problem]) -> dict[str, object]:
    """Nothing, unless the model takes a photo alone and says how to prepare it."""
    from onnxport._inputs.photo import fitted_mean, layout_of  # Pillow is slow to import

    try:
        preparation, layout = preparation_of(inputs, metadata, {}), layout_of(inputs[0])
    except UsageError as error:
        if error.problems[0].code != "not_an_image_model":
            raise
        return {}
    steps, mean_image = preparation.preprocessing, preparation.mean_image
    is_known = metadata.preprocessing or inputs[0].dtype == "uint8"
    if not (steps and is_known and len(inputs) == 1 and (mean_image is None or steps.size)):
        if len(inputs[0].shape or ()) == 4:
            message = "the caller takes arrays, since the model does not say how to make its inputs from a photo alone."
            advice = "Store that with --preprocess or --scale, --mean and --std, in `export` or `optimize`."
            warnings.append(Problem("missing_preprocessing", f"{message} {advice}"))
        return {}
    settings: dict[str, object] = {"INPUT": inputs[0].name, "TYPE": inputs[0].dtype, "BATCH": list(layout.leading)}
    settings |= {"CHANNELS": "L" if layout.channels == 1 else steps.channels + "A" * (layout.channels == 4)}
    settings |= {"LAYOUT": {-3: "CHW", -1: "HWC", None: "HW"}[layout.channel_axis]}
    settings |= {"SIZE": steps.size and list(steps.size), "RESIZE": steps.resize and list(steps.resize)}
    settings |= {"INTERPOLATION": steps.interpolation, "SCALE": steps.scale}
    for name, values in (("MEAN", steps.mean), ("STD", steps.std)):
        settings[name] = [float(np.mean(values))] if layout.channels == 1 else list(np.resize(values, 3).tolist())
    if mean_image is not None and steps.size:
        mean = fitted_mean(mean_image, steps, layout, steps.size[::-1])
        mean = np.broadcast_to(mean, (*steps.size, min(layout.channels, 3))).astype("<f4")
        del settings["MEAN"]
        settings["MEAN_IMAGE"] = base64.b64encode(mean.tobytes()).decode()
    return settings


def _class_settings(
    file: OnnxFile, outputs: Sequence[TensorSpec], metadata: Metadata, *, is_photo: bool
) -> dict[str, object]:
    """Nothing, unless `run` too would show classes. A detector's rows and boxes are no scores."""
    shaped = [spec for spec in outputs if spec.shape is not None]
    sizes, graph = example_sizes(shaped, {}), Outputs(file.model)
    blanks = {str(spec.name): _blank(spec, concrete(spec, sizes), graph) for spec in shaped}
    if not (is_photo or metadata.labels) or (name := class_output(blanks, metadata.labels)) is None:
        return {}
    scores = blanks[name]
    labels = fitting_labels(metadata.labels, scores[0].size if scores.ndim > 1 else scores.size)
    if not labels and any(map(_may_be_boxes, shaped)):
        return {}
    settings = {"OUTPUT": name, "INDEPENDENT": scores_are_independent(file.model, name), "SLACK": slack_of(scores)}
    return settings | {"LABELS": list(labels or ())}


def _blank(spec: TensorSpec, shape: Sequence[int], graph: Outputs) -> Array:
    """Stands for an output's values: equal probabilities for each sample after a softmax, and otherwise zeros."""
    is_softmax = graph.maker_of(str(spec.name)).op_type == "Softmax"
    value = 1 / max(1, math.prod(shape[len(shape) > 1 :])) if is_softmax else 0
    return np.broadcast_to(np.array(value, spec.dtype), shape)


def _may_be_boxes(spec: TensorSpec) -> bool:
    shape = spec.shape or (0,)
    return shape[-1] in (4, 6, 7) and (len(shape) > 2 or str(shape[0]).startswith("?"))


def _filled(language: str, parts: Collection[str], settings: Mapping[str, object]) -> str:
    """Every name from the model is a literal in ASCII, so that it stays text in the program and on a terminal."""
    template = Path(__file__).with_name(f"{language}.txt").read_text(encoding="utf-8")
    template = _PART.sub(lambda part: part[2] if part[1] in parts else "", template)
    spell, line = (ascii, "{} = {}") if language == "python" else (json.dumps, "const {} = {};")
    constants = "\n".join(line.format(name, spell(value)) for name, value in settings.items())
    return template.replace("%settings", constants.replace("##", r"#\u0023"))
