"""Running a file one statement at a time, and leaving out those that belong to the program and not to the model.

Every statement runs unless it is plainly a training loop. When one fails or is stopped, whatever it would have set or
changed becomes unset. So the model cannot see an earlier value: if it uses one, the export fails with that
statement's cause, and if it does not, the statement did not matter.
"""

import __future__

import ast
import contextlib
import copy
import re
import sys
import threading
import traceback
from typing import Any, Callable, Dict, Iterator, List, Optional, Set

from .effects import Changes, Effects
from .failures import TRAINS, CodeError, Stopped, missing_package, one_line
from .guards import Guard
from .hidden_failures import REFUSED_WRITE
from .objects import Namespace, is_code, is_model
from .spoiling import Spoiler
from .syntax import DEFINITIONS, IMPORTS, draws_random_numbers, is_main_guard, names_bound, names_read, names_set_up
from .unset import KNOWN, CheckIdentities, UnsetValues, is_unset, known

_FUTURES = sum(getattr(__future__, name).compiler_flag for name in ("annotations",) if hasattr(__future__, name))
_SETTING = re.compile(r"seed|^set_|load")
_AFTER_TRAINING = "follows the training"
_KEEP_APART = "Put the model's own settings apart from it."
_UNDER_MAIN = 'is under `if __name__ == "__main__":`'


class Runner:
    """Runs the user's files, and remembers what it left out of them."""

    def __init__(
        self, guard: Guard, around: Callable[[], Any], shown: Callable[[str], str], untrained: Callable[[Any], None]
    ) -> None:
        self.guard, self.around, self.shown, self.untrained = guard, around, shown, untrained
        self.effects, self.unset = Effects(), UnsetValues()
        self.spoiler = Spoiler(self.unset)
        self.skipped: Dict[str, List[str]] = {}
        """For each reason, the places of the statements."""
        self.skipped_training = False
        self.star_import: Optional[CodeError] = None
        """Why a `from ... import *` failed. It may have been the source of any name."""

    def cause_of(self, error: Optional[BaseException]) -> Optional[CodeError]:
        """The skipped statement or the missing option behind an exception, if there is one."""
        seen = []
        while error is not None and error not in seen:
            found = error if isinstance(error, CodeError) else self.unset.named_in(str(error))
            if found or (isinstance(error, NameError) and self.star_import):
                return found or self.star_import
            seen.append(error)
            error = error.__cause__ or error.__context__
        return None

    def note(self, reason: str, where: str) -> None:
        places = self.skipped.setdefault(reason, [])
        if where not in places:
            places.append(where)


class Script:
    """One file. `target` is the name that is wanted of it, or None if it is imported by another."""

    def __init__(
        self, runner: Runner, file: str, tree: ast.Module, namespace: Namespace, target: Optional[str]
    ) -> None:
        self._runner, self._file, self._tree, self._namespace, self._target = runner, file, tree, namespace, target
        self._flags = compile(tree, file, "exec", dont_inherit=True).co_flags & _FUTURES
        self._has_trained = False
        self.may_fail = False
        """The importer has a `try` for this file, so an exception must reach it as it would in Python."""

    def run(self) -> None:
        self._namespace[KNOWN] = known
        CheckIdentities().visit(self._tree)
        self._runner.spoiler.namespaces.append(self._namespace)
        self._runner.effects.learn(self._file, self._tree)
        with self._runner.guard.stopping_the_program():
            self._run_all(self._tree.body)

    def _run_all(self, body: List[ast.stmt]) -> None:
        for statement in _one_import_each(body):
            if isinstance(statement, (ast.For, ast.While)) and self._changes(statement).trains:
                self._leave_out(statement, Stopped(TRAINS))
            elif self._has_trained and self._target and not self._may_matter(statement):
                self._leave_out(statement, Stopped(_AFTER_TRAINING))
            elif isinstance(statement, ast.If):
                is_true = self._attempt(statement)
                if is_true is False and self._target and is_main_guard(statement):
                    self._leave_out_main(statement)
                self._run_all({True: statement.body, False: statement.orelse, None: []}[is_true])
            else:
                self._attempt(statement)
            self._leave_out_failed_threads()

    def _leave_out_failed_threads(self) -> None:
        failures = self._runner.guard.hidden.of_threads
        while failures:
            frame, reason = failures.pop(0)
            where = "{}:{}".format(self._runner.shown(frame.f_code.co_filename), frame.f_lineno)
            self._runner.note(reason, where)
            self._spoil(self._runner.effects.of_call(frame), _depends_on(where, reason, _KEEP_APART))

    def _attempt(self, statement: ast.stmt) -> Optional[bool]:
        """Run the statement, or only the condition of an `if`, whose truth is returned. None means that it failed."""
        guard, used = self._runner.guard, self._runner.unset.used
        stops, uses, others = len(guard.stops), len(used), set(threading.enumerate()) - {threading.current_thread()}
        try:
            with contextlib.ExitStack() as watching:
                if not isinstance(statement, IMPORTS):
                    watching.enter_context(guard.protecting_files())
                    watching.enter_context(self._runner.around())
                result = bool(eval(self._compiled(statement), self._namespace))
            for thread, deed in () if isinstance(statement, IMPORTS) else guard.stops[stops:]:
                if thread not in others:
                    raise Stopped(deed)
            for cause in used[uses:]:
                raise cause
        except MemoryError:
            raise
        except (Exception, SystemExit, Stopped) as error:
            if self.may_fail and isinstance(error, Exception):
                raise
            self._leave_out(statement, error)
            return None
        finally:
            del guard.stops[stops:], used[uses:]
            while guard.harmless:
                self._runner.note("writes to {}".format(guard.harmless.pop()), self._place(statement))
        return result

    def _compiled(self, statement: ast.stmt) -> Any:
        if isinstance(statement, ast.If):
            return compile(ast.Expression(statement.test), self._file, "eval", self._flags, dont_inherit=True)
        absent = {name for name, value in self._namespace.items() if is_unset(value)}
        for node in ast.walk(statement) if absent else ():  # an annotation does not use the library that it names
            for field in ("annotation", "returns"):
                annotation = getattr(node, field, None)
                if annotation and names_read(annotation) & absent:
                    setattr(node, field, ast.copy_location(ast.Name("object", ast.Load()), annotation))
        module = copy.copy(self._tree)
        module.body = [statement]
        return compile(module, self._file, "exec", self._flags, dont_inherit=True)

    def _place(self, statement: ast.stmt) -> str:
        return "{}:{}".format(self._runner.shown(self._file), statement.lineno)

    def _changes(self, statement: ast.stmt, error: Optional[BaseException] = None) -> Changes:
        frames = traceback.extract_tb(error.__traceback__) if error else []
        stops = [(frame.name, frame.lineno or 0) for frame in frames]
        return self._runner.effects.of(statement, self._namespace, stops)

    def _needed(self) -> Set[str]:
        """The names that the target may read, directly or through others."""
        steps = [(names_set_up(step), names_read(step)) for step in self._tree.body]
        needed: Set[str] = set()
        grown = {str(self._target)}
        while grown != needed:
            needed, grown = grown, grown.union(*(reads for changed, reads in steps if changed & grown))
        return needed

    def _may_matter(self, statement: ast.stmt) -> bool:
        """What follows the training is mostly evaluation, which can take long and which the model does not need."""
        if isinstance(statement, (*DEFINITIONS, *IMPORTS, ast.If, ast.Expr)):  # a bare call's effect may be hidden
            return True
        changes, needed = self._changes(statement), self._needed()
        reached = self._runner.spoiler.names_reached(changes)
        is_needed = any(namespace is not self._namespace or name in needed for namespace, name in reached)
        return is_needed or any(map(_SETTING.search, changes.calls))

    def _leave_out(self, statement: ast.stmt, error: BaseException) -> None:
        runner, where = self._runner, self._place(statement)
        cause = runner.cause_of(error)
        if cause and cause.code == "bad_arg":
            raise cause
        if cause:
            reason = "needs a required option" if cause.code == "missing_option" else "needs what was skipped"
        elif isinstance(error, ModuleNotFoundError) and error.name:
            reason, cause = "imports {}, which is not installed".format(error.name), missing_package(error.name, where)
        elif isinstance(error, Stopped):
            reason, cause = str(error), _depends_on(where, str(error), _KEEP_APART)
        elif REFUSED_WRITE.search(str(error)) and not isinstance(error, OSError):  # compiled code, like `torch.save`
            reason = "writes to a file"
            cause = _depends_on(where, "{} ({})".format(reason, one_line(error)), _KEEP_APART)
        else:
            reason = "fails with {}".format(one_line(error))
            cause = _depends_on(where, reason, "Correct it.")
        runner.note(reason, where)
        changes = self._changes(statement, error)
        changes.trains |= reason == TRAINS
        is_failure = not isinstance(error, Stopped) and not changes.trains
        if is_failure and any("seed" in name for name in changes.calls) and self._is_random():
            raise cause
        if isinstance(statement, ast.ImportFrom) and statement.names[0].name == "*":
            runner.star_import = cause
            changes.objects.append(self._namespace)
        if isinstance(statement, ast.Import):  # `import a.missing` takes nothing from an earlier `import a`
            changes.slots = [s for s in changes.slots if self._namespace.get(s.key, s) is not sys.modules.get(s.key)]
        self._spoil(changes, cause)

    def _leave_out_main(self, guard: ast.If) -> None:
        """If the program trains there, what it sets there is what the model was trained with."""
        program = ast.copy_location(ast.If(guard.test, guard.body, []), guard)
        changes = self._changes(program)
        if changes.trains:
            changes.slots = [
                slot
                for slot in changes.slots
                if slot.key != "device" and not (slot.holder is self._namespace and is_code(slot.holder.get(slot.key)))
            ]
            self._spoil(changes, _depends_on(self._place(guard), _UNDER_MAIN, "Move what it sets for the model out."))

    def _spoil(self, changes: Changes, cause: CodeError) -> None:
        self._has_trained |= changes.trains
        self._runner.skipped_training |= changes.trains
        self._runner.guard.has_trained |= changes.trains
        for model in filter(is_model, self._runner.spoiler.spoil(changes, cause)):
            self._runner.untrained(model)

    def _is_random(self) -> bool:
        """Whether the model's own code draws numbers, which a checkpoint may not hold."""
        needed = self._needed()
        steps = (step for step in self._tree.body if not self._target or names_bound(step) & needed)
        return any(map(draws_random_numbers, steps))


def _depends_on(where: str, reason: str, advice: str) -> CodeError:
    message = "the model depends on the statement at {}, which {}. {}".format(where, reason, advice)
    return CodeError("invalid", "import_failed", message, where)


def _one_import_each(body: List[ast.stmt]) -> Iterator[ast.stmt]:
    """`import numpy, plots` becomes two statements, so that one missing library does not take the other with it."""
    for statement in body:
        if isinstance(statement, IMPORTS):
            for alias in statement.names:
                single = copy.copy(statement)
                single.names = [alias]
                yield single
        else:
            yield statement
