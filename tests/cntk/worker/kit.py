"""Building and running small models in the real CNTK."""

import os
import tempfile

import cntk as C
import numpy as np
import scipy.sparse

CASES = {}
SIZES = ((2, 4), (3, 6))
"""The batch size and sequence length of each run."""


def case(**settings):
    """Register `build(m)`, which returns a model's outputs. The settings are fields of a fixture, or of `record`."""

    def add(build):
        CASES[build.__name__] = (build, settings)
        return build

    return add


class Maker:
    """Makes one model's inputs and seeded weights, and then data for it."""

    def __init__(self, seed, dtype=np.float32):
        self.rng = np.random.RandomState(seed)
        self.dtype = dtype
        self.samplers = {}
        self.folded = set()
        self.axis = C.Axis("time")

    def values(self, shape, scale=1.0):
        """Few digits keep the recordings small."""
        return np.asarray(np.round(self.rng.standard_normal(shape) * 16) / 16 * scale, self.dtype)

    def weight(self, *shape, scale=0.5):
        return C.parameter(init=self.values(shape, scale), dtype=self.dtype)

    def input(self, *shape, sample=None, sequence=None, name=None, **options):
        """`sequence` is "kept", or "folded" for an axis that nothing looks along."""
        name = name or "x{}".format(len(self.samplers))
        self.samplers[name] = sample or self.values
        if sequence == "folded":
            self.folded.add(name)
        if sequence:
            options.setdefault("sequence_axis", self.axis)
            return C.sequence.input_variable(shape, self.dtype, name=name, **options)
        return C.input_variable(shape, self.dtype, name=name, **options)

    def sequence(self, *shape, **options):
        return self.input(*shape, sequence="kept", **options)

    def indices(self, limit):
        return lambda shape: self.rng.randint(0, limit, shape).astype(self.dtype)

    def one_hot(self, shape):
        return np.eye(shape[-1], dtype=self.dtype)[self.rng.randint(0, shape[-1], shape[:-1])]

    def distinct(self, shape):
        return self.rng.permutation(np.prod(shape)).reshape(shape).astype(self.dtype) / 8 - 1

    def positive(self, shape):
        return np.abs(self.values(shape)) + 0.25

    def randomise(self, function):
        """Give the parameters that layers made seeded values."""
        for parameter in function.parameters:
            parameter.value = self.values(parameter.shape, 0.5)
        return function

    def feed(self, function, batch, length):
        feed = {}
        for variable in function.arguments:
            lead = (batch, length)[: 1 if variable.name in self.folded else len(variable.dynamic_axes)]
            shape = tuple(length + 3 if size < 0 else size for size in variable.shape)
            feed[variable.name] = self.samplers[variable.name](lead + shape)
        return feed


def run(function, feed, folded=()):
    """The outputs in order, as [batch, sequence, ...]."""
    values = {}
    for variable in function.arguments:
        array = feed[variable.name][:, None] if variable.name in folded else feed[variable.name]
        if variable.is_sparse:
            array = scipy.sparse.csr_matrix(array)
        values[variable] = list(array) if len(variable.dynamic_axes) == 2 else array
    _, answers = function.forward(values, function.outputs)
    arrays = [np.array(answers[output]) for output in function.outputs]
    single = [len(out.dynamic_axes) == 2 and bool(folded) for out in function.outputs]
    return [array[:, 0] if squeeze else array for array, squeeze in zip(arrays, single)]


def saved(function, legacy=False):
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model")
        if legacy:
            C.debugging.save_as_legacy_model(function, path)
        else:
            function.save(path)
        return np.fromfile(path, np.uint8)


def record(name, m, outputs, legacy=False, stand_in=None, sizes=SIZES, **settings):
    """A fixture's fields. `stand_in(model)` gives a function that CNTK can run on a CPU."""
    outputs = list(outputs) if isinstance(outputs, (list, tuple)) else [outputs]
    names = ["y{}".format(index) for index in range(len(outputs))]
    name_as = (lambda output, label: C.element_times(output, 1, name=label)) if legacy else C.alias  # v1 has no alias
    model = C.combine([name_as(output, label) for output, label in zip(outputs, names)])
    runnable = stand_in(model) if stand_in else model
    runs = []
    for batch, length in sizes:
        feed = m.feed(model, batch, length)
        runs.append({"inputs": feed, "outputs": dict(zip(names, run(runnable, feed, m.folded)))})
    options = {"source": "model.cntk", "outputs": names}
    return dict(settings, name=name, files={"model.cntk": saved(model, legacy)}, options=options, runs=runs)
