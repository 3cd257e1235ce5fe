"""The spellings of a Chainer source."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from onnxport._formats.python_imports import uses_library
from onnxport.graph import require_file
from onnxport.plugin import Job, Preprocessing, UsageError

_OXFORD = "https://www.robots.ox.ac.uk/%7Evgg/software/very_deep/caffe/"
_BERKELEY = "http://dl.caffe.berkeleyvision.org/"
_LIBRARIES = ("chainer", "chainercv", "chainercv2", "chainerrl", "chainer_chemistry", "chainermn")


@dataclass(frozen=True)
class Source:
    kind: Literal["vision", "chainercv2", "code"]
    name: str
    """A class of `chainer.links`, a name in chainercv2, or the callable in `module`."""
    module: str = ""
    file: str = ""
    """The published .caffemodel of a vision link."""
    url: str = ""
    mean: tuple[float, ...] = ()

    @property
    def path(self) -> Path | None:
        return Path(self.module) if self.module.endswith(".py") else None

    def preprocessing(self, size: list[int], classes: int | None) -> Preprocessing | None:
        """As the zoo prepares an ImageNet photo."""
        if self.kind == "vision":
            return Preprocessing(size=(224, 224), resize=(256, 256), channels="BGR", mean=self.mean)
        if self.kind == "code" or classes != 1000 or len(size) != 2:
            return None
        mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
        return Preprocessing(size=size, resize=(round(min(size) / 0.875),), scale=1 / 255, mean=mean, std=std)


def _vgg(depth: int) -> Source:
    file = f"VGG_ILSVRC_{depth}_layers.caffemodel"
    return Source("vision", f"VGG{depth}Layers", file=file, url=_OXFORD + file, mean=(103.939, 116.779, 123.68))


def _resnet(depth: int) -> Source:
    file = f"ResNet-{depth}-model.caffemodel"
    return Source("vision", f"ResNet{depth}Layers", file=file, mean=(103.063, 115.903, 123.152))


def _googlenet() -> Source:
    file = "bvlc_googlenet.caffemodel"
    return Source("vision", "GoogLeNet", file=file, url=_BERKELEY + file, mean=(104.0, 117.0, 123.0))


VISION = {
    **{f"vgg{depth}": _vgg(depth) for depth in (16, 19)},
    "googlenet": _googlenet(),
    **{f"resnet{depth}": _resnet(depth) for depth in (50, 101, 152)},
}


def is_chainer_source(job: Job) -> bool:
    if job.source is None:
        return any(kind.__module__.startswith("chainer.") for kind in type(job.model).__mro__)
    if job.source in VISION:
        return not Path(job.source).exists()
    module = job.source if job.source.endswith(".py") else job.source.rpartition(":")[0]
    if module.split(".")[0] in ("chainer", "chainercv", "chainercv2") and not module.endswith(".py"):
        return True
    stem = module.replace(".", "/")
    files = [module] if module.endswith(".py") else [f"{stem}.py", f"{stem}/__init__.py"]
    return bool(module) and any(uses_library(file, _LIBRARIES, rivals=["torch"]) for file in files)


def parse_source(job: Job) -> Source:
    from onnxport.graph import did_you_mean

    if job.source is None:
        message = "a Chainer model is traced in another process. Name its class or a factory, like 'net.py:MyNet'."
        raise UsageError("bad_source", message)
    if job.source.lower() in VISION:
        return VISION[job.source.lower()]
    module, _, name = job.source.rpartition(":")
    if module == "chainercv2":
        return Source("chainercv2", name)
    if module.endswith(".py") and name:
        require_file(module)
        return Source("code", name, module)
    if all(word.isidentifier() for word in [*module.split("."), *name.split(".")]):
        return Source("code", name, module)
    advice = (
        f"Name the class or function that builds the model, like {job.source.rstrip(':')}:MyNet."
        if job.source.rstrip(":").endswith(".py")
        else f"Name one of {', '.join(VISION)}, chainercv2:NAME or net.py:MyNet, and pass saved weights with --weights."
    )
    message = f"a Chainer model is code. {advice}{did_you_mean(job.source, VISION)}"
    raise UsageError("bad_source", message, file=job.source)
