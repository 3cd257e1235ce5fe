"""The inputs of a Transformers model's bare `forward`, and which of its weights that call needs."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from onnxport._base.problems import log
from onnxport._base.specs import concrete, example_sizes
from onnxport.graph import BATCH, Dim
from onnxport.plugin import TensorSpec
from onnxport_pytorch.hub.examples import IMAGE_BATCH, SIDES, TEXT_BATCH, Examples, audio_examples, image_examples
from onnxport_pytorch.hub.processors import find_processor
from onnxport_pytorch.hub.repository import Repository
from onnxport_pytorch.hub.table import has_two_sides, main_input
from onnxport_pytorch.loading.loaded_model import LoadedModel

_SAMPLES = {"samples": 8000}


def parameters_of(model: torch.nn.Module) -> Collection[str]:
    return inspect.signature(model.forward).parameters


def describe_inputs(loaded: LoadedModel, repository: Repository) -> None:
    """Text, images, both as CLIP takes them, or sound. For anything else the user gives `--input`."""
    model: Any = loaded.module
    config, main, takes = model.config, main_input(type(model)), parameters_of(model)
    is_paired = has_two_sides(config) and {"input_ids", "pixel_values"} <= set(takes)
    inputs, (texts, photos) = [], (TEXT_BATCH, IMAGE_BATCH) if is_paired else (BATCH, BATCH)
    if main == "input_ids" or is_paired:
        has_segments = getattr(config, "type_vocab_size", 0) > 1
        names = ["input_ids", "attention_mask", *(["token_type_ids"] if has_segments else [])]
        inputs += [TensorSpec(name, (texts, "sequence"), "int64") for name in names if name in takes]
    if main == "pixel_values" or is_paired or ("pixel_values" in takes and hasattr(config, "projection_dim")):
        vision = getattr(config, "vision_config", None) or getattr(config, "encoder", None) or config
        size = getattr(vision, "image_size", None) or 224
        sides = (size, size) if isinstance(size, int) else tuple(size)
        inputs.append(TensorSpec("pixel_values", (photos, getattr(vision, "num_channels", 3), *sides)))
    if main in ("input_values", "input_features"):
        shape = _processed_shape(repository, main) or _sound_shape(config, main)
        inputs += [TensorSpec(main, shape)] if shape else []
        loaded.sizes = {"frames": 100} | _SAMPLES
    if inputs and config.is_encoder_decoder and "decoder_input_ids" in takes:
        inputs.append(TensorSpec("decoder_input_ids", (BATCH, "decoder_sequence"), "int64"))
    loaded.inputs = inputs
    if is_paired:
        loaded.sizes = {TEXT_BATCH: 3, IMAGE_BATCH: 2}


def free_image_size(loaded: LoadedModel, repository: Repository) -> None:
    """Where the processor gives other sizes than the configuration names, take any size if the model does."""
    first = loaded.inputs[0] if loaded.inputs else None
    if first is None or first.name != "pixel_values" or first.shape is None:
        return
    shape = _processed_shape(repository, "pixel_values")
    if shape is None or len(shape) != len(first.shape) or shape[-2:] == first.shape[-2:]:
        return
    inputs = [TensorSpec(first.name, (*first.shape[:-2], *SIDES)), *loaded.inputs[1:]]
    if results(loaded, inputs, SIDES):
        loaded.inputs, loaded.sizes = inputs, SIDES


def count_positions_from_the_text(loaded: LoadedModel) -> None:
    """A decoder's `forward` counts left padding among a text's positions. `generate()` does not, nor does the file."""
    model: Any = loaded.module
    if "position_ids" not in parameters_of(model):
        return
    ids = torch.tensor([[2, 3, 4]])
    try:
        with loaded.evaluating():
            own, from_zero = (model(input_ids=ids, position_ids=given)[0] for given in (None, torch.arange(3)[None]))
    except Exception:
        log.debug("the model does not take plain positions", exc_info=True)
        return
    if torch.equal(own, from_zero):  # RoBERTa and its kin count in a way of their own, which skips padding
        model.register_forward_pre_hook(_add_positions, with_kwargs=True)


def _add_positions(_model: object, arguments: object, keywords: dict[str, Any]) -> tuple[object, dict[str, Any]]:
    mask = keywords.get("attention_mask")
    if mask is None or mask.dim() != 2 or "position_ids" in keywords:
        return arguments, keywords
    positions = torch.arange(mask.shape[1], device=mask.device) - mask.float().argmax(1, keepdim=True)
    return arguments, keywords | {"position_ids": positions * (positions > 0)}


def _processed_shape(repository: Repository, main: str) -> tuple[Dim, ...] | None:
    is_image = main == "pixel_values"
    if (processor := find_processor(repository, "image" if is_image else "audio")) is None:
        return None
    try:
        examples: Examples = (image_examples if is_image else audio_examples)(processor)
    except Exception:
        log.debug("the model's processor failed", exc_info=True)
        return None
    return next((spec.shape for spec in examples.specs if spec.name == main), None)


def _sound_shape(config: Any, main: str) -> tuple[Dim, ...] | None:
    """From the configuration alone, for the families of Whisper, of AST and of wav2vec 2.0."""
    if not hasattr(config, "num_mel_bins"):
        return (BATCH, "samples") if main == "input_values" else None
    if hasattr(config, "max_source_positions"):
        return BATCH, config.num_mel_bins, 2 * config.max_source_positions
    return (BATCH, config.max_length, config.num_mel_bins) if main == "input_values" else None


def are_spare(loaded: LoadedModel, names: Sequence[str]) -> bool:
    """Whether these weights have no effect on the results, like the vector that masks speech in training.

    They are left as NaN, so that they cannot reach a graph unnoticed.
    """
    weights, found = loaded.module.state_dict(), []
    for fill in (0.0, torch.nan):
        for weight in (weights[name] for name in names if name in weights):
            weight.fill_(fill if weight.is_floating_point() else fill != 0)
        found.append(results(loaded, loaded.inputs, dict(loaded.sizes)))
    return bool(found[0]) and len(found[0]) == len(found[1]) and all(map(torch.equal, *found))


def results(loaded: LoadedModel, specs: Sequence[TensorSpec], sizes: dict[str, int]) -> list[torch.Tensor]:
    """The model's tensors for one small input, the same each time. There are none if it fails."""
    model: Any = loaded.module
    sizes, feed = example_sizes(specs, sizes) | {BATCH: 1}, {}
    for spec in specs:
        name, ramp = str(spec.name), torch.ones(concrete(spec, sizes)).cumsum(-1)
        if spec.dtype == "int64":
            feed[name] = (ramp % 3 + 1 if name.endswith("input_ids") else ramp > 0).long()
        else:
            feed[name] = ramp.sin().to(model.dtype)
    try:
        with loaded.evaluating():
            return [leaf for leaf in pytree.tree_leaves(model(**feed)) if isinstance(leaf, torch.Tensor)]
    except Exception:
        log.debug("the model does not run on %s", specs, exc_info=True)
        return []
