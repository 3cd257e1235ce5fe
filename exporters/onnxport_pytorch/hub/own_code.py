"""A repository's own code: running it on request, and stopping where Transformers' classes would replace it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from onnxport.graph import listing
from onnxport.plugin import InvalidError, Job, UsageError, unused_option
from onnxport_pytorch.hub import table
from onnxport_pytorch.hub.repository import Repository, read_json
from onnxport_pytorch.libraries import cause_of, require, require_libraries_of

SETTING = "own_code"


def question(job: Job, what: str, *, has_stock_class: bool = False) -> UsageError:
    readings = {"To run that code, once you have read it": ["--trust-remote-code"]}
    if has_stock_class:
        readings["If Transformers' own classes compute the same"] = ["--arg", f"{SETTING}=False"]
    message = f"{what}. Such code can do anything on this machine, so it runs only on request."
    return job.ask("remote_code", message, readings)


def settle(job: Job, repository: Repository, config: Any, files: Sequence[Path] = ()) -> None:
    """`files` set up the tokenizer or processor, which may have code of its own too."""
    references = dict.fromkeys(_references([getattr(config, "auto_map", None), *map(auto_map_in, files)]))
    if not job.setting(SETTING, True):
        if not references or repository.trusted:
            reason = "--trust-remote-code says the opposite" if references else "the model has no code of its own"
            raise unused_option(f"--arg {SETTING}", reason)
    elif not repository.trusted and (own := [x for x in references if not _is_superseded(repository, config, x)]):
        has_stock_class = bool(table.named_class(config) or not config.architectures)
        raise question(
            job, f"auto_map names the repository's own code, {listing(own)}", has_stock_class=has_stock_class
        )


def auto_map_in(file: Path) -> object:
    settings = read_json(file)
    parts = [settings, *settings.values()] if isinstance(settings, dict) else []
    return [part["auto_map"] for part in parts if isinstance(part, dict) and part.get("auto_map")]


def require_files(repository: Repository) -> None:
    config = repository.file("config.json")
    if missing := [file for file in _modules_named([config] if config else []) if repository.file(file) is None]:
        message = f"auto_map names {listing(missing)}, which the model does not have."
        advice = "Copy that from the repository that it came from, or leave out --trust-remote-code."
        raise InvalidError("missing_file", message, advice=advice)


def code_files(repository: Repository, settings: Sequence[Path]) -> dict[str, Path]:
    """Those that the settings name, and what they import. A training script beside them is no client's business."""
    imports = require("transformers.dynamic_module_utils").get_relative_imports
    found, pending = dict[str, Path](), _modules_named(settings)
    for name in pending:
        if name not in found and (path := repository.file(name)):
            found[name] = path
            pending += [f"{module}.py" for module in imports(path)]
    return found


def _modules_named(settings: Sequence[Path]) -> list[str]:
    """Within the repository itself."""
    local = (reference for reference in _references(list(map(auto_map_in, settings))) if "--" not in reference)
    return list(dict.fromkeys(f"{reference.rpartition('.')[0]}.py" for reference in local))


def import_classes(repository: Repository, config: Any) -> None:
    """Run the code of a trusted repository's models. From then on they take the place of Transformers' own."""
    dynamic = require("transformers.dynamic_module_utils")
    for loader, reference in (getattr(config, "auto_map", None) or {}).items():
        if loader.startswith("AutoModel") and reference not in table.OWN_CLASSES:
            try:
                found = dynamic.get_class_from_dynamic_module(reference, repository.name, revision=repository.commit)
            except Exception as error:
                require_libraries_of(error)
                raise failure(error) from error
            table.OWN_CLASSES[reference] = found


def with_outcome(model: Any, twin: Any, dtype: str) -> tuple[Any, dict[str, list[str]]]:
    """For a `from_pretrained` that does not say what it loaded. A weight that differs in a second model was not."""
    others = twin.state_dict()
    missing = [key for key, tensor in model.state_dict().items() if not torch.equal(tensor, others[key])]
    return model.to(getattr(torch, dtype)), {"missing_keys": missing, "mismatched_keys": [], "unexpected_keys": []}


def failure(error: Exception) -> InvalidError:
    message = f"the repository's own code fails ({cause_of(error)})."
    return InvalidError("import_failed", message, advice="Install the version of transformers that its card names.")


def _references(entry: object) -> Iterator[str]:
    """Each has the form `module.Class` or `owner/repository--module.Class`. A tokenizer has a list of them."""
    if isinstance(entry, str):
        yield entry
    elif isinstance(entry, dict | list):
        for item in entry.values() if isinstance(entry, dict) else entry:
            yield from _references(item)


def _is_superseded(repository: Repository, config: Any, reference: str) -> bool:
    """Many repositories still name their code from before Transformers took the model in.

    Transformers must have a class of that name. Then either the code is gone, or it belongs to the publisher whose
    checkpoint Transformers documents as its reference for this architecture. Anyone else's copy may have been edited.
    """
    other, _, place = reference.rpartition("--")
    module, _, class_name = place.rpartition(".")
    if class_name not in dir(require("transformers")):
        return False
    home = repository.base or repository
    publisher = (other or (home.name if home.commit else "")).rpartition("/")[0]
    if publisher and f"[{publisher}/" in (type(config).__doc__ or ""):
        return True
    return not other and repository.file(f"{module}.py") is None
