"""Convert trained models to ONNX, check them and run them.

The names in `__all__`, here and in `onnxport.plugin`, are the public interface. Everything else is private.
"""

from importlib import import_module

from onnxport._version import __version__

TYPE_CHECKING = False  # importing typing for this would slow `--help`
if TYPE_CHECKING:
    from onnxport._bench.api import BenchReport, bench
    from onnxport._check.api import CheckReport, check
    from onnxport._compare.api import CompareReport, compare
    from onnxport._export.inspection import InspectReport, inspect
    from onnxport._export.pipeline import ExportReport, export
    from onnxport._problems import OnnxportError, Problem, Report
    from onnxport._run.api import RunReport, run
    from onnxport._smoke.api import SmokeReport, smoke

__all__ = [
    "BenchReport",
    "CheckReport",
    "CompareReport",
    "ExportReport",
    "InspectReport",
    "OnnxportError",
    "Problem",
    "Report",
    "RunReport",
    "SmokeReport",
    "__version__",
    "bench",
    "check",
    "compare",
    "export",
    "inspect",
    "run",
    "smoke",
]

_HOMES = {
    "_bench.api": ("BenchReport", "bench"),
    "_check.api": ("CheckReport", "check"),
    "_compare.api": ("CompareReport", "compare"),
    "_export.inspection": ("InspectReport", "inspect"),
    "_export.pipeline": ("ExportReport", "export"),
    "_problems": ("OnnxportError", "Problem", "Report"),
    "_run.api": ("RunReport", "run"),
    "_smoke.api": ("SmokeReport", "smoke"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import on first use, so that starting the command line does not load onnx."""
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"onnxport.{module}"), name)
        raise AttributeError(f"module 'onnxport' has no attribute {name!r}")
