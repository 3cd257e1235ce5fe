"""The masks that Keras attaches to tensors. True marks a step that counts."""

from __future__ import annotations

from onnxport.graph import Value


class Masks:
    """By the tensors' names. Keras 3 also adds and removes masks afterwards, so it matters which tensors are one."""

    def __init__(self) -> None:
        self._masks: dict[str, Value | None] = {}
        self._originals: dict[str, str] = {}

    def get(self, tensor: str) -> Value | None:
        return self._masks.get(self._originals.get(tensor, tensor))

    def set(self, tensor: str, mask: Value | None) -> None:
        self._masks[self._originals.get(tensor, tensor)] = mask

    def join(self, tensor: str, original: str) -> None:
        """Say that a layer returned its input itself."""
        self._originals[tensor] = self._originals.get(original, original)
