"""Why a statement of the user's code did not run to its end."""

import re
from typing import Optional

TRAINS = "trains"


class Stopped(BaseException):
    """Raised at a training step, a write or a download. The user's `except Exception` does not catch it.

    Its text completes the sentence "the statement ...".
    """


class CodeError(Exception):
    """A failure that the user can act on. `status` is one of onnxport's: invalid, usage or unavailable.

    With the code `missing_package`, `package` is what to install, and the caller adds the command to the message.
    """

    def __init__(
        self, status: str, code: str, message: str, where: Optional[str] = None, package: Optional[str] = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.message, self.where, self.package = status, code, message, where, package


_DISTRIBUTIONS = {
    "cv2": "opencv-python-headless",
    "PIL": "pillow",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}


def missing_package(module: str, where: Optional[str]) -> CodeError:
    name = module.partition(".")[0]
    place = " at " + where if where else ""
    message = "the model needs {}, which is imported{} and is not installed.".format(module, place)
    return CodeError("unavailable", "missing_package", message, where, _DISTRIBUTIONS.get(name, name))


def one_line(error: BaseException) -> str:
    text = " ".join(re.sub(r"\x1b\[[0-9;]*m", "", str(error)).split()).rstrip(".")
    text = text[:300] + "..." * (len(text) > 300)
    return type(error).__name__ + (": " + text if text else "")
