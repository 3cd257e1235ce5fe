"""Tiny stand-ins for the reader's own files, under the names that the docs' commands give them."""

import io
import json
import shutil
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image

from tests.caffe.building import caffemodel, declare, layer
from tests.caffe2 import nets
from tests.keras.files import dense, entrance, functional, write_hdf5
from tests.mxnet.files import archive, params, symbol
from tests.optimize.models import normal, save

EXAMPLES = Path(__file__).parents[2] / "examples"
CLASSES = 10
KERNEL, BIAS = normal(CLASSES, 3, 3, 3, scale=0.002), np.linspace(-1, 1, CLASSES, dtype=np.float32)
"""Of the one convolution in each classifier. Global average pooling follows it."""

CONVOLUTION = layer("Convolution", f"num_output: {CLASSES} kernel_size: 3", "data", "conv", name="conv")
POOLING = layer("Pooling", "pool: AVE global_pooling: true", "conv", "scores")
TORCH_CODE = """
import torch

def Net(num_classes=10):
    layers = torch.nn.Conv2d(3, num_classes, 3), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()
    return torch.nn.Sequential(*layers)
"""
CHAINER_CODE = """
import chainer

def MyNet(n_out):
    return chainer.links.Linear(784, n_out)
"""


def write(content):
    return lambda path: path.write_bytes(content if isinstance(content, bytes) else content.encode())


def arrays(**named):
    """The content of a `.npz` file."""
    np.savez(buffer := io.BytesIO(), **named)
    return write(buffer.getvalue())


def photo(path, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), np.uint8)
    Image.fromarray(pixels).resize((60, 50)).save(path)


def photos(path):
    path.mkdir()
    for seed in range(16):
        photo(path / f"{seed}.png", seed)


def labelled_photos(path):
    for seed in range(CLASSES):
        (path / str(seed)).mkdir(parents=True)
        photo(path / str(seed) / "photo.png", seed)


def classifier(path, size=224, **metadata):
    text = f"""g (float[batch, 3, {size}, {size}] data) => (float[batch, {CLASSES}] scores) {{
        conv = Conv <kernel_shape = [3, 3]> (data, kernel, bias)
        pooled = GlobalAveragePool (conv)
        scores = Flatten (pooled)
    }}"""
    path.parent.mkdir(exist_ok=True)
    save(path, text, opset=9, ir=4, metadata=metadata, kernel=KERNEL, bias=BIAS)


def exported_classifier(path):
    """It says how to prepare a photo, as a model from a zoo does."""
    steps = {"size": [224, 224], "scale": 1 / 255}
    classifier(path, **{"onnxport.format": "1", "onnxport.preprocessing": json.dumps(steps)})


def detector(path):
    text = """g (float[1, 3, 300, 300] data) => (float[1, 1, 1, 7] rows) {
        mean = ReduceMean <keepdims = 0> (data)
        nothing = Sub (mean, mean)
        rows = Add (found, nothing)
    }"""
    save(path, text, found=np.float32([[[[0, 1, 0.9, 0.1, 0.1, 0.5, 0.5]]]]))


def torch_weights(path):
    import torch

    torch.save({"0.weight": torch.from_numpy(KERNEL), "0.bias": torch.from_numpy(BIAS)}, path)


def cntk_tagger(path):
    from tests.cntk.recorded import MODELS

    fixture = MODELS["ragged_attention"]
    path.write_bytes(fixture.files[fixture.options["source"]])


def own_code(path):
    """Chainer's page and PyTorch's pages both call the reader's file `net.py`."""
    path.write_text(CHAINER_CODE if Path("snapshot_iter_6000").exists() else TORCH_CODE)


CAFFE_WEIGHTS = write(caffemodel(conv=[KERNEL, BIAS]))
MXNET_SYMBOL = symbol(("Convolution conv data w b", {"kernel": (3, 3), "num_filter": CLASSES}))
MXNET_WEIGHTS = params({"arg:w": KERNEL, "arg:b": BIAS})
MXNET_SHAPES = json.dumps([{"name": "data", "shape": [1, 3, 8, 8]}]).encode()
LABELS = write("".join(f"class {letter}\n" for letter in "abcdefghij"))

WRITERS = {
    "deploy.prototxt": write(declare(data=(1, 3, 32, 32)) + CONVOLUTION + POOLING),
    "deploy.tpl.prototxt": write(
        'input: "data" input_shape { dim: 1 dim: 3 dim: $HEIGHT dim: $WIDTH }\n' + CONVOLUTION
    ),
    "net.caffemodel": CAFFE_WEIGHTS,
    "predict_net.pb": write(nets.encode([nets.op("Conv", "data w b", "y", kernel=3)], ["data", "w", "b"], ["y"])),
    "init_net.pb": write(nets.encode([nets.fill("w", KERNEL), nets.fill("b", BIAS)])),
    "ResNet152_ImageNet_CNTK.model": partial(shutil.copy, EXAMPLES / "cntk/digits.model"),
    "tagger.model": cntk_tagger,
    "model.h5": partial(shutil.copy, EXAMPLES / "keras/digits.h5"),
    "model.json": write(json.dumps(functional(entrance(), dense()))),
    "weights.h5": write_hdf5,
    "model-symbol.json": write(MXNET_SYMBOL),
    "model-0000.params": write(MXNET_WEIGHTS),
    "model.tar.gz": write(
        archive({"m-symbol.json": MXNET_SYMBOL, "m-0000.params": MXNET_WEIGHTS, "model-shapes.json": MXNET_SHAPES})
    ),
    "snapshot_iter_6000": arrays(**{"updater/model:main/W": normal(CLASSES, 784), "updater/model:main/b": BIAS}),
    "net.py": own_code,
    "train.py": write(TORCH_CODE),
    "demo.py": write(f"{TORCH_CODE}\ntorch.manual_seed(0)\nNet().eval()(torch.rand(1, 3, 8, 8))"),
    "net.pt": torch_weights,
    "best.pth": torch_weights,
    "batch.npz": arrays(x=normal(2, 3, 8, 8)),
    "short.npz": arrays(x=normal(2, 3, 8, 8)),
    "long.npz": arrays(x=normal(2, 3, 8, 12)),
    "samples.npz": arrays(data=np.abs(normal(2, 3, 224, 224)) * np.float32([0.1, 0.4]).reshape(2, 1, 1, 1)),
    "model.onnx": exported_classifier,
    "out.onnx": exported_classifier,
    "models/*.onnx": lambda path: classifier(path.with_name("first.onnx")),
    "resnet18.onnx": exported_classifier,
    "squeezenet.onnx": partial(classifier, size=227),
    "ssd.onnx": detector,
    "cat.jpg": photo,
    "street.jpg": photo,
    "photos/": photos,
    "val/": labelled_photos,
    "synset_words.txt": LABELS,
    "labelmap.prototxt": write('item { label: 0 display_name: "background" }\nitem { label: 1 display_name: "car" }\n'),
    "models.toml": write('[[model]]\nname = "digits"\nsource = "examples/cntk/digits.model"\n'),
}


def write_stand_ins(commands):
    """Write into the current folder the files that these commands, each a list of words, read but do not make."""
    needed, written = set(), set()
    for words in commands:
        written.update(word for before, word in pairwise(words) if before == "-o")
        needed |= {word.partition(":")[0] for word in words} - written
    for name, writer in WRITERS.items():
        if name in needed:
            writer(Path(name))
