"""From the options that name files to the predict net, the init net and the declared input shapes."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import onnx

from onnxport.graph import DTYPES, listing, require_size, shell_words
from onnxport.plugin import FileKind, InvalidError, Job, OnnxportError, TensorSpec, UsageError, unused_option
from onnxport_caffe2.database import Database, Loaded, with_loads_resolved
from onnxport_caffe2.reader import Net, read_net
from onnxport_caffe2.recognition import has_net, is_database, is_net, is_text, nets_in

VALUE_INFO = "value_info.json"


@dataclass
class Source:
    predict: Net
    init: Net | None
    declared: dict[str, TensorSpec]
    """The inputs of `value_info.json`, or of a database."""
    other_files: list[Path]

    @property
    def files(self) -> list[Path]:
        nets = [net for net in (self.predict, self.init) if net]
        databases = [node.database for net in nets for node in net.nodes if isinstance(node, Loaded)]
        return list(dict.fromkeys([*(net.path for net in nets), *databases, *self.other_files]))


def load(job: Job) -> Source:
    weights = None if job.weights == "none" else job.weights
    if (job.source and job.predict) or (weights and job.init):
        twice = "SOURCE and --predict" if job.source and job.predict else "--weights and --init"
        raise UsageError("bad_option", f"{twice} name the same thing. Leave out one of them.")
    named, init_name = job.source or job.predict, job.init or weights
    if named is None:
        raise UsageError("no_source", "a Caffe2 model is read from files. Pass --predict and --init.")
    if is_database(Path(named)):
        if init_name:
            raise unused_option("--init" if job.init else "--weights", f"{named} holds its own weights")
        return Source(*Database(Path(named)).model(), [])
    init = _read_init(Path(init_name)) if init_name else None
    if Path(named).is_dir():
        predict, init = _from_folder(Path(named), init)
    else:
        predict = read_net(Path(named))
        _require_roles(predict, init)
        init = init or _init_beside(predict.path)
    value_info = predict.path.with_name(VALUE_INFO)
    declared = _read_value_info(value_info)
    return Source(predict, init and with_loads_resolved(init), declared, [value_info] if declared else [])


def identify(path: Path) -> FileKind | None:
    """A net in text is left out if its binary form lies beside it. A damaged one goes by its name."""
    if is_database(path):
        with suppress(OnnxportError):
            Database(path).model()
            return "model"
        return "weights"
    twin = path.with_suffix(".pb")
    if not has_net(path) or (twin != path and is_text(path) and is_net(twin)):
        return None
    with suppress(OnnxportError):
        return "weights" if _only_fills(read_net(path)) else "graph"
    return "weights" if "init" in path.name else "graph"


def _read_init(path: Path) -> Net:
    return Database(path).as_init_net() if is_database(path) else read_net(path)


def _only_fills(net: Net) -> bool:
    """An init net makes everything that it reads."""
    fills = any(node.type.endswith("Fill") or node.type == "Load" for node in net.nodes)
    return fills and not net.read_from_outside() and not any(node.type in ("Conv", "FC") for node in net.nodes)


def _require_roles(predict: Net, init: Net | None) -> None:
    if not predict.nodes:
        message = "it holds no Caffe2 operators. Pass the predict net, usually called predict_net.pb."
        raise InvalidError("not_a_model", message, file=predict.path)
    init_computes = init is not None and bool(init.read_from_outside())
    if _only_fills(predict):
        if init and init_computes:
            message = f"the nets are swapped. Pass --predict {init.path} --init {predict.path}"
            raise UsageError("swapped_nets", message, file=predict.path)
        message = "this is an init net, which only holds weights. Pass it as --init, and the predict net as --predict."
        raise UsageError("not_a_predict_net", message, file=predict.path)
    if init and init_computes and not any(node.type.endswith("Fill") for node in init.nodes):
        message = "this is a predict net, which holds no weights. Pass the init net, usually called init_net.pb."
        raise UsageError("not_an_init_net", message, file=init.path)


def _init_beside(predict: Path) -> Net | None:
    """The init net that goes with `predict_net.pb` or `model.pb` by name."""
    for stem in (predict.stem.replace("predict", "init"), f"{predict.stem}_init"):
        for suffix in (".pb", predict.suffix):
            path = predict.with_name(stem + suffix)
            if stem != predict.stem and path.is_file():
                return read_net(path)
    return None


def _from_folder(folder: Path, init: Net | None) -> tuple[Net, Net | None]:
    paths = nets_in(folder)
    binary = {path.stem for path in paths if is_net(path) and not is_text(path)}
    nets = [read_net(path) for path in paths if not (path.stem in binary and is_text(path))]
    predicts = [net for net in nets if net.nodes and not _only_fills(net)]
    inits = [init] if init else [net for net in nets if _only_fills(net)]
    if len(predicts) != 1 or len(inits) > 1:
        found = listing(net.path.name for net in nets) or "none"
        message = f"expected one predict net and one init net, and found: {found}. Name them with --predict and --init"
        message += f", or list them all with: {shell_words(['onnxport', 'scan', folder, '-o', 'models.toml'])}"
        raise UsageError("ambiguous_source", message, file=folder)
    _require_roles(predicts[0], init)
    return predicts[0], inits[0] if inits else None


def _read_value_info(path: Path) -> dict[str, TensorSpec]:
    """The file looks like `{"data": [1, [1, 3, 224, 224]]}`. Its type codes are ONNX's, not Caffe2's."""
    if not path.is_file():
        return {}
    try:
        return {name: _declared(name, *entry) for name, entry in json.loads(path.read_bytes()).items()}
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        message = 'it should look like {"data": [1, [1, 3, 224, 224]]}. Correct it, or remove it and pass --input.'
        raise InvalidError("bad_value_info", message, file=path) from None


def _declared(name: str, code: int, shape: list[int]) -> TensorSpec:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(code).name
    if dtype not in DTYPES or not all(type(size) is int and size > 0 for size in shape):
        raise ValueError(name)
    require_size(shape, f"the input {name!r} of {VALUE_INFO}", stored=True)
    return TensorSpec(name, tuple(shape), dtype)
