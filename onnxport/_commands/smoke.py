"""The `smoke` command."""

from __future__ import annotations

from onnxport._base.arguments import takes_fields_of
from onnxport._commands.check import check
from onnxport._commands.compare import compare
from onnxport._commands.export import export
from onnxport._commands.optimize import optimize
from onnxport._pages.writing import writes_page
from onnxport._smoke.child import Commands
from onnxport._smoke.results import SmokeReport
from onnxport._smoke.suite import SmokeOptions, run_suite

__all__ = ["COMMANDS", "SmokeReport", "smoke"]

COMMANDS = Commands(export=export, optimize=optimize, check=check, compare=compare)


@writes_page
@takes_fields_of(SmokeOptions)
def smoke(options: SmokeOptions) -> SmokeReport:
    """Export, check and verify each model of a manifest. The arguments are the options of `onnxport smoke`.

    `select` is `-k`. Ctrl-C stops the models, and the report comes back with the status "interrupted".
    """
    return run_suite(options, COMMANDS, watch=lambda _: None)
