"""Where the user's code may write: its scratch folder, and the caches in which libraries keep their downloads."""

import contextlib
import os
from typing import List, Sequence

_CACHES = {
    "XDG_CACHE_HOME": "~/.cache",
    **dict.fromkeys(("TORCH_HOME", "TORCH_EXTENSIONS_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), ""),
    **dict.fromkeys(("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE", "HF_XET_CACHE"), ""),
    "CHAINER_DATASET_ROOT": "",
}
"""The variable that names each cache, and the folder where it is otherwise, unless that is within another."""
_IF_PRESENT = ("~/.chainer", "~/.torch", "~/Library/Caches", "/dev/shm")


class Places:
    """`own` holds the user's input files and project folders. They stay protected even inside a cache."""

    def __init__(self, own: Sequence[str]) -> None:
        self._own = [os.path.realpath(path) for path in own]
        named = [os.path.expanduser(os.environ.get(name) or usual) for name, usual in _CACHES.items()]
        for cache in filter(None, named):
            with contextlib.suppress(OSError):  # a library could not make it later
                os.makedirs(cache, exist_ok=True)
        caches = filter(os.path.isdir, [*named, *map(os.path.expanduser, _IF_PRESENT)])
        self.writable: List[str] = [os.path.realpath(cache) for cache in caches]

    def allow(self, path: str) -> None:
        self.writable.append(os.path.realpath(path))

    def is_writable(self, path: str) -> bool:
        """`path` is a real path. The innermost of the folders around it decides."""
        free, own = (
            max([len(folder) for folder in folders if is_within(path, folder)], default=0)
            for folders in (self.writable, self._own)
        )
        return free > own or path == os.path.realpath(os.devnull)

    def are_apart(self) -> bool:
        """Whether nothing of the user's lies where writing is allowed."""
        return not any(is_within(path, folder) for path in self._own for folder in self.writable)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)
