"""Reading a model's small files, from its folder or from Hugging Face."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from onnxport.plugin import InvalidError, UnavailableError
from onnxport_pytorch.libraries import cause_of, require


def published_folder(name: str, patterns: Sequence[str]) -> Path:
    """A folder with the model's files that match: its own, or the one in the cache, which offline may lack some."""
    if os.path.isdir(name):
        return Path(name)
    try:
        return Path(require("huggingface_hub").snapshot_download(name, allow_patterns=list(patterns)))
    except Exception as error:
        raise _unavailable(name, error) from error


def published_file(name: str, file: str) -> Path | None:
    """None means that the model has no such file. If only the cache can be asked, and it does not know, this raises."""
    if os.path.isdir(name):
        return Path(name, file) if Path(name, file).is_file() else None
    hub = require("huggingface_hub")
    try:
        return Path(hub.hf_hub_download(name, file))
    except hub.errors.LocalEntryNotFoundError as error:
        if _is_recorded_as_absent(hub, name, file):
            return None
        if getattr(getattr(error.__cause__, "response", None), "status_code", None) == HTTPStatus.NOT_FOUND:
            published_folder(name, ["config.json"])  # a mirror's plain answer is not recorded, but its listing is
            return None
        message = f"Hugging Face cannot be reached, and the cache does not say whether {name} has a {file}."
        advice = "Export once with the network. If you know that the cache is complete, name its folder as the source:"
        config = hub.try_to_load_from_cache(name, "config.json")
        details = [f"  hf:{Path(config).parent if isinstance(config, str) else 'FOLDER'}"]
        raise UnavailableError("incomplete_cache", message, advice=advice, details=details) from error
    except hub.errors.EntryNotFoundError:
        return None
    except Exception as error:
        raise _unavailable(name, error) from error


def has_file(name: str, file: str) -> bool:
    """For a file so rare that a cache which does not know of it is believed."""
    with suppress(UnavailableError):
        return published_file(name, file) is not None
    return False


def _is_recorded_as_absent(hub: Any, name: str, file: str) -> bool:
    """The cache marks a file that was asked for in vain. Later versions also keep a downloaded repository's listing."""
    if hub.try_to_load_from_cache(name, file) is hub._CACHED_NO_EXIST:
        return True
    with suppress(Exception):
        return all(entry.path != file for entry in hub.get_cached_repo_tree(name))
    return False


def _unavailable(name: str, error: Exception) -> UnavailableError:
    message = f"Hugging Face does not give the files of {name} ({cause_of(error)})."
    advice = f"Check the network, or fetch them elsewhere with `hf download {name} --local-dir FOLDER`."
    return UnavailableError("model_unavailable", message, advice=advice)


def read_json(path: Path, default: Any = None) -> Any:
    if default is not None and not path.exists():
        return default
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InvalidError("bad_config", f"it cannot be read ({error}). Download it again.", file=path) from None
