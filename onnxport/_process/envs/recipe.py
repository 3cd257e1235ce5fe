"""What an environment is made of."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How `onnxport env install` builds an environment. Register one in the group `onnxport.environments`."""

    title: str
    """The framework's name as people write it."""
    probe: str
    """Python source that imports the framework and sets `version`. The install fails unless it runs.

    It may also set `devices` to those that it has seen work, such as `["cpu", "cuda"]`.
    """
    module: str | None = None
    """With no environment installed, the current interpreter is used if it has this module."""
    requirement: str | None = None
    """For a framework that gets no environment: what to install with pip beside onnxport."""
    conda: tuple[str, ...] = ()
    """conda-forge packages, with Python and pip among them. With none, the current Python makes a venv."""
    conda_unsolved: tuple[str, ...] = ()
    """Exact builds that are added afterwards, without regard to the dependencies that they declare."""
    build_tools: tuple[str, ...] = ()
    """Installed first, and used to build the `pip` packages that have no wheel."""
    pip: tuple[str, ...] = ()
    pip_apart: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Packages for folders under the environment's `apart`, such as other versions of the framework.

    Their dependencies are not installed. A script adds the folder that it needs to `sys.path`.
    """
    links: Mapping[str, str] = field(default_factory=dict)
    """Symbolic links to make: a path in the environment, and its target."""
    library_folder: str | None = None
    """A folder in the environment that the dynamic loader has to search."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Environment variables for each process that runs in it."""
    platforms: tuple[str, ...] = ()
    """Where its packages exist, as `sysconfig.get_platform` puts it. With none, it is tried anywhere."""
    variants: Mapping[str, Recipe] = field(default_factory=dict)
    """Recipes that take this one's place on other platforms."""

    def contents(self) -> list[str]:
        """What decides whether an installed environment is out of date."""
        links = [f"{path} -> {target}" for path, target in self.links.items()]
        apart = [f"{package} in {folder}" for folder, packages in self.pip_apart.items() for package in packages]
        return [*self.conda, *self.conda_unsolved, *self.build_tools, *self.pip, *apart, *links]
