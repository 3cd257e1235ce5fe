"""The instructions of plain arithmetic in each version of Python. Any other instruction refuses the function."""

from __future__ import annotations

from dataclasses import dataclass

from onnxport_keras.lambdas.marshalled import Layout


@dataclass(frozen=True)
class Python:
    layout: Layout
    opcodes: dict[int, str]
    has_short_instructions: bool = False
    """Before 3.6 an instruction is one byte, or three if it has an argument. Since then it is always two."""


_SHARED = {100: "constant", 124: "load", 125: "store", 83: "return", 25: "[]", 133: "slice", 102: "tuple"}
_SHARED |= {9: "nothing", 10: "nothing", 11: "negate", 92: "unpack"}
_UP_TO_3_10 = _SHARED | {136: "closure", 23: "+", 24: "-", 20: "*", 27: "/", 19: "**"}
_UP_TO_3_10 |= {55: "+", 56: "-", 57: "*", 29: "/", 67: "**"}
_PYTHON_2 = _UP_TO_3_10 | {21: "old /", 58: "old /", 30: "[:]", 31: "[a:]", 32: "[:b]", 33: "[a:b]"}
_UP_TO_3_12 = _SHARED | {0: "nothing", 151: "nothing", 149: "nothing", 122: "binary", 137: "load", 26: "[a:b]"}
_PYTHON_3_13 = {0: "nothing", 149: "nothing", 62: "nothing", 45: "binary", 4: "[a:b]", 5: "[]", 50: "slice"}
_PYTHON_3_13 |= {52: "tuple", 83: "constant", 84: "load", 85: "load", 88: "load load", 36: "return", 110: "store"}
_PYTHON_3_13 |= {111: "store load", 112: "store store", 42: "negate", 117: "unpack"}
_PYTHON_3_14 = {0: "nothing", 128: "nothing", 60: "nothing", 44: "binary", 1: "[a:b]", 49: "slice", 51: "tuple"}
_PYTHON_3_14 |= {82: "constant", 94: "integer", 83: "load", 84: "load", 86: "load", 87: "load load", 89: "load load"}
_PYTHON_3_14 |= {35: "return", 112: "store", 113: "store load", 114: "store store", 41: "negate", 119: "unpack"}

PYTHONS = (
    Python(Layout(4), _PYTHON_2, has_short_instructions=True),
    Python(Layout(5), _UP_TO_3_10, has_short_instructions=True),  # to 3.5
    Python(Layout(5), _UP_TO_3_10),  # 3.6 and 3.7
    Python(Layout(6), _UP_TO_3_10),
    Python(Layout(5, has_joined_names=True), _UP_TO_3_12),
    Python(Layout(5, has_joined_names=True), _PYTHON_3_13),
    Python(Layout(5, has_joined_names=True), _PYTHON_3_14),
)

BINARY = {0: "+", 5: "*", 8: "**", 10: "-", 11: "/", 13: "+", 18: "*", 21: "**", 23: "-", 24: "/", 26: "[]"}
"""From 3.11 one instruction does all of these, and its argument says which."""
