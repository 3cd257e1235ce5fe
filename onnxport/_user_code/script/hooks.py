"""Patching a framework while a script runs, to learn where its weights come from and when it starts to train."""

import contextlib
import functools
from typing import Any, Callable, Dict, Iterable, Optional, Set

from .framework import Framework


class Hooks(contextlib.ExitStack):
    """Closing it undoes every patch. Within `unwatched()`, the classes of the models have their own methods."""

    def __init__(self, framework: Framework, stop: Callable[[str], None], unwatched: Callable[[], Any]) -> None:
        super().__init__()
        self._framework, self._stop, self.unwatched = framework, stop, unwatched
        self.drawn: Dict[Optional[bytes], bool] = {}
        """The fingerprints of random weights as they were drawn, each with whether the script had set a seed."""
        self.loaded: Set[Optional[bytes]] = set()
        self.optimised: Set[int] = set()
        """The ids of the weights that the script has given to an optimiser."""

    def replace(self, owner: Any, name: str, make: Callable[[Any], Any]) -> None:
        """`make` gets the attribute, or None if there is none, and gives its replacement."""
        original = vars(owner).get(name, getattr(owner, name, None))
        self.callback(*((setattr, owner, name, original) if name in vars(owner) else (delattr, owner, name)))
        setattr(owner, name, make(original))

    def after(self, owner: Any, name: str, listener: Callable[..., object]) -> None:
        """The listener gets the result of each call of a function, and then its arguments."""

        def followed(original: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(original)
            def call(*args: Any, **kwargs: Any) -> Any:
                result = original(*args, **kwargs)
                listener(result, *args, **kwargs)
                return result

            return call

        self.replace(owner, name, followed)

    def stop_training(self, *_: object, **__: object) -> None:
        self._stop("trains")

    def note_drawn(self, array: Any, is_seeded: bool) -> None:
        if self.fingerprint(array):
            self.drawn[self.fingerprint(array)] = is_seeded

    def note_loaded(self, arrays: Iterable[Any]) -> None:
        self.loaded.update(filter(None, map(self.fingerprint, arrays)))

    def fingerprint(self, array: Any) -> Optional[bytes]:
        values = self._framework.first_values(array, 16)
        return None if values is None else bytes(values.astype("float32").tobytes())
