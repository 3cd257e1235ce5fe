"""What a call would have changed if its code is a library's, and so cannot be read. When in doubt, it changed it."""

import ast
import re
from typing import Any, List

from .objects import CONTAINERS, is_a, is_array
from .syntax import called_name, root_name

TRAINS = re.compile(r"backward|zero_grad|cleargrads|zerograds")
MAY_TRAIN = re.compile(r"fit|train|run|step|update|fine_?tune|learn")
"""These train if a model is within reach of the object whose method they are."""
LOADS = re.compile(r"(.*_)?(load|restore|resume|copyparams).*")
SHOWS = re.compile(
    r"enumerate|zip|iter|next|list|tuple|reversed|sorted|vars|getattr|tqdm|items|values|get|view|reshape|detach|"
    r"(named_?)?(parameters|params|modules|children|links|buffers)|state_dict|to|to_(gpu|cpu|device)|cuda|cpu|eval|train"
)
"""These change no result, and give their object or their arguments, or parts of those."""
_READS = re.compile(
    r"(print|log|debug|info|warn|error|save|dump|export|summary|plot|show|write|flush|close|watch|test|valid|evaluat|"
    r"predict|score|transform|inverse_transform|(batch_)?(en|de)code|tokenize|format|copy$|clone|get_|is_|has|to_|num_|"
    r"count|add_(scalar|graph|text|image|hist|hparam|figure)).*|forward|generate|init|len|keys|size"
)
_WRITES = re.compile(
    r"(set|update|merge|fill|copyto|shuffle|patch|apply|fuse|convert|prune|quantize|replace).*|.*[^_]_"
)
_CONTAINER_WRITES = re.compile(
    r"append.*|extend.*|insert|pop.*|remove|clear|sort|reverse|add|discard|resize|put|load.*|merge.*|update.*|set.*|"
    r"fill|.*[^_]_"
)
_KEEPS_ITS_ARGUMENT = re.compile(r"append|extend|insert|add|put|update|setdefault")
_ONLY_DISPLAY = ("plt", "ax", "axes", "fig", "sns", "wandb", "mlflow", "logging", "logger", "writer", "st", "pprint")


def changes_its_object(name: str, item: Any) -> bool:
    if type(item) in CONTAINERS or is_array(item):
        return bool(_CONTAINER_WRITES.fullmatch(name))
    return not SHOWS.fullmatch(name) and not _READS.fullmatch(name)


def changed_arguments(call: ast.Call, is_bare: bool, is_installed: bool, is_method: bool) -> List[ast.expr]:
    """A bare call is there for its effect. One whose result is used is trusted more, if its library is installed."""
    name, keywords = called_name(call), {keyword.arg: keyword.value for keyword in call.keywords}
    targets = [keywords[key] for key in ("out", "namespace") if key in keywords]
    is_harmless = SHOWS.fullmatch(name) or _READS.fullmatch(name) or root_name(call) in _ONLY_DISPLAY
    if is_harmless or name[:1].isupper() or (is_method and _KEEPS_ITS_ARGUMENT.fullmatch(name)):
        return targets
    if is_bare:
        return [*call.args, *(value for key, value in keywords.items() if key)]
    if not is_installed:
        return [*call.args, *targets]
    return [*call.args[:1], *targets] if _WRITES.fullmatch(name) or "inplace" in keywords else targets


def passes_it_on(name: str, part: Any) -> bool:
    """Whether an object's method is likely to call that of its part, as a pipeline's `fit` calls its scaler's."""
    return not is_a(part, CONTAINERS) and not is_array(part) and hasattr(type(part), name.partition("_")[0])
