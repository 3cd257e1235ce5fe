"""Reading a model's files, from its folder or from one commit on Hugging Face."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path
from typing import Any

from onnxport.plugin import InvalidError, UnavailableError, unused_option
from onnxport_pytorch.libraries import cause_of, require

ADAPTER = "adapter_config.json"
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")


@dataclass(frozen=True)
class Repository:
    name: str
    """A folder, or a name on Hugging Face."""
    commit: str | None = None
    trusted: bool = False
    """Whether the user has asked to run its code."""
    base: Repository | None = None
    """For an adapter, the model that it changes. That has the files which the adapter lacks."""

    @classmethod
    def open(cls, name: str, revision: str | None = None, *, trusted: bool = False) -> Repository:
        """The first download settles the commit, so that all files are of one version."""
        if os.path.isdir(name):
            if revision is not None:
                raise unused_option("--revision", "a folder has only one")
            return cls(name, trusted=trusted)
        if not name or name.startswith((".", "/")) or name.count("/") > 1:
            raise InvalidError("missing_file", "no such folder. Pass one that save_pretrained wrote.", file=name)
        hub, errors = require("huggingface_hub"), []
        for file in ("config.json", ADAPTER):
            try:
                return cls(name, Path(hub.hf_hub_download(name, file, revision=revision)).parent.name, trusted)
            except Exception as error:
                errors.append(error)
        message = f"Hugging Face does not give {name}{f' at {revision}' if revision else ''} ({cause_of(errors[0])})."
        advice = (
            f"Check the name{', the revision' if revision else ''}, your access and the network, "
            f"or fetch it elsewhere with `hf download {name} --local-dir FOLDER` and pass hf:FOLDER."
        )
        raise UnavailableError("model_unavailable", message, advice=advice) from errors[0]

    @property
    def options(self) -> dict[str, Any]:
        """For `from_pretrained`."""
        return {"trust_remote_code": self.trusted} | ({"revision": self.commit} if self.commit else {})

    @property
    def record(self) -> dict[str, object]:
        """What a task folder keeps of it. A local path is nobody else's business."""
        found: dict[str, object] = {"repository": self.name, "commit": self.commit} if self.commit else {}
        if self.base and self.base.commit:
            found |= {"base": self.base.name, "base_commit": self.base.commit}
        return found | ({"own_code": True} if self.trusted else {})

    def holder(self, patterns: Sequence[str]) -> Repository:
        """An adapter if it has one of these files, and else its base. The two are never mixed."""
        own = replace(self, base=None)
        return own if self.base is None or own.files(patterns) else self.base

    def files(self, patterns: Sequence[str]) -> dict[str, Path]:
        """Those that match, by their paths within the repository."""
        folder = self.folder(patterns)
        found = (path for pattern in patterns for path in sorted(folder.glob(pattern)) if path.is_file())
        return {path.relative_to(folder).as_posix(): path for path in found}

    def folder(self, patterns: Sequence[str]) -> Path:
        """A folder with the files that match: its own, or the one in the cache, which offline may lack some."""
        if self.base:
            return self.holder(patterns).folder(patterns)
        if self.commit is None:
            return Path(self.name)
        try:
            download = require("huggingface_hub").snapshot_download  # it complains if no file matches
            return Path(download(self.name, revision=self.commit, allow_patterns=[*patterns, "config.json", ADAPTER]))
        except Exception as error:
            raise self._unavailable(error) from error

    def file(self, name: str) -> Path | None:
        """None means that there is no such file. If only the cache can be asked, and it does not know, this raises."""
        if self.commit is None:
            own = Path(self.name, name) if Path(self.name, name).is_file() else None
        else:
            own = self._download(name)
        return own or (self.base.file(name) if self.base else None)

    def has(self, name: str) -> bool:
        """For a file so rare that a cache which does not know of it is believed."""
        with suppress(UnavailableError):
            return self.file(name) is not None
        return False

    def has_weights(self) -> bool:
        if self.commit is None:
            return any(Path(self.name, name).is_file() for name in _WEIGHTS)
        hub = require("huggingface_hub")
        with suppress(Exception):
            return any(hub.file_exists(self.name, name, revision=self.commit) for name in _WEIGHTS)
        return bool(self.weight_files())

    def weight_files(self) -> list[Path]:
        """Those that are at hand. A folder's configuration comes first."""
        if self.commit is None:
            patterns = ("config.json", ADAPTER, "*.safetensors", "pytorch_model*.bin")
            own = [path for pattern in patterns for path in sorted(Path(self.name).glob(pattern))]
        else:
            own = cached_files(self.name, self.commit)
        return own + (self.base.weight_files() if self.base else [])

    def _download(self, file: str) -> Path | None:
        hub = require("huggingface_hub")
        try:
            return Path(hub.hf_hub_download(self.name, file, revision=self.commit))
        except hub.errors.LocalEntryNotFoundError as error:
            if self._is_recorded_as_absent(hub, file):
                return None
            if getattr(getattr(error.__cause__, "response", None), "status_code", None) == HTTPStatus.NOT_FOUND:
                self.folder(["config.json"])  # a mirror's plain answer is not recorded, but its listing is
                return None
            message = f"Hugging Face cannot be reached, and the cache does not say whether {self.name} has a {file}."
            advice = (
                "Export once with the network. If you know that the cache is complete, name its folder as the source:"
            )
            config = hub.try_to_load_from_cache(self.name, "config.json", revision=self.commit)
            details = [f"  hf:{Path(config).parent if isinstance(config, str) else 'FOLDER'}"]
            raise UnavailableError("incomplete_cache", message, advice=advice, details=details) from error
        except hub.errors.EntryNotFoundError:
            return None
        except Exception as error:
            raise self._unavailable(error) from error

    def _is_recorded_as_absent(self, hub: Any, file: str) -> bool:
        """The cache marks a file that was asked for in vain. Later versions also keep a repository's listing."""
        if hub.try_to_load_from_cache(self.name, file, revision=self.commit) is hub._CACHED_NO_EXIST:
            return True
        with suppress(Exception):
            return all(entry.path != file for entry in hub.get_cached_repo_tree(self.name, revision=self.commit))
        return False

    def _unavailable(self, error: Exception) -> UnavailableError:
        message = f"Hugging Face does not give the files of {self.name} ({cause_of(error)})."
        advice = f"Check the network, or fetch them elsewhere with `hf download {self.name} --local-dir FOLDER`."
        return UnavailableError("model_unavailable", message, advice=advice)


def cached_files(name: str, commit: str | None = None) -> list[Path]:
    """The file in the cache that has a repository's weights, or lists them."""
    found = (require("huggingface_hub").try_to_load_from_cache(name, file, revision=commit) for file in _WEIGHTS)
    return [Path(path) for path in found if isinstance(path, str)][:1]


def read_json(path: Path, default: Any = None) -> Any:
    if default is not None and not path.exists():
        return default
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InvalidError("bad_config", f"it cannot be read ({error}). Download it again.", file=path) from None
