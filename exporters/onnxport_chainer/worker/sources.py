"""Building the model that a source names."""

import difflib
import importlib.util
import inspect
import sys
from typing import Any, Callable, Dict, List, Optional, Set, Tuple

import chainer
import chainer.links as L

from . import chainer1, origins
from .failures import Failure, explain
from .python2 import Translator
from .thresholds import thresholds

_TRAINING = (
    "chainer.training:Trainer.run",
    "chainer.training:StandardUpdater.update",
    "chainer:Variable.backward",
    "chainer:GradientMethod.update",
)


class Model:
    """A link, and what to call on it."""

    def __init__(self, link: Any, call: Any) -> None:
        self.link = link
        self.call = call
        self.was_classifier = False


class Source:
    """The code of a model. Every call into it goes through `run`, which protects the input files."""

    def __init__(self, request: Dict[str, Any], args: Dict[str, Any], captured: Optional[Model] = None) -> None:
        self._kind, self._name, self._args = request["source"]["kind"], request["source"]["name"], args
        self.translator = Translator(request["python2"])
        self._project: Any = None
        self._unfinished: Set[bytes] = set()
        """The digests of the parameters whose training the script leaves out."""
        self._maker: Any = None
        self._captured = captured
        if self._kind == "code" and not captured:
            self._loader = import_loader(request["loader"])
            self._project = self._loader.Project(
                request["source"]["module"],
                args,
                inputs=request["protected"],
                training=_TRAINING,
                untrained=lambda link: self._unfinished.update(origins.parameter_digests(link).values()),
                own_process=True,
                translate=self._read,
            )

    def _read(self, text: str, file: str) -> str:
        chainer1.date(text, file)
        return self.translator(text, file)

    def skipped(self) -> Optional[str]:
        return self._project.note() if self._project else None

    def loads_weights(self) -> bool:
        return not self._project or bool(self._project.loads_weights)

    def reads_any_keyword(self, function: Any) -> bool:
        return not self._project or self._loader.named_parameters(function) is None

    def run(self, function: Callable[[], Any]) -> Any:
        return self._project.call(function, {}, is_building=False) if self._project else function()

    def explain(self, error: BaseException, doing: str) -> Failure:
        cause = self._project.explain(error) if self._project and not isinstance(error, Failure) else None
        if cause is None:
            return explain(error, doing)
        return Failure(cause.status, cause.code, cause.message, where=cause.where, package=cause.package)

    def build(self) -> Model:
        try:
            with origins.noting_unloaded() as self._unloaded:
                return self._build()
        except (Exception, SystemExit) as error:
            raise self.explain(error, "building the model") from None

    def _build(self) -> Model:
        if self._captured:
            return self._captured
        if self._kind == "vision":
            made = getattr(L, self._name)(**dict(self._args, pretrained_model=None))
        elif self._kind == "chainercv2":
            made = build_chainercv2(self._name, self._args)
        else:
            self._maker, names = self._project.find(self._name)
            made, names = self._loader.follow(self._make(self._maker), names, to_the_end=False)
            if names:  # the whole keeps its weights, and a part of it is called
                part, method = self._loader.follow(made, names)
                return Model(made, getattr(part, method[0]) if method else part)
        if isinstance(made, L.Classifier):
            model = _as_model(made.predictor, self._name)
            model.was_classifier = True
            return model
        return _as_model(made, self._name)

    def untrained(self, model: Model, weights: Any) -> Tuple[List[str], bool]:
        """The arrays that nothing has trained, and whether that is because the script's training was skipped."""
        if not self._project or weights in ("none", "blank"):
            return [], False
        held = origins.held_arrays(model.link)
        names = list(held) if weights == "own" else origins.unsaved(model.link)
        if weights == "own":
            is_fresh = inspect.isclass(self._maker) and self._project.skipped_training
            digests = origins.parameter_digests(model.link)
            skipped = [name for name in digests if is_fresh or digests[name] in self._unfinished]
            if len(skipped) < len(digests):  # a few constant ones may be as they were by chance
                skipped = [name for name in skipped if held[name].min() < held[name].max()]
            if skipped:
                return skipped, True
            unloaded = [n for n, array in held.items() if self._unloaded.get(id(array)) == origins.digest(array)]
            if unloaded:
                return unloaded, False
        try:
            with self._project.afresh(weights != "own"):
                others = origins.held_arrays(self._build().link) if names else {}
        except (Exception, SystemExit):  # some code cannot run twice
            return (names if weights == "own" else []), False
        return [n for n in names if n not in others or origins.digest(held[n]) != origins.digest(others[n])], False

    def thresholds(self, model: Model) -> List[int]:
        if self._captured:
            modules = {sys.modules.get(type(link).__module__) for link in model.link.links()}
            files = [getattr(module, "__file__", "") for module in modules]
            return thresholds(files, list(model.link.links()), [vars(module) for module in modules if module])
        if not self._project:
            return []
        return thresholds(self._project.files, list(model.link.links()), self._project.namespaces)

    def _make(self, maker: Any) -> Any:
        is_built = isinstance(maker, chainer.Link) or not callable(maker)
        options = self._project.options_for(None if is_built else maker)
        names = [] if is_built else self._loader.named_parameters(maker)
        for key in (key for key in options if names is not None and key.partition(".")[0] not in names):
            reason = "{} takes {}".format(self._name, ", ".join(names or ()) or "no arguments")
            raise Failure("usage", "unused_option", reason, where="--arg " + key.rstrip(".*"))
        if is_built:
            return maker
        signature, arguments = inspect.signature(maker), self._project.arguments_for(maker)
        try:
            signature.bind(**arguments)
        except TypeError as error:
            message = "{}{} cannot be called: {}. Pass its arguments as --arg KEY=VALUE."
            raise Failure("usage", "bad_arg", message.format(self._name, signature, error)) from None
        return self._project.call(maker, arguments)


def import_loader(path: str) -> Any:
    """The loader that all frameworks share. It is found by its path, since onnxport is not installed here."""
    spec: Any = importlib.util.spec_from_file_location("onnxport_user_code", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _as_model(made: Any, name: str) -> Model:
    if not callable(made):
        message = "{} gave a {}, not a model. Name a Link class, or a function that returns a Link."
        raise Failure("usage", "not_a_model", message.format(name, type(made).__name__))
    link = made if isinstance(made, chainer.Link) else getattr(made, "__self__", None)
    return Model(link if isinstance(link, chainer.Link) else chainer.Link(), made)


def build_chainercv2(name: str, args: Dict[str, Any]) -> Any:
    from chainercv2 import model_provider

    if name.lower() not in model_provider._models:
        near = difflib.get_close_matches(name, list(model_provider._models))
        offer = " Did you mean {}?".format(" or ".join(near)) if near else ""
        raise Failure("usage", "unknown_model", "chainercv2 has no model {!r}.{}".format(name, offer))
    return model_provider.get_model(name, **args)
