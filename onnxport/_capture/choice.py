"""Deciding whether a script has shown one trained model, as it is used for inference."""

from __future__ import annotations

from collections.abc import Iterable

from onnxport._base.job import Job, Script
from onnxport._base.problems import (
    InvalidError,
    MismatchError,
    OnnxportError,
    UnavailableError,
    UsageError,
    counted,
    did_you_mean,
    listing,
)
from onnxport._exporting.captured import Candidate, Observed, SeenModel

_MOST_LISTED = 12


def chosen_model(job: Job, script: Script, observed: Observed, install: str) -> SeenModel:
    """`install` is the command for a package that the script lacks."""
    ending, model = observed["ending"], observed.get("model")
    if ending["kind"] == "trains" and (model is None or model["is_training"] or model["is_optimised"]):
        message = "the script trains a model, so it was stopped at its first backward pass."
        advice = (
            "Capture a script that loads the trained weights and runs the model, or export its class with --weights."
        )
        raise UsageError("script_trains", message, advice=advice, file=job.source)
    if model is None:
        raise _no_single_model(job, script, observed, install)
    name = observed["candidates"][0]["name"]
    _require_main_model(job, script, observed)
    if not model["calls"]:
        outcome = f"fails ({model['error']})" if model["error"] else "gives other results"
        message = f"when the script's last call is repeated, {name} {outcome}."
        advice = (
            "The script may change the weights afterwards, or the call may depend on something other than its"
            " arguments. Stop the script sooner with --calls, or choose a part of the model with --module."
        )
        raise MismatchError("call_not_repeatable", message, advice=advice, file=job.source)
    _require_trained(job, script, name, model)
    _require_inference(job, script, name, model)
    _note_the_rest(job, script, observed, len(model["calls"]))
    return model


def _failure(observed: Observed) -> str:
    ending = observed["ending"]
    return f"fails{f' at {where}' if (where := ending.get('where')) else ''} ({ending.get('cause')})"


def _no_single_model(job: Job, script: Script, observed: Observed, install: str) -> OnnxportError:
    ending, candidates = observed["ending"], observed["candidates"]
    if ending["kind"] == "failed" and observed["chosen"] == 0:
        message = f"before it calls {script.module or 'a model'}, the script {_failure(observed)}."
        if "package" in ending:
            return UnavailableError("missing_package", message, advice=install, file=job.source)
        advice = "Check its arguments: it must first run under Python alone."
        if "CUDA" in ending["cause"]:
            advice = "Give it the option that makes it run on the CPU, or use a machine with a GPU."
        return InvalidError("script_failed", message, advice=advice, file=job.source, where=ending.get("where"))
    if not candidates:
        built = f" It built {_names(observed['idle'])}." if observed["idle"] else ""
        advice = "Give it the arguments that make it run the model on an input, in its own process."
        raise UsageError("no_calls", f"the script passed no array to a model.{built}", advice=advice, file=job.source)
    readings = {_meaning(item): item["name"] for item in candidates[:_MOST_LISTED]}
    readings |= {f"For the whole of the method {name}": name for name in observed["methods"][:_MOST_LISTED]}
    options = {meaning: ["--module", name] for meaning, name in readings.items()}
    if observed["chosen"] == 0:
        near = did_you_mean(str(script.module), list(readings.values()))
        return job.ask("unknown_module", f"the script made no call of {script.module} with an array.{near}", options)
    rest = f", of which the first {_MOST_LISTED} follow" if len(candidates) > _MOST_LISTED else ""
    return job.ask("several_models", f"the script calls {len(candidates)} models{rest}. Export each alone.", options)


def _names(models: Iterable[Candidate]) -> str:
    return listing(model["name"] for model in models)


def _meaning(model: Candidate) -> str:
    return f"For {model['name']} ({counted(model['parameters'], 'parameter')}, {counted(model['calls'], 'call')})"


def _not_reached(script: Script, observed: Observed) -> list[Candidate]:
    """The models that the script might have called if it had run to its end."""
    return observed["idle"] if script.module is None and observed["ending"]["kind"] != "ended" else []


def _require_main_model(job: Job, script: Script, observed: Observed) -> None:
    """A model that is smaller than one which the script did not reach may only prepare that one's input."""
    (called,) = observed["candidates"]
    if larger := [model for model in _not_reached(script, observed) if model["parameters"] > called["parameters"]]:
        cause = _failure(observed) if observed["ending"]["kind"] == "failed" else "was stopped"
        message = f"the script called {called['name']}, and {cause} before it reached the larger {_names(larger)}."
        options = {_meaning(model): ["--module", model["name"]] for model in (*larger[:_MOST_LISTED], called)}
        raise job.ask("several_models", f"{message} Choose the model to export.", options)


def _require_trained(job: Job, script: Script, name: str, model: SeenModel) -> None:
    """A script that sets a seed, and neither loads nor trains, is taken to mean the weights that it draws."""
    if not model["untrained"] or script.untrained:
        return
    what = f"{counted(len(model['untrained']), 'weight')} of {name}: {listing(model['untrained'])}"
    if model["is_seeded"] and not (model["is_partly_loaded"] or model["is_optimised"] or script.may_load):
        job.warn("weights_unknown", f"the script loads nothing, and its seed gives the values of {what}.")
        return
    cause = (
        "is about to train"
        if model["is_optimised"] and not model["is_partly_loaded"]
        else "loads no trained values for"
    )
    message = f"the script {cause} {what}. Give it the arguments that make it load its checkpoint."
    raise job.ask("no_weights", message, {"To export untrained weights": ["--untrained"]})


def _require_inference(job: Job, script: Script, name: str, model: SeenModel) -> None:
    if job.batch_statistics and not model.get("normalises"):
        message = "--batch-statistics has no effect: the script runs no batch normalisation in training mode."
        raise UsageError("unused_option", message, advice="Leave it out.")
    if model["mode"] == "same":
        return
    message = f"the script runs {name} in training mode, which gives other results than evaluation mode."
    is_open = model.get("normalises") and not job.batch_statistics
    if script.evaluation_mode or (model["mode"] == "noisy" and not is_open):
        kept = "keeps each batch's statistics" if job.batch_statistics else "is for evaluation mode"
        job.warn("training_mode", f"{message} The file {kept}, and has no dropout.")
        return
    readings = {"For evaluation mode": ["--eval"]}
    if is_open:
        readings["To normalise with each batch's own statistics, as the script does"] = ["--batch-statistics"]
    raise job.ask("training_mode", message, readings)


def _note_the_rest(job: Job, script: Script, observed: Observed, kept: int) -> None:
    ending, (candidate,) = observed["ending"], observed["candidates"]
    if ending["kind"] == "failed":
        job.warn("script_failed", f"after it had called the model, the script {_failure(observed)}.")
    if ending["kind"] == "trains":
        job.warn("script_stopped", "the script was stopped at its first backward pass.")
    if (seen := min(candidate["calls"], script.calls)) > kept:
        message = (
            f"the script changed the model after {counted(seen - kept, 'call')}, and the file is the model as it was"
        )
        job.warn("calls_left_out", f"{message} afterwards. For an earlier one, add --calls {seen - kept}.")
    if script.module is None and observed["methods"]:
        message = (
            f"{candidate['name']} is called from {listing(observed['methods'])}, whose other steps are not in the file."
        )
        job.warn("other_models", f"{message} To export those too, name the method with --module.")
    if others := _not_reached(script, observed):
        message = f"the script did not get as far as a call of {_names(others)}."
        job.warn("other_models", f"{message} To export that, name it with --module.")
