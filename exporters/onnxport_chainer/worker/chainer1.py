"""Letting code run that was written for Chainer 1, or that takes its input for a NumPy array."""

import functools
import numbers
import re
from typing import Any, Callable, Dict, Sequence, Set

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
from chainer.utils import argument

from . import modes
from .failures import calling_file
from .function_set import FunctionSet

_GONE = ("test", "train", "use_cudnn", "wscale", "bias", "deterministic")
"""`wscale` and `bias` only set initial values."""
_CONVOLUTION = "wscale bias nobias use_cudnn initialW initial_bias deterministic"
_RNNS = ("LSTM", "BiLSTM", "GRU", "BiGRU", "RNNTanh", "RNNReLU", "BiRNNTanh", "BiRNNReLU")
_SIGNATURES = {
    # How many leading arguments are still the same, and Chainer 1's names for those that follow.
    "L.Linear.__init__": (3, "wscale bias nobias initialW initial_bias"),
    "L.Convolution2D.__init__": (6, _CONVOLUTION),
    "L.DilatedConvolution2D.__init__": (7, _CONVOLUTION),
    "L.Deconvolution2D.__init__": (6, "wscale bias nobias outsize use_cudnn initialW initial_bias deterministic"),
    "L.MLPConvolution2D.__init__": (6, "wscale activation use_cudnn conv_init bias_init"),
    "L.Maxout.__init__": (4, "wscale initialW initial_bias"),
    "L.BatchNormalization.__init__": (9, "use_cudnn"),
    "L.BatchNormalization.forward": (2, "test finetune"),
    "L.InceptionBN.forward": (2, "test"),
    **{"L.NStep{}.__init__".format(name): (5, "use_cudnn") for name in _RNNS},
    **{"L.NStep{}.forward".format(name): (4 if "LSTM" in name else 3, "train") for name in _RNNS},
    **{"F." + name: (1, "use_cudnn") for name in ("relu", "sigmoid", "tanh", "log_softmax")},
    "F.softmax": (1, "use_cudnn axis"),
    "F.clipped_relu": (2, "use_cudnn"),
    "F.dropout": (2, "train"),
    "F.zoneout": (3, "train"),
    "F.batch_normalization": (3, "eps running_mean running_var decay use_cudnn"),
    "F.fixed_batch_normalization": (6, "use_cudnn"),
    **{"F.average_pooling_" + name: (4, "use_cudnn") for name in ("2d", "nd")},
    **{"F.max_pooling_" + name: (5, "use_cudnn") for name in ("2d", "nd")},
    **{"F.convolution_" + name: (5, "use_cudnn cover_all deterministic") for name in ("2d", "nd")},
    **{"F.deconvolution_" + name: (6, "use_cudnn deterministic") for name in ("2d", "nd")},
    "F.dilated_convolution_2d": (6, "use_cudnn cover_all"),
    "F.softmax_cross_entropy": (2, "use_cudnn normalize cache_score class_weight ignore_label reduce"),
    "F.sigmoid_cross_entropy": (2, "use_cudnn normalize reduce"),
}
_NOW_ANOTHER_FLAG = ("F.max_pooling", "F.convolution", "F.dilated", "F.softmax_cross", "F.sigmoid_cross")
"""In the place of `use_cudnn` these now take another True or False, so only the file can tell which is meant."""
_WERE_FUNCTIONS = (
    *("Linear", "Convolution2D", "DilatedConvolution2D", "BatchNormalization", "EmbedID", "PReLU", "Bilinear"),
    *("Inception", "InceptionBN", "Parameter"),
)
_OLD_WORDS = re.compile(r"\b(wscale|use_cudnn|volatile|FunctionSet)\b|\b(test|train)=(not )?(self\.)?(test|train)\b")
_NEW_WORDS = re.compile(r"\b(init_scope|using_config|chainer\.(global_)?config|chainer\.Sequential)\b")

_old_files: Set[str] = set()
_undated_files: Set[str] = set()
"""Those that read the same in Chainer 1 and later."""


def date(text: str, file: str) -> None:
    """Tell from its words which Chainer one of the user's files was written for."""
    code = re.sub("#.*", "", text)
    if not _NEW_WORDS.search(code):
        if _OLD_WORDS.search(code):
            _old_files.add(file)
        elif "def __call__" in code:
            _undated_files.add(file)


def install() -> None:
    for name in ("parse_kwargs", "check_unexpected_kwargs"):
        setattr(argument, name, _dropping_modes(getattr(argument, name)))
    for path, (same, names) in _SIGNATURES.items():
        *owners, name = path.split(".")
        owner = F if owners == ["F"] else getattr(L, owners[1])
        if hasattr(owner, name):
            setattr(owner, name, _adapted(getattr(owner, name), path, same, names.split()))
    for name in _WERE_FUNCTIONS:
        vars(F).setdefault(name, getattr(L, name))
    vars(chainer).update(FunctionSet=FunctionSet, ON=True, OFF=False, AUTO="auto")
    chainer.Variable.volatile = False
    _let_gru_be_stateless()
    _let_variables_pass_for_arrays()


def _dropping_modes(check: Callable[..., Any]) -> Callable[..., Any]:
    """Chainer calls these to refuse the keywords that are gone."""

    def lenient(kwargs: Dict[str, Any], *expected: Any, **unexpected: str) -> Any:
        if kwargs:
            modes.drop_flags(kwargs)
            for key in ("volatile", "use_cudnn"):
                kwargs.pop(key, None)
        return check(kwargs, *expected, **unexpected)

    return lenient


def _adapted(function: Callable[..., Any], path: str, same: int, names: Sequence[str]) -> Callable[..., Any]:
    has_mode = names[0] in modes.TEST_MODE

    @functools.wraps(function)
    def lenient(*args: Any, **kwargs: Any) -> Any:
        if len(args) > same and _is_old_call(path, names[0], args[same:], kwargs):
            args, kwargs = args[:same], dict(zip(names, args[same:]), **kwargs)
        if has_mode and names[0] not in kwargs and calling_file() in _old_files | _undated_files:
            kwargs.update(modes.default_flag(path, args, is_certain=calling_file() in _old_files))
        with modes.obeying(kwargs.get("test") if modes.normalises(path) else None):
            modes.drop_flags(kwargs)
            return function(*args, **{key: value for key, value in kwargs.items() if key not in _GONE})

    return lenient


def _is_old_call(path: str, first_name: str, rest: Sequence[Any], kwargs: Dict[str, Any]) -> bool:
    """Whether the arguments from the first place that changed have Chainer 1's meaning."""
    is_flag = isinstance(rest[0], (bool, np.bool_))
    if first_name == "wscale":  # now `nobias`
        return isinstance(rest[0], numbers.Real) and not is_flag and rest[0] != 0
    if path.startswith(_NOW_ANOTHER_FLAG):
        return is_flag and ("cover_all" in kwargs or calling_file() in _old_files)
    return is_flag or first_name != "use_cudnn"


def _let_gru_be_stateless() -> None:
    """Chainer 1's `GRU(n_units, n_inputs)` took its state as an argument."""
    initialise, forward = L.GRU.__init__, getattr(L.GRU, "forward", None)

    def construct(link: Any, *args: Any, **kwargs: Any) -> None:
        is_old = len(args) + len(kwargs) == 1 or kwargs.keys() & {"n_units", "n_inputs"}
        if is_old or (calling_file() in _old_files and not kwargs.keys() & {"in_size", "out_size"}):
            units = args[0] if args else kwargs.pop("n_units")
            args = ((args[1] if args[1:] else kwargs.pop("n_inputs", None)) or units, units, *args[2:])
        initialise(link, *args, **kwargs)

    if forward:
        L.GRU.__init__ = construct
        L.GRU.forward = lambda link, *args: (L.StatelessGRU.forward if len(args) == 2 else forward)(link, *args)


def _let_variables_pass_for_arrays() -> None:
    """Inputs arrive as Variables, but a Trainer passed arrays. Each of these uses is otherwise an error."""
    variable, initialise = chainer.Variable, chainer.Variable.__init__

    def wrap(self: Any, data: Any = None, volatile: Any = None, **kwargs: Any) -> None:
        initialise(self, data.data if isinstance(data, variable) else data, **kwargs)

    def comparison(name: str) -> Callable[[Any, Any], Any]:
        return lambda self, other: getattr(self.data, name)(other.data if isinstance(other, variable) else other)

    variable.__init__ = wrap
    variable.astype = lambda self, dtype, copy=True: F.cast(self, np.dtype(dtype))
    for name in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"):
        setattr(variable, name, comparison(name))
