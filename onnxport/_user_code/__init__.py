"""Loading a model's definition from the user's code, without running the program around it.

This package runs in a framework's own interpreter, so it keeps to Python 3.6 and imports nothing of onnxport.
"""

from .failures import CodeError, Stopped
from .options import named_parameters
from .paths import follow
from .project import Project

__all__ = ["CodeError", "Project", "Stopped", "follow", "named_parameters"]
