"""Stopping where a repository's own code, which never runs, would be replaced by Transformers' classes."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from onnxport.graph import listing
from onnxport.plugin import Job, unused_option
from onnxport_pytorch.hub.repository import published_file, read_json
from onnxport_pytorch.hub.table import named_class
from onnxport_pytorch.libraries import require

SETTING = "own_code"


def refuse_own_code(job: Job, name: str, config: Any, files: Sequence[Path] = ()) -> None:
    """`files` set up the tokenizer or processor, which may have code of its own too."""
    maps = [getattr(config, "auto_map", None), *(read_json(file).get("auto_map") for file in files)]
    references = dict.fromkeys(_references(maps))
    own = [reference for reference in references if not _is_superseded(name, config, reference)]
    if not job.setting(SETTING, True):
        if not references:
            raise unused_option(f"--arg {SETTING}", "the model has no code of its own")
    elif own:
        question = (
            f"auto_map names the repository's own code, which onnxport never runs: {listing(own)}. "
            "To export what that code computes, load the model in file.py:callable."
        )
        stock = {"If Transformers' own classes compute the same": ["--arg", f"{SETTING}=False"]}
        raise job.ask("remote_code", question, stock if named_class(config) or not config.architectures else {})


def _references(entry: object) -> Iterator[str]:
    """Each has the form `module.Class` or `owner/repository--module.Class`. A tokenizer has a list of them."""
    if isinstance(entry, str):
        yield entry
    elif isinstance(entry, dict | list):
        for item in entry.values() if isinstance(entry, dict) else entry:
            yield from _references(item)


def _is_superseded(name: str, config: Any, reference: str) -> bool:
    """Many repositories still name their code from before Transformers took the model in.

    Transformers must have a class of that name. Then either the code is gone, or it belongs to the publisher whose
    checkpoint Transformers documents as its reference for this architecture. Anyone else's copy may have been edited.
    """
    repository, _, place = reference.rpartition("--")
    module, _, class_name = place.rpartition(".")
    if class_name not in dir(require("transformers")):
        return False
    publisher = (repository or ("" if os.path.isdir(name) else name)).rpartition("/")[0]
    if publisher and f"[{publisher}/" in (type(config).__doc__ or ""):
        return True
    return not repository and published_file(name, f"{module}.py") is None
