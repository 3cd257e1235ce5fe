"""Running the user's whole script, and watching its model's calls. The script is not confined in any way."""

from .framework import Framework
from .hooks import Hooks
from .observation import Observation

__all__ = ["Framework", "Hooks", "Observation"]
