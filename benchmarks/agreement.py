"""Export two full-size networks with --portable and compare all eight runtimes: python -m benchmarks.agreement

Needs the `pytorch` extra and `onnxport env install caffe2 cntk mxnet opencv openvino tensorflow tvm`.
The weights are seeded.
Prints a Markdown table, and exits 1 unless every runtime agrees on both.
"""

import sys
import tempfile
from pathlib import Path

import onnxport
from benchmarks.cases import caffe2

RUNTIMES = ("onnxruntime", "opencv", "openvino", "tensorflow", "tvm", "mxnet", "caffe2", "cntk")
TIME_LIMIT = 1800  # TVM's untuned convolutions are slow


def progress(stage: str) -> None:
    print(f"  {stage}", file=sys.stderr)


def caffenet(output: Path) -> onnxport.ExportReport:
    folder = output.parent
    caffe2.build(folder)
    files = {"predict": folder / "predict_net.pb", "init": folder / "init_net.pb"}
    return onnxport.export(None, output, **files, inputs="data=batch,3,227,227", portable=True, verify="require")


def vgg19(output: Path) -> onnxport.ExportReport:
    return onnxport.export("vgg19", output, framework="pytorch", weights="none", portable=True, verify="require")


NETWORKS = {"CaffeNet from Caffe2": caffenet, "VGG-19 from PyTorch": vgg19}


def agreement(title: str) -> onnxport.CompareReport:
    print(title, file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model.onnx")
        NETWORKS[title](model).raise_for_status()
        report = onnxport.compare(model, runtimes=RUNTIMES, dims={"batch": 1}, time_limit=TIME_LIMIT, progress=progress)
    for problem in report.problems + report.warnings:
        progress(problem.message)
    return report


def main() -> int:
    reports = [agreement(title) for title in NETWORKS]
    print(f"| Runtime | Version | {' | '.join(NETWORKS)} |")
    print("|---" * (2 + len(NETWORKS)) + "|")
    for rows in zip(*(report.runtimes for report in reports), strict=False):
        cells = [row.status if row.max_error is None else f"{row.status}, {row.max_error:.1e}" for row in rows]
        print(f"| {rows[0].name} | {rows[0].version} | {' | '.join(cells)} |")
    return 0 if all(report.ok for report in reports) else 1


if __name__ == "__main__":
    sys.exit(main())
