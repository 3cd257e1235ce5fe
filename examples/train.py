"""Train the example classifiers, each in its own framework, and record what they answer.

    pip install ".[pytorch]" scikit-learn
    onnxport env install caffe caffe2 chainer cntk keras mxnet
    python examples/train.py [FRAMEWORK...]

Each folder's `train_worker.py` runs in its framework's interpreter. It is given the training batches and the test
images, saves the model beside itself, and returns the saved model's probabilities for the test images.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from onnxport._process import workers
from onnxport._process.envs import store

EXAMPLES = Path(__file__).resolve().parent
FRAMEWORKS = ("caffe", "caffe2", "chainer", "cntk", "keras", "mxnet", "pytorch")
NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
STEPS, BATCH, RECORDED = 1500, 32, 16


def make_request() -> tuple[dict[str, Any], Any]:
    """What every worker is given, and the test images' labels, which none is."""
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    train, test, train_labels, test_labels = train_test_split(images, digits.target.astype(np.int32), random_state=0)
    batches = np.random.default_rng(0).integers(len(train), size=(STEPS, BATCH))
    request = {"images": train[batches], "labels": train_labels[batches], "test": test, "rate": 0.03, "momentum": 0.9}
    return request, test_labels


def train(framework: str) -> None:
    request, labels = make_request()
    folder = EXAMPLES / framework
    interpreter = workers.Interpreter(Path(sys.executable)) if framework == "pytorch" else store.require(framework)
    probabilities = workers.call(interpreter, folder / "train_worker.py", request)
    np.savez(folder / "io.npz", **{"in/image": request["test"][:RECORDED], "out/prob": probabilities[:RECORDED]})
    right = np.count_nonzero(probabilities.argmax(axis=1) == labels)
    print(f"{framework}: {right} of {len(labels)} test images right ({right / len(labels):.1%})")


def save_samples(images: Any, labels: Any) -> None:
    """The true digits of the recorded images, their names, and a seven as a photo."""
    np.save(EXAMPLES / "truth.npy", np.int32(labels[:RECORDED]))
    (EXAMPLES / "labels.txt").write_text("\n".join(NAMES) + "\n")
    Image.fromarray(np.uint8((images[list(labels).index(7), 0] * 255).round())).save(EXAMPLES / "seven.png")


if __name__ == "__main__":
    request, labels = make_request()
    save_samples(request["test"], labels)
    for name in sys.argv[1:] or FRAMEWORKS:
        train(name)
