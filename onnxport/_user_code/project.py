"""Finding `file.py:callable` or `package.module:callable`, and importing the user's own files with care."""

import ast
import contextlib
import functools
import importlib
import importlib.util
import inspect
import io
import linecache
import os
import re
import sys
import sysconfig
import tokenize
import traceback
from importlib.machinery import PathFinder, SourceFileLoader
from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence, Set, Tuple

from .failures import CodeError, Stopped, missing_package, one_line
from .guards import Guard
from .hidden_failures import REFUSED_WRITE
from .library_calls import MAY_TRAIN
from .options import parsing_defaults
from .paths import maker_at
from .settings import mentions, with_objects
from .statements import Runner, Script
from .syntax import called_name
from .unset import known

_MOST_PLACES = 4
_LOADS_WEIGHTS = re.compile("load_(state_dict|npz|hdf5|model|from_checkpoint)|from_pretrained|copyparams")
_CHANGES_WEIGHTS = re.compile(MAY_TRAIN.pattern + "|parameters|params")
_SEEDING = (("random", "seed"), ("numpy.random", "seed"), ("torch", "manual_seed"), ("torch.random", "manual_seed"))


class Project:
    """The user's code around `place`, which is a file or a dotted module name. It changes `sys.path` until `close`.

    - `args` are the user's `--arg` values, for the callable and for the script's own `argparse` options.
    - `inputs` are the files that the export reads. They are protected even if they lie in a cache.
    - `training` names the framework's functions that train, like `torch:Tensor.backward`.
    - `untrained(model)` is called for each model whose training is skipped, at that point.
    - `own_process` says that this process exists only for this model, so it can give up writing for good. Its
      temporary folder must then be its own.
    - `translate(text, file)` gives the source to run in place of each of the user's files. It should keep the lines.
    - `around()` gives a context manager for each statement. It sees `Stopped`, and can undo a half-made training step.
    """

    def __init__(
        self,
        place: str,
        args: Optional[Dict[str, Any]] = None,
        *,
        inputs: Sequence[str] = (),
        training: Sequence[str] = (),
        untrained: Callable[[Any], None] = lambda _model: None,
        own_process: bool = False,
        translate: Optional[Callable[[str, str], str]] = None,
        around: Callable[[], Any] = contextlib.ExitStack,
    ) -> None:
        self._place, self._args, self._translate = place, dict(args or {}), translate
        self._is_file = os.path.isfile(place) or place.endswith(".py")
        self._folder = os.getcwd()
        own = [*inputs, self._folder, *([place, os.path.dirname(os.path.abspath(place))] if self._is_file else [])]
        self._guard = Guard(self._is_loaded, own, training, own_process)
        self._new_runner = functools.partial(Runner, self._guard, around, self._shown)
        self._runner = self._new_runner(lambda model: untrained(model) if self._may_train else None)
        self._parsed: Set[str] = set()
        self._trees: Dict[str, ast.Module] = {}
        self._target: Tuple[str, str] = ("", "")
        self._before = (list(sys.path), sys.argv, sys.dont_write_bytecode)
        self._roots = [self._folder]
        self.module: Any = None
        sys.argv, sys.dont_write_bytecode = [place], True
        sys.path.insert(0, self._folder)
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    @property
    def files(self) -> List[str]:
        """The user's source files that were run."""
        return list(self._trees)

    @property
    def namespaces(self) -> List[Dict[str, Any]]:
        return self._runner.spoiler.namespaces

    @property
    def skipped_training(self) -> bool:
        return self._runner.skipped_training and self._may_train

    def note(self) -> Optional[str]:
        """What was skipped and why, for the report."""
        parts = []
        for reason, places in self._runner.skipped.items():
            more = " and {} more".format(len(places) - _MOST_PLACES) if places[_MOST_PLACES:] else ""
            parts.append("{}{} ({})".format(", ".join(places[:_MOST_PLACES]), more, reason))
        return "only the model's definition was run. Skipped: {}.".format("; ".join(parts)) if parts else None

    def find(self, attribute: str) -> Tuple[Any, List[str]]:
        """The model or callable at a dotted path. For `Net.decoder` it is `Net`, with the names to `follow` from it."""
        with parsing_defaults(self._args, self._parsed):
            try:
                self.module = self._import(attribute.partition(".")[0])
            except (Exception, SystemExit) as error:
                raise self.explain(error) or self._import_failure(error) from error
            try:
                return maker_at(self.module, attribute.split("."))
            except CodeError as error:
                raise (error.code == "unknown_callable" and self._runner.star_import) or error from None

    def options_for(self, maker: Any) -> Dict[str, Any]:
        """The `--arg` values, less those that only the script's parser takes. Pass None for a model that is built."""
        try:
            named = set(inspect.signature(maker).parameters)
        except (TypeError, ValueError):
            named = set()
        return {key: value for key, value in self._args.items() if key in named or key not in self._parsed}

    def arguments_for(self, maker: Any) -> Dict[str, Any]:
        """The same, with a configuration object in place of each group of dotted names."""

        def is_mentioned(name: str) -> bool:
            files = [*self._trees, getattr(sys.modules.get(getattr(maker, "__module__", "")), "__file__", None) or ""]
            return any(mentions("".join(linecache.getlines(file)), name) for file in files)

        return with_objects(maker, self.options_for(maker), is_mentioned)

    def call(self, maker: Any, arguments: Dict[str, Any], *, is_building: bool = True) -> Any:
        """Build or run the model, with the user's files protected. Pass any other exception to `explain`."""
        used = self._runner.unset.used
        del used[:]
        try:
            with parsing_defaults(self._args, self._parsed), self._guard.protecting_files(is_building):
                made = known(maker(**arguments))
        except Stopped as stopped:
            raise _write_refused(str(stopped)) from None
        if used:  # the code has caught the error, and gone on with some other value
            raise used[0]
        return made

    @property
    def loads_weights(self) -> bool:
        return self._calls(_LOADS_WEIGHTS)

    @property
    def _may_train(self) -> bool:
        """Code that loads its weights and has no optimiser wants only gradients, as for a saliency map."""
        return not self.loads_weights or self._calls(_CHANGES_WEIGHTS)

    def _calls(self, names: Any) -> bool:
        calls = (node for tree in self._trees.values() for node in ast.walk(tree) if isinstance(node, ast.Call))
        return any(names.fullmatch(called_name(call)) for call in calls)

    @contextlib.contextmanager
    def afresh(self, has_weights_file: bool) -> Iterator[None]:
        """Within the block, `find` runs the user's files again. Afterwards, all is as it was.

        Code that seeds itself repeats its random values, and so counts as setting them. That is not so where it means
        to load or train its weights, and the user has named no file: then its seeds are ignored.
        """
        ignores_seeds = not has_weights_file and (self.loads_weights or self.skipped_training)
        before = self._runner, self.module, list(sys.path), self._forget_modules()
        self._runner = self._new_runner(lambda _model: None)
        with contextlib.ExitStack() as undo:
            for module, name in _SEEDING if ignores_seeds else ():
                if module in sys.modules:
                    undo.callback(setattr, sys.modules[module], name, getattr(sys.modules[module], name))
                    setattr(sys.modules[module], name, lambda *_, **__: None)
            try:
                yield
            finally:
                self._forget_modules()
                self._runner, self.module, sys.path[:], modules = before
                sys.modules.update(modules)

    def explain(self, error: BaseException) -> Optional[CodeError]:
        """The real cause, if the exception comes of a skipped statement, a required option or a missing library.

        Ask this of every exception from the user's code, also from `forward`.
        """
        cause = self._runner.cause_of(error)
        if cause is None and isinstance(error, ModuleNotFoundError) and error.name:
            if not self._is_file and (self._place + ".").startswith(error.name + "."):
                message = "no such file or Python module. Write file.py:callable or package.module:callable."
                return CodeError("usage", "unknown_model", message)
            return missing_package(error.name, self._line_of(error))
        if cause is None and REFUSED_WRITE.search(str(error)) and self._line_of(error):
            return _write_refused("fails at {} ({})".format(self._line_of(error), one_line(error)))
        return cause

    def close(self) -> None:
        """Forget the user's modules, and put Python's settings back."""
        sys.meta_path.remove(self)
        sys.path[:], sys.argv, sys.dont_write_bytecode = self._before
        self._forget_modules()
        self._guard.close()

    def _forget_modules(self) -> Dict[str, Any]:
        loaders = {
            name: getattr(module, "__dict__", {}).get("__loader__") for name, module in list(sys.modules.items())
        }
        return {name: sys.modules.pop(name) for name, loader in loaders.items() if isinstance(loader, _Loader)}

    def _import(self, target: str) -> Any:
        importlib.invalidate_caches()
        if not self._is_file:
            self._target = (self._place, target)
            return importlib.import_module(self._place)
        path = os.path.abspath(self._place)
        folder, file = os.path.split(path)
        root, words = folder, [os.path.splitext(file)[0]]
        levels = _levels_up(path)
        while os.path.basename(root).isidentifier() and (
            len(words) <= levels or os.path.isfile(os.path.join(root, "__init__.py"))
        ):
            root, package = os.path.split(root)
            words.insert(0, package)
        if words[1:] and words[-1] == "__init__":
            words.pop()
        sys.path.insert(0, folder)  # as when Python runs the file
        sys.path.append(root)
        self._roots += [folder, root]
        if words[0] in sys.modules or not all(map(str.isidentifier, words)):  # the name is a library's, or is none
            words[0] = "onnxport_source_" + words[0].replace(".", "_")
        name = ".".join(word.replace(".", "_") for word in words)
        self._target = (name, target)
        top = os.path.join(root, os.path.relpath(path, root).split(os.sep)[0])
        module = self._import_file(words[0], os.path.join(top, "__init__.py") if os.path.isdir(top) else top)
        if not words[1:]:
            return module
        importlib.import_module(name.rpartition(".")[0])
        return sys.modules.get(name) or (
            importlib.import_module(name) if words[-1] == "__init__" else self._import_file(name, path)
        )

    def _import_file(self, name: str, path: str) -> Any:
        spec: Any = importlib.util.spec_from_file_location(name, path, loader=_Loader(name, path, self._execute))
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        if os.path.basename(path) != "__init__.py" or os.path.isfile(path):  # a package needs no such file
            spec.loader.exec_module(module)
        return module

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """Python calls this for every import. The user's own files get our loader."""
        spec = PathFinder.find_spec(name, path)
        if spec is None or type(spec.loader) is not SourceFileLoader or not self._is_users(name, str(spec.origin)):
            return None
        spec.loader = _Loader(name, str(spec.origin), self._execute)
        return spec

    def _is_users(self, name: str, file: str) -> bool:
        file, top = os.path.abspath(file), name.partition(".")[0]
        if isinstance(getattr(sys.modules.get(top), "__loader__", None), _Loader):
            return True
        is_installed = "-packages" + os.sep in file or file.startswith(sysconfig.get_path("stdlib") + os.sep)
        if is_installed or top.startswith("onnxport"):
            return False
        added = [os.path.abspath(folder) for folder in sys.path if folder not in self._before[0]]
        return top == self._target[0].partition(".")[0] or file.startswith((*self._roots, *added))

    def _is_loaded(self, file: str) -> bool:
        return file in self._trees

    def _execute(self, module: Any, file: str) -> None:
        with open(file, "rb") as source:
            content = source.read()
        if self._translate:
            try:
                text = content.decode(tokenize.detect_encoding(io.BytesIO(content).readline)[0])
            except (SyntaxError, UnicodeDecodeError):
                text = content.decode("latin-1")
            tree = ast.parse(self._translate(text.replace("\r\n", "\n"), file), file)
        else:
            tree = ast.parse(content, file)
        may_fail = self._is_within_try()
        self._trees[file] = tree
        target = self._target[1] if module.__name__ == self._target[0] else None
        script = Script(self._runner, file, tree, vars(module), target)
        script.may_fail = may_fail and target is None
        with parsing_defaults(self._args, self._parsed):
            script.run()

    def _is_within_try(self) -> bool:
        for frame, line in traceback.walk_stack(sys._getframe()):
            tree = self._trees.get(frame.f_code.co_filename)
            for node in ast.walk(tree) if tree else ():
                if isinstance(node, ast.Try) and node.handlers and node.lineno <= line < node.handlers[0].lineno:
                    return True
        return False

    def _shown(self, file: str) -> str:
        here = self._folder.rstrip(os.sep) + os.sep
        return file[len(here) :] if file.startswith(here) else os.path.basename(file)

    def _line_of(self, error: BaseException) -> Optional[str]:
        lines = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__) if f.filename in self._trees]
        if isinstance(error, SyntaxError) and error.filename:
            lines.append((error.filename, error.lineno))
        return "{}:{}".format(self._shown(lines[-1][0]), lines[-1][1]) if lines else None

    def _import_failure(self, error: BaseException) -> CodeError:
        where = self._line_of(error)
        message = "importing it fails{} ({}). Correct it.".format(" at " + where if where else "", one_line(error))
        return CodeError("invalid", "import_failed", message, where)


def _levels_up(path: str) -> int:
    """How many folders the file's relative imports take for packages. `from .. import x` takes two."""
    found = (re.match(r"\s*from\s*(\.+)[\w.]*\s+import\b", line) for line in linecache.getlines(path))
    return max((len(match.group(1)) for match in found if match), default=0)


def _write_refused(deed: str) -> CodeError:
    message = (
        "the model's code {}. During an export it can write only to its temporary folder and to the caches of"
        " libraries. Name a callable that only builds the model, or check that file's permissions."
    )
    return CodeError("invalid", "write_refused", message.format(deed))


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, execute: Callable[[Any, str], None]) -> None:
        super().__init__(name, path)
        self._execute = execute

    def exec_module(self, module: Any) -> None:
        self._execute(module, self.path)
