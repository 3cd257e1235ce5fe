"""Runs a recipe's probe."""

from typing import Any, Dict


def main(probe: str) -> Dict[str, Any]:
    found: Dict[str, Any] = {}
    exec(probe, found)
    return {"version": str(found["version"]), "devices": list(found.get("devices", ["cpu"]))}
