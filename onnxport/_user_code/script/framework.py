"""What the watching of a script needs to know about a framework."""

import abc
from typing import Any, List, Tuple

Parts = List[Tuple[str, Any]]


class Framework(abc.ABC):
    """A model is an instance of `base`. An array is the framework's own kind, or NumPy's."""

    base: type

    @abc.abstractmethod
    def watch(self, hooks: Any) -> None:
        """Patch the framework through these `Hooks`, so that it tells them of random, loaded and trained weights."""

    @abc.abstractmethod
    def is_array(self, item: Any) -> bool: ...

    @abc.abstractmethod
    def copy_of(self, array: Any) -> Any: ...

    @abc.abstractmethod
    def to_numpy(self, array: Any) -> Any: ...

    @abc.abstractmethod
    def parts(self, model: Any) -> Parts:
        """The model and all those within it, by their dotted paths."""

    @abc.abstractmethod
    def weights(self, model: Any) -> Parts:
        """Its parameters by name. Each has its values in `data`."""

    @abc.abstractmethod
    def parameter_names(self, model: Any, method: str) -> List[str]:
        """Those of the method's positional parameters."""

    @abc.abstractmethod
    def moment(self, model: Any) -> Any:
        """What a call depends on besides its arguments and the weights. It has `is_training` and `restore()`."""

    @abc.abstractmethod
    def as_it_ran(self, moment: Any, is_same_noise: bool = True) -> Any:
        """A context with the settings and random numbers of that moment."""

    @abc.abstractmethod
    def in_evaluation_mode(self, model: Any, moment: Any) -> Any:
        """The same, but for inference. It may change the model."""

    @abc.abstractmethod
    def uses_batch_statistics(self, model: Any) -> bool:
        """Whether it has a batch normalisation that ignores its stored averages in the mode that it ran in."""

    @abc.abstractmethod
    def keep_batch_statistics(self, model: Any) -> None:
        """Make those do the same in evaluation mode."""

    @abc.abstractmethod
    def is_wrapper(self, model: Any) -> bool:
        """Whether it only passes each call on."""

    @abc.abstractmethod
    def earlier_forms(self, model: Any) -> List[Any]:
        """The models that the script has compiled into this one, with the source first and in this one's mode."""

    @abc.abstractmethod
    def class_name(self, model: Any) -> str: ...

    @abc.abstractmethod
    def passed_over(self, weight: Any) -> bool:
        """Whether the script has loaded the weights around it, and not this one."""

    @abc.abstractmethod
    def first_values(self, array: Any, count: int) -> Any:
        """As a NumPy array, or None for anything but a plain array of floats."""
