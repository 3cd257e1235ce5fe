"""Locks between onnxport processes that leave nothing behind, even when their holder is killed.

They are taken in the user's output folder, where filelock would leave a lock file.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

if sys.platform == "win32":
    import ctypes
    import msvcrt
    import time

    _GENERIC_READ, _OPEN_ALWAYS, _DELETE_ON_CLOSE = 0x80000000, 4, 0x04000000
    _SHARING_VIOLATION = 32
    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateFileW.restype = ctypes.c_ssize_t

    def lock(folder: Path, marker: Path, *, wait: bool) -> int | None:
        """Windows cannot lock a folder, so `marker` is opened unshared. The system deletes it when it is closed."""
        access = ctypes.c_uint32(_GENERIC_READ)
        while (handle := _kernel.CreateFileW(str(marker), access, 0, None, _OPEN_ALWAYS, _DELETE_ON_CLOSE, None)) == -1:
            if not wait or ctypes.get_last_error() != _SHARING_VIOLATION:
                return None
            time.sleep(0.02)
        return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)

else:
    import fcntl

    def lock(folder: Path, marker: Path, *, wait: bool) -> int | None:
        """Lock the folder itself, and leave `marker` unused. None if it is taken, or the file system has no locks."""
        descriptor = None
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError:
            unlock(descriptor)
            return None
        return descriptor


def unlock(claim: int | None) -> None:
    if claim is not None:
        os.close(claim)
