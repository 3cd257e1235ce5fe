"""Making unset whatever a skipped statement would have changed, under every name that leads to it."""

import types
from typing import Any, Iterator, List, Optional, Tuple

from .effects import Changes, Slot
from .failures import CodeError
from .objects import Namespace, Unmade, attributes, is_a, is_array, is_code, is_model, is_users, reachable
from .unset import UnsetValues, is_unset

Name = Tuple[Namespace, str]


class Spoiler:
    def __init__(self, unset: UnsetValues) -> None:
        self._unset = unset
        self.namespaces: List[Namespace] = []

    def spoil(self, changes: Changes, cause: CodeError) -> List[Any]:
        """Returns the models whose training was skipped. They stay, since weights can come from a file."""
        involved = reachable([*changes.in_use, *changes.objects], lambda item: not is_model(item))
        involved_list = [item for item in involved if not is_a(item, Unmade)] if changes.trains else []
        weights = [item for item in involved_list if is_array(item) and getattr(item, "requires_grad", False)]
        objects = list(changes.objects)
        for slot in changes.slots:
            table = _table_of(slot)
            if table is None:
                objects.append(slot.holder)
            elif changes.trains and is_model(table.get(slot.key)):  # as in `model = train(model)`
                involved_list.append(table[slot.key])
            elif table is not _ELSEWHERE:
                self._replace(slot, table, cause)
        for namespace, name in list(self._holding(objects + weights, changes.trains)):
            namespace[name] = self._unset.make(cause, [namespace[name]])
        return [item for item in involved_list if is_model(item)]

    def names_reached(self, changes: Changes) -> Iterator[Name]:
        """The names of the user's modules through which a change would show."""
        holders = []
        for slot in changes.slots:
            table = _table_of(slot)
            if any(table is namespace for namespace in self.namespaces):
                yield table or {}, slot.key
            else:
                holders.append(slot.holder)
        yield from self._holding(changes.objects + holders, changes.trains)

    def _replace(self, slot: Slot, table: Any, cause: CodeError) -> None:
        earlier = table.get(slot.key)
        unset = self._unset.make(cause, [*slot.values, *(type(earlier).stands_for if is_unset(earlier) else [earlier])])
        if is_a(slot.holder, type):
            setattr(slot.holder, slot.key, unset)
        else:
            table[slot.key] = unset

    def _holding(self, objects: List[Any], trains: bool) -> Iterator[Name]:
        """Training changes a model's weights and nothing else of it, so those changes do not count for the model."""
        objects = [vars(item) if is_a(item, types.ModuleType) else item for item in objects]
        in_weights = {id(item) for item in objects if trains and is_array(item)}
        others = {id(item) for item in objects if not (trains and is_model(item))} - in_weights
        for namespace in self.namespaces if objects else ():
            for name, value in list(namespace.items()):
                if name.startswith("__") or is_unset(value):
                    continue
                if (
                    (id(namespace) in others and not is_code(value))
                    or (others and not others.isdisjoint(map(id, reachable([value]))))
                    or (in_weights and not in_weights.isdisjoint(map(id, reachable([value], _is_no_model))))
                ):
                    yield namespace, name


def _is_no_model(item: Any) -> bool:
    return not is_model(item)


_ELSEWHERE: Namespace = {}
"""Stands for a library's own settings, such as `cudnn.benchmark`, which are left as they are."""


def _table_of(slot: Slot) -> Optional[Any]:
    """The dictionary that holds the slot, or None if the object keeps it in some way of its own."""
    holder = slot.holder
    if is_code(holder):
        return vars(holder) if is_users(holder) else _ELSEWHERE
    if not slot.is_attribute:
        return holder if type(holder).__module__ in ("builtins", "collections") and is_a(holder, dict) else None
    is_plain = (
        not is_a(holder, dict)
        and not is_array(holder)
        and not hasattr(getattr(type(holder), slot.key, None), "__set__")
    )
    stores_plainly = not is_a(type(holder).__setattr__, types.FunctionType) or is_model(holder)
    return attributes(holder) if is_plain and stores_plainly and hasattr(holder, "__dict__") else None
