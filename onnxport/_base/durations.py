"""Showing a time. This module is loaded for `--help`, so it imports nothing."""

from __future__ import annotations


def show_ms(ms: float | None) -> str:
    return "" if ms is None else f"{ms:,.{3 if ms < 1 else 2 if ms < 100 else 0}f} ms"
