"""Running the written model in ONNX Runtime, and the errors for a model that does not run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from onnxport._base.problems import InvalidError, MismatchError, UnsupportedError
from onnxport._base.specs import Arrays
from onnxport._inputs.trials import FreeAxes, Plan
from onnxport._runtime.ort import OrtError, Session
from onnxport._verify.cases import has_nan
from onnxport._verify.measure import flattened


class Runner:
    """All its work goes to one thread, so that the reference can load and run meanwhile. Use it in a `with` block."""

    def __init__(self, path: Path, expose: Sequence[str]) -> None:
        self._path, self._expose = path, expose
        self._optimised: Session | None = None
        self._thread = ThreadPoolExecutor(1)
        self.saw_nan = False
        """Whether the model gave NaN on an input that was used."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._optimised = None

    def _session(self, optimise: bool) -> Session:
        """One without the optimiser serves once. It maps the weights, and holds no copy of them."""
        if optimise and self._optimised:
            return self._optimised
        try:
            session = Session(self._path, optimise=optimise, expose=self._expose, frugal=True)
        except OrtError as error:
            if error.no_kernel:
                message = f"ONNX Runtime has no kernel for a node: {error}."
                raise UnsupportedError("no_kernel", message, advice="Try another --opset, or float32.") from None
            raise InvalidError("does_not_load", f"ONNX Runtime cannot load the result: {error}") from None
        self._optimised = session if optimise else self._optimised
        return session

    def start(self, feed: Arrays, *, optimise: bool = True) -> Future[Arrays] | None:
        """Run while the reference does. Integers that the source would refuse could crash the runtime, so they wait."""
        if any(array.dtype.kind != "f" for array in feed.values()):
            self._thread.submit(self._session, True)
            return None
        return self._thread.submit(lambda: self._session(optimise).run(feed))

    def run(self, feed: Arrays, started: Future[Arrays] | None = None, *, optimise: bool = True) -> Arrays:
        try:
            results = (started or self._thread.submit(lambda: self._session(optimise).run(feed))).result()
        except OrtError as error:
            if error.out_of_memory:
                raise MemoryError from error
            raise
        self.saw_nan |= any(map(has_nan, flattened(results).values()))
        return results

    def run_alone(self, plan: Plan, real: Mapping[str, Arrays], valid: Sequence[Arrays]) -> Iterator[Arrays]:
        """Yield each feed that runs, with nothing to compare. Each dynamic axis must take a size far from its own."""
        for name, feed in real.items():
            if isinstance(error := self._first_that_runs([feed]), OrtError):
                raise fails_on(name, error)
            yield feed
        axes = FreeAxes()
        for index, trial in enumerate(filter(axes.needs, plan.trials(brief=True))):
            if index and trial.axis is None:
                continue
            feeds = plan.feeds(replace(trial, kinds=["normal", "unit"]), valid)
            outcome = self._first_that_runs(feed for _, feed in feeds)
            if not isinstance(outcome, OrtError):
                axes.note(trial)
                yield outcome
            elif trial.axis is None:
                raise _blame(plan, valid, outcome)
            else:
                axes.note(trial, str(outcome))
        for axis, (size, cause) in axes.pinned.items():
            raise axis_fails(axis, size, f"ONNX Runtime fails ({cause})")

    def _first_that_runs(self, feeds: Iterable[Arrays]) -> Arrays | OrtError:
        errors = []
        for feed in feeds:
            try:
                self.run(feed)
                return feed
            except OrtError as error:
                errors.append(error)
        return errors[0]


def _blame(plan: Plan, valid: Sequence[Arrays], cause: OrtError) -> MismatchError | InvalidError:
    """The example sizes fail. If the user's own input has other sizes and works, an axis is not dynamic after all."""
    if valid and (changed := plan.changed_axes(valid[0])):
        axis = next(iter(changed))
        return axis_fails(axis, plan.sizes[axis], f"ONNX Runtime fails ({cause})")
    return does_not_run(cause)


def axis_fails(axis: str, size: int, cause: str) -> MismatchError:
    message = f"the axis {axis!r} cannot be dynamic: at size {size}, {cause}."
    return MismatchError("dynamic_axis_fails", message, advice="Give it a fixed size in --input.", where=axis)


def fails_on(sample: str, error: OrtError) -> InvalidError:
    message = f"ONNX Runtime cannot run the result on this input: {error}. Pass data that the model takes."
    return InvalidError("does_not_run", message, file=sample)


def does_not_run(error: object) -> InvalidError:
    advice = "Check --input and --dim, or pass real inputs with --data."
    return InvalidError("does_not_run", f"the result cannot be run: {error}.", advice=advice)
