"""Having Linux forbid writes outside a few folders, whichever library, thread or child process attempts them."""

import ctypes
import glob
import os
import sys
from typing import Sequence

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every processor
_PR_SET_NO_NEW_PRIVS = 38
_WRITE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
_REMOVE_AND_MAKE = 0b1_1111_1111_0000
_DEVICES = ("/dev/null", "/dev/zero", "/dev/tty", "/dev/nvidia*", "/dev/dri/*", "/dev/kfd", "/dev/dxg")


class _Rule(ctypes.Structure):
    """The kernel packs these fields, which changes only the padding at the end."""

    _fields_ = (("allowed_access", ctypes.c_uint64), ("parent_fd", ctypes.c_int32))


def restrict_writes(folders: Sequence[str]) -> bool:
    """For good, this thread and all that it starts can write only below `folders`. False if the system cannot do that.

    Landlock came with Linux 5.13, and some containers block it.
    """
    if sys.platform != "linux":
        return False
    libc = ctypes.CDLL(None)

    def call(*arguments: object) -> int:
        return int(libc.syscall(*[ctypes.c_long(item) if isinstance(item, int) else item for item in arguments]))

    version = call(_CREATE_RULESET, None, 0, 1)
    if version < 1:
        return False
    of_files = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    of_folders = of_files | _REMOVE_AND_MAKE | (_REFER if version >= 2 else 0)
    ruleset = call(_CREATE_RULESET, ctypes.byref(ctypes.c_uint64(of_folders)), 8, 0)
    if ruleset < 0:
        return False
    devices = [path for pattern in _DEVICES for path in glob.glob(pattern)]
    for path in filter(os.path.exists, [*folders, *devices]):
        descriptor = os.open(path, os.O_PATH)
        call(_ADD_RULE, ruleset, 1, ctypes.byref(_Rule(of_folders if os.path.isdir(path) else of_files, descriptor)), 0)
        os.close(descriptor)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    is_restricted = call(_RESTRICT_SELF, ruleset, 0) == 0
    os.close(ruleset)
    return is_restricted
