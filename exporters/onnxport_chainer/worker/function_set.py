"""Chainer 1's FunctionSet: a Chain that registers any link it is given, and has its parameters as a tuple."""

from typing import Any, Iterable, Iterator, Tuple

import chainer
import numpy as np


class FunctionSet(chainer.Chain):  # type: ignore[misc]
    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, chainer.Link) and not self.within_init_scope:
            self.__dict__.pop(name, None)
            with self.init_scope():
                super().__setattr__(name, value)
        else:
            super().__setattr__(name, value)

    @property
    def parameters(self) -> Tuple[Any, ...]:
        return tuple(param.data for param in _in_order(self))

    @parameters.setter
    def parameters(self, arrays: Iterable[Any]) -> None:
        self.copy_parameters_from(arrays)

    @property
    def gradients(self) -> Tuple[Any, ...]:
        return tuple(np.zeros_like(array) for array in self.parameters)

    def copy_parameters_from(self, arrays: Iterable[Any]) -> None:
        arrays = list(arrays)
        given, own = ([np.shape(array) for array in group] for group in (arrays, self.parameters))
        if [_without_ones(shape) for shape in given] != [_without_ones(shape) for shape in own]:
            raise ValueError("arrays of the shapes {} cannot be the parameters {}".format(given, own))
        for target, array in zip(self.parameters, arrays):
            target[...] = np.reshape(array, target.shape)

    def collect_parameters(self) -> "FunctionSet":
        return self


def _without_ones(shape: Tuple[int, ...]) -> Tuple[int, ...]:
    """Batch normalisation once kept its vectors as (1, channels, 1)."""
    return tuple(size for size in shape if size != 1)


def _in_order(link: Any) -> Iterator[Any]:
    """As until Chainer 1.4: the links by name, and the parameters of each as it made them."""
    yield from (value for name, value in vars(link).items() if name in link._params)
    for child in link.children() if isinstance(link, chainer.ChainList) else sorted(link.children(), key=_name):
        yield from _in_order(child)


def _name(link: Any) -> str:
    return str(link.name)
