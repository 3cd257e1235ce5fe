"""What a skipped statement would have changed.

The statement is followed as Python would run it, into the user's own functions and methods, but with every branch
taken and nothing done. Each expression stands for the list of objects that it might be.
"""

import ast
import inspect
import types
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Set, Tuple

from . import library_calls
from .objects import (
    Namespace,
    Unmade,
    can_change,
    closed_over,
    is_a,
    is_code,
    is_model,
    is_users,
    items,
    member,
    reachable,
)
from .syntax import COMPREHENSIONS, DEFINITIONS, IMPORTS, called_name, literal_key, names_bound, root_name
from .unset import is_unset

Values = List[Any]
Stop = Tuple[str, int]
"""A function, and the line of it that was running when a statement failed."""
_DEEPEST_CALL, _MOST_VALUES = 12, 50


class Slot(NamedTuple):
    """An entry of a dictionary, which may be a module's, or an attribute of an object."""

    holder: Any
    key: Any
    is_attribute: bool
    values: Values


class Changes:
    def __init__(self) -> None:
        self.slots: List[Slot] = []
        self.objects: Values = []
        """Those that would have changed in some unknown way."""
        self.in_use: Values = []
        """The models that would have run, and the objects whose methods may train."""
        self.calls: List[str] = []
        self.trains = False


class _Scope:
    """The variables of one call. At the top of a file there are none but the module's."""

    def __init__(self, namespace: Namespace, own: Optional[Dict[str, Values]] = None) -> None:
        self.namespace, self.own = namespace, own or {}
        self.results: Values = []


class _Nested(NamedTuple):
    """A function or lambda that the skipped code would have defined."""

    node: Any
    scope: _Scope


class Effects:
    def __init__(self) -> None:
        self._functions: Dict[Tuple[str, int], Any] = {}

    def learn(self, file: str, tree: ast.AST) -> None:
        for node in ast.walk(tree):
            if isinstance(node, (ast.FunctionDef, ast.Lambda)):
                for part in (node, *getattr(node, "decorator_list", ())):
                    self._functions[file, part.lineno] = node

    def of(self, statement: ast.stmt, namespace: Namespace, stops: Sequence[Stop] = ()) -> Changes:
        """`stops` leads from the statement to the place where it failed. What ran before that is no change."""
        walk = _Walk(self._functions, stops)
        walk.block([statement], _Scope(namespace), walk.stop_in("<module>"))
        return walk.changes

    def of_call(self, frame: Any) -> Changes:
        """The same for the whole of a call of the user's function."""
        walk, code = _Walk(self._functions, ()), frame.f_code
        own = {name: [value] for name, value in frame.f_locals.items()}
        if (code.co_filename, code.co_firstlineno) in self._functions:
            node = self._functions[code.co_filename, code.co_firstlineno]
            walk.enter(node, _Scope(frame.f_globals, dict(own)), [], {**own})
        return walk.changes


class _Walk:
    def __init__(self, functions: Dict[Tuple[str, int], Any], stops: Sequence[Stop]) -> None:
        self.changes = Changes()
        self._functions, self._stops = functions, list(stops)
        self._is_at_the_stop = True
        self._has_run = False
        """The code that is being followed ran to its end before the failure, so it matters only for its values."""
        self._rebound: Dict[Tuple[int, str], Values] = {}
        self._results: Dict[Any, Values] = {}
        self._depth = 0

    def stop_in(self, function: str) -> Optional[int]:
        """The line at which the function failed, if this is the call of it that did."""
        names = [name for name, _ in self._stops]
        if not self._is_at_the_stop or function not in names:
            return None
        del self._stops[: names.index(function)]
        return self._stops.pop(0)[1]

    def block(self, body: Sequence[ast.stmt], scope: _Scope, stop: Optional[int]) -> None:
        earlier = self._has_run, self._is_at_the_stop
        for node in body:
            has_failed_here = stop is not None and node.lineno <= stop <= _last_line(node)
            self._has_run = earlier[0] or (stop is not None and _last_line(node) < stop)
            self._is_at_the_stop = has_failed_here and _runs_in_order(node, stop or 0)
            self._statement(node, scope, stop if self._is_at_the_stop else None)
        self._has_run, self._is_at_the_stop = earlier

    def _statement(self, node: Any, scope: _Scope, stop: Optional[int]) -> None:
        if isinstance(node, (*DEFINITIONS, *IMPORTS)):
            for name in names_bound(node):
                self._bind(name, [_Nested(node, scope)] if isinstance(node, ast.FunctionDef) else [], scope)
        elif isinstance(node, (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Delete)):
            self._assignment(node, scope)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            self._call(node.value, scope, is_bare=True)
        elif isinstance(node, ast.Return) and node.value:
            scope.results += self._values(node.value, scope)
        else:
            self._compound(node, scope, stop)

    def _assignment(self, node: Any, scope: _Scope) -> None:
        values = self._values(node.value, scope) if getattr(node, "value", None) else []
        for target in getattr(node, "targets", None) or [node.target]:
            if isinstance(node, ast.AugAssign):  # a list or an array changes in place
                values = self._values(target, scope)
                self._change(values)
            self._store(target, values, scope)

    def _compound(self, node: Any, scope: _Scope, stop: Optional[int]) -> None:
        """The header of a loop, branch, `with` or `try`, and then each of its blocks."""
        if isinstance(node, ast.For):
            self._store(node.target, self._elements(self._values(node.iter, scope)), scope)
        for field, child in ast.iter_fields(node):
            for part in child if isinstance(child, list) else [child]:
                if isinstance(part, ast.withitem):
                    values = self._values(part.context_expr, scope)
                    if part.optional_vars:
                        self._store(part.optional_vars, values, scope)
                elif isinstance(part, ast.stmt):
                    self.block([part], scope, stop)
                elif isinstance(part, ast.expr) and field not in ("target", "iter"):
                    self._values(part, scope)
                elif hasattr(part, "body") and not isinstance(part, ast.expr):  # an `except` or a `case`
                    self.block(part.body, scope, stop)

    def _bind(self, name: str, values: Values, scope: _Scope) -> None:
        if name in scope.own:
            scope.own[name] = _distinct(scope.own[name] + values)
        elif not self._has_run:
            self._rebound.setdefault((id(scope.namespace), name), []).extend(values)
            self.changes.slots.append(Slot(scope.namespace, name, False, values))

    def _store(self, target: Any, values: Values, scope: _Scope) -> None:
        if isinstance(target, ast.Name):
            self._bind(target.id, values, scope)
        elif isinstance(target, (ast.Attribute, ast.Subscript)):
            is_attribute = isinstance(target, ast.Attribute)
            key = target.attr if isinstance(target, ast.Attribute) else literal_key(target.slice)
            self._store_in(self._values(target.value, scope), key, is_attribute, values)
        else:
            for part in getattr(target, "elts", None) or [target.value]:
                self._store(part, self._elements(values), scope)

    def _store_in(self, holders: Values, key: Any, is_attribute: bool, values: Values) -> None:
        for holder in filter(can_change, holders):
            if is_a(holder, Unmade) and is_attribute and key:
                holder.attributes[key] = _distinct(holder.attributes.get(key, []) + values)
            elif is_a(holder, Unmade):
                holder.parts = _distinct(holder.parts + values)
            elif key is None:
                self._change([holder])
            elif not self._has_run:
                self.changes.slots.append(Slot(holder, key, is_attribute, values))

    def _change(self, values: Values) -> None:
        if not self._has_run:
            self.changes.objects += [item for item in values if can_change(item) and not is_a(item, (Unmade, _Nested))]

    def _elements(self, values: Values) -> Values:
        """What looping over each, or indexing it, may give. An array or a model stands for its own parts."""
        inner = [item.parts if is_a(item, Unmade) else items(item) for item in values]
        return _distinct(_resolved([*values, *(part for found in inner for part in found)]))

    def _values(self, node: Any, scope: _Scope) -> Values:
        return _distinct(_resolved(self._evaluate(node, scope)))

    def _evaluate(self, node: Any, scope: _Scope) -> Values:
        if isinstance(node, ast.Name):
            if node.id in scope.own:
                return scope.own[node.id]
            now = [scope.namespace[node.id]] if node.id in scope.namespace else []
            return now + self._rebound.get((id(scope.namespace), node.id), [])
        if isinstance(node, ast.Attribute):
            return [found for item in self._values(node.value, scope) for found in member(item, node.attr)]
        if isinstance(node, ast.Subscript):
            key, holders = literal_key(node.slice), self._values(node.value, scope)
            self._values(node.slice, scope)
            exact = [item for item in holders if is_a(item, dict) and dict.__contains__(item, key)]
            others = [item for item in holders if not any(item is table for table in exact)]
            return [dict.__getitem__(table, key) for table in exact] + self._elements(others)
        if isinstance(node, ast.Call):
            return self._call(node, scope, is_bare=False)
        if isinstance(node, ast.Lambda):
            return [_Nested(node, scope)]
        if isinstance(node, COMPREHENSIONS):
            scope, self._is_at_the_stop = _Scope(scope.namespace, dict(scope.own)), False
            for loop in node.generators:
                scope.own.update({name: [] for name in names_bound(loop.target)})
                self._store(loop.target, self._elements(self._values(loop.iter, scope)), scope)
        children = [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.comprehension)]
        inner = [item for child in children for item in self._values(child, scope)]
        if type(node).__name__ == "NamedExpr":
            self._store(node.target, inner, scope)
        if isinstance(node, (ast.Tuple, ast.List, ast.Set, ast.Dict, *COMPREHENSIONS)):
            return [Unmade(inner)]
        return [] if isinstance(node, (ast.BinOp, ast.UnaryOp, ast.Compare, ast.JoinedStr)) else inner

    def _call(self, node: ast.Call, scope: _Scope, is_bare: bool) -> Values:
        name = called_name(node)
        self.changes.calls.append(name)
        self.changes.trains |= bool(library_calls.TRAINS.fullmatch(name))
        objects = self._values(node.func.value, scope) if isinstance(node.func, ast.Attribute) else []
        callees = _resolved([found for item in objects for found in member(item, name)])
        if not isinstance(node.func, ast.Attribute):
            callees = self._values(node.func, scope)
        given = {part: self._values(part, scope) for part in [*node.args, *(k.value for k in node.keywords)]}
        positional = [given[part] for part in node.args]
        keywords = {keyword.arg: given[keyword.value] for keyword in node.keywords}
        followed = [self._follow(callee, positional, keywords) for callee in callees if _is_other(callee, objects)]
        results = [item for found in followed if found for item in found]
        if followed and None not in followed:
            return results
        if isinstance(node.func, ast.Name) and not callees and name in ("globals", "locals", "vars", "exec", "setattr"):
            return self._built_in(node, positional, scope)
        return results + self._library_call(node, is_bare, objects, given, scope)

    def _built_in(self, node: ast.Call, positional: List[Values], scope: _Scope) -> Values:
        name = called_name(node)
        if name == "setattr" and len(positional) == 3:
            self._store_in(positional[0], literal_key(node.args[1]), True, positional[2])
        elif name == "exec":
            self._change(positional[1] if positional[1:] else [scope.namespace])
        return positional[0] if positional else [scope.namespace]

    def _library_call(
        self, node: ast.Call, is_bare: bool, objects: Values, given: Dict[Any, Values], scope: _Scope
    ) -> Values:
        name, arguments = called_name(node), [item for values in given.values() for item in values]
        for callback in (item for item in arguments if is_a(item, (types.FunctionType, types.MethodType, _Nested))):
            self._follow(callback, [], {})
        objects = [item for item in objects if not is_a(item, types.ModuleType)]
        changed = [item for item in objects if library_calls.changes_its_object(name, item)]
        loads = bool(library_calls.LOADS.fullmatch(name))
        within = list(reachable(changed, lambda item: loads or not is_model(item)))
        self._change(changed + [item for item in within if library_calls.passes_it_on(name, item)])
        if loads:
            self._change([item for item in within + arguments if is_model(item)])
        root = self._evaluate(ast.Name(root_name(node), ast.Load()), scope)
        is_installed = not any(is_unset(item) and type(item).cause.package for item in root)
        for argument in library_calls.changed_arguments(node, is_bare, is_installed, bool(objects)):
            self._change([item for item in given[argument] if not is_code(item) or is_users(item)])
        if library_calls.MAY_TRAIN.fullmatch(name):
            involved = [item for item in objects if not (name == "train" and is_model(item))] + arguments
            self.changes.in_use += involved
            self.changes.trains |= bool(objects or name == "fit") and any(map(is_model, reachable(involved)))
        return (
            objects + self._elements(arguments)
            if library_calls.SHOWS.fullmatch(name)
            else [Unmade(objects + arguments)]
        )

    def _follow(self, callee: Any, positional: List[Values], keywords: Dict[Optional[str], Values]) -> Optional[Values]:
        """What the call may return, or None if its code is not the user's."""
        if is_model(callee):
            self.changes.in_use.append(callee)
            return []
        if is_a(callee, type) and is_users(callee):
            made = Unmade(kind=callee)
            if self._follow(member(made, "__init__")[0], positional, keywords) is None:
                made.parts = [item for values in [*positional, *keywords.values()] for item in values]
            return [made]
        if is_a(callee, types.MethodType):
            return self._follow(callee.__func__, [[callee.__self__], *positional], keywords)
        if is_a(callee, _Nested):
            return self.enter(callee.node, _Scope(callee.scope.namespace, dict(callee.scope.own)), positional, keywords)
        if not is_a(callee, types.FunctionType):
            method = None if is_code(callee) else member(callee, "__call__")[0]
            return self._follow(method, positional, keywords) if is_a(method, types.MethodType) else None
        function = inspect.unwrap(callee)
        code = getattr(function, "__code__", None)
        node = code and self._functions.get((code.co_filename, code.co_firstlineno))
        if not node:
            return None
        scope = _Scope(function.__globals__, {name: [item] for name, item in closed_over(function).items()})
        return self.enter(node, scope, positional, keywords)

    def enter(
        self, node: Any, scope: _Scope, positional: List[Values], keywords: Dict[Optional[str], Values]
    ) -> Values:
        given = [*positional, *keywords.values()]
        key = (node, self._has_run, *(id(item) for values in given for item in values))
        stop = self.stop_in(getattr(node, "name", "<lambda>"))
        if (stop is None and key in self._results) or self._depth > _DEEPEST_CALL:
            return self._results.get(key, [])
        body = node.body if isinstance(node.body, list) else [ast.copy_location(ast.Return(node.body), node)]
        shared: Set[str] = {name for part in ast.walk(node) if isinstance(part, ast.Global) for name in part.names}
        scope.own.update({name: [] for statement in body for name in names_bound(statement) - shared})
        names = [part.arg for part in [*getattr(node.args, "posonlyargs", ()), *node.args.args]]
        defaults = dict(zip(names[::-1], node.args.defaults[::-1]))
        for index, name in enumerate([*names, *(part.arg for part in node.args.kwonlyargs)]):
            values = positional[index] if index < min(len(names), len(positional)) else keywords.get(name)
            scope.own[name] = values or (self._values(defaults[name], scope) if name in defaults else [])
        for rest in filter(None, (node.args.vararg, node.args.kwarg)):
            scope.own[rest.arg] = [Unmade(item for values in given for item in values)]
        if stop is None:  # a later call of the function that failed would have run all of it
            self._results[key] = scope.results
        self._depth += 1
        self.block(body, scope, stop)
        self._depth -= 1
        return scope.results


def _last_line(node: ast.AST) -> int:
    return max(getattr(part, "lineno", 0) for part in ast.walk(node))


def _runs_in_order(node: ast.stmt, line: int) -> bool:
    """Whether all of the statement's lines before this one have run, and will not run again."""
    if isinstance(node, ast.Try):
        return line <= _last_line(node.body[-1])
    return not isinstance(node, (ast.For, ast.While))


def _is_other(callee: Any, objects: Values) -> bool:
    """Where a method is unknown, its object stands in for it."""
    return not any(callee is item for item in objects)


def _resolved(values: Values) -> Values:
    return [found for item in values for found in (type(item).stands_for if is_unset(item) else [item])]


def _distinct(values: Values) -> Values:
    return list({id(item): item for item in values if can_change(item)}.values())[:_MOST_VALUES]
