"""What a model that is code can leave open, in the same words for every framework."""

from __future__ import annotations

from collections.abc import Sequence

from onnxport._base.job import Job
from onnxport._base.problems import UsageError, counted, listing


def about_state(job: Job, names: Sequence[str], *, can_carry: bool) -> UsageError:
    message = f"the model's result depends on its earlier calls{f', through {listing(names)}' if names else ''}."
    readings = {"To export only its first call": ["--state", "reset"]}
    if can_carry:
        message += " That state does not start as zeros."
        readings["To make it inputs and outputs, and feed its first values yourself"] = ["--state", "carry"]
    else:
        message += " onnxport cannot carry that state. To keep it, make it an argument and a result of `forward`."
    return job.ask("keeps_state", message, readings)


def about_weights(job: Job, names: Sequence[str], *, was_training_skipped: bool) -> UsageError:
    """For weights that nothing has trained."""
    what = f"{counted(len(names), 'weight')} of the model: {listing(names)}"
    if job.weights:
        message = f"the code draws random values, which {job.weights} does not hold, for {what}."
        advice = "Have the model save them with its weights, or seed the code as it was seeded for training."
        return UsageError("random_weights", message, advice=advice, file=job.source)
    cause = "the script's training was skipped" if was_training_skipped else "the code loads no trained values"
    readings = {"For your trained weights": ["--weights", "FILE"], "For untrained ones": ["--weights", "none"]}
    message = f"{cause} for {what}."
    return job.ask("no_weights", message, readings)


def note_own_weights(job: Job) -> None:
    message = "the weights are those that the code sets, and are the same at every build."
    job.warn("weights_unknown", f"{message} It loads none: for trained ones, pass --weights FILE.")
