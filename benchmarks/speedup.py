"""How much faster DistilBERT runs in ONNX Runtime than in eager PyTorch: `python -m benchmarks.speedup`.

Further arguments go to `onnxport bench`, such as `--batch 8` or `--runtime onnxruntime,openvino`.
"""

import subprocess
import sys
import tempfile

SOURCE = "hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english"
COMMANDS = (
    ["export", SOURCE, "-o", "distilbert.onnx"],
    ["bench", "distilbert.onnx", "--source", SOURCE, "--dim", "sequence=128", "--repeats", "60", *sys.argv[1:]],
)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        for words in COMMANDS:
            print("$ onnxport", *words, flush=True)
            if code := subprocess.run([sys.executable, "-m", "onnxport", *words], cwd=folder).returncode:
                return code
    return 0


if __name__ == "__main__":
    sys.exit(main())
