"""Convert trained models to ONNX, check them and run them.

The names in `__all__`, here and in `onnxport.plugin`, `onnxport.graph` and `onnxport.testing`, are the public
interface. Everything else is private.
"""

from importlib import import_module

from onnxport._version import __version__

TYPE_CHECKING = False  # importing typing for this would slow `--help`
if TYPE_CHECKING:
    from onnxport._base.problems import OnnxportError, Problem, Report
    from onnxport._commands.bench import BenchReport, bench
    from onnxport._commands.capture import CaptureReport, capture
    from onnxport._commands.check import CheckReport, check
    from onnxport._commands.compare import CompareReport, compare
    from onnxport._commands.export import ExportReport, export
    from onnxport._commands.inspect import InspectReport, inspect
    from onnxport._commands.optimize import OptimizeReport, optimize
    from onnxport._commands.run import RunReport, run
    from onnxport._commands.scan import ScanReport, scan
    from onnxport._commands.smoke import SmokeReport, smoke

__all__ = [
    "BenchReport",
    "CaptureReport",
    "CheckReport",
    "CompareReport",
    "ExportReport",
    "InspectReport",
    "OnnxportError",
    "OptimizeReport",
    "Problem",
    "Report",
    "RunReport",
    "ScanReport",
    "SmokeReport",
    "__version__",
    "bench",
    "capture",
    "check",
    "compare",
    "export",
    "inspect",
    "optimize",
    "run",
    "scan",
    "smoke",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import on first use, so that starting the command line does not load onnx."""
        if name in ("OnnxportError", "Problem", "Report"):
            return getattr(import_module("onnxport._base.problems"), name)
        if name in __all__:  # a command, or its report
            return getattr(import_module(f"onnxport._commands.{name.removesuffix('Report').lower()}"), name)
        raise AttributeError(f"module 'onnxport' has no attribute {name!r}")
