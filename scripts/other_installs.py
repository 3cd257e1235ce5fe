"""Test the base install where the development environment cannot.

floors   every dependency at the oldest version that pyproject.toml allows
newest   the newest Python that the dependencies have wheels for
windows  Windows' own Python under Wine, which must be on the PATH

Run it with a Python that has onnxport's dependencies. `install` makes FOLDER, or puts a new wheel into it. `test`
passes any further arguments to pytest, in place of the usual selection.
"""

import argparse
import asyncio
import os
import pty
import re
import subprocess
import sys
import tempfile
import tomllib
import venv
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NEWEST_PYTHON = "3.14"
WINDOWS_PYTHON = "3.11"
TEST_TOOLS = ("pytest", "hypothesis")
EVERYWHERE = ("tests/commands/test_base_install.py", "tests/exporting/test_mapped_files.py", "tests/base/test_shell.py")
SELECTIONS = {
    "floors": (*EVERYWHERE, "tests/check/test_graphs.py", "tests/check/test_running.py", "tests/formats"),
    "newest": (*EVERYWHERE, "tests/base/test_arguments.py", "tests/formats"),
    # Wine may need all of that test's four seconds just to start its processes.
    "windows": (*EVERYWHERE, "tests/process/test_workers.py", "-k", "not the_time_limit_ends_the_family"),
}
ON_A_CONSOLE = (
    (["export", str(ROOT / "examples/cntk/digits.model")], 0, "Wrote"),
    (["check", "digits.onnx"], 0, "made-up"),
    (["run", "digits.onnx", "--json"], 0, '"status"'),
    (["export", str(ROOT / "examples/caffe/unsupported.prototxt"), "-v"], 3, "error:"),
    (["smoke", str(ROOT / "examples/models.toml"), "-k", "cntk"], 0, "passed"),
)
"""Each command, with the exit code and a word that it must give."""


def floors() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return [requirement.replace(">=", "==") for requirement in project["dependencies"]]


def conda_python(prefix: Path, platform: str, packages: list[str]) -> None:
    import rattler

    async def create() -> None:
        machine = rattler.VirtualPackage.detect() if platform.startswith("linux") else []
        subdirs = [rattler.Subdir(platform), rattler.Subdir("noarch")]
        records = await rattler.solve(["conda-forge"], packages, platforms=subdirs, virtual_packages=machine)
        await rattler.install(records, prefix, platform=subdirs[0], show_progress=False)

    asyncio.run(create())


def pip_install(*arguments: object, python: object = sys.executable) -> None:
    command = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", *arguments]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)


def install(kind: str, folder: Path, wheel: Path) -> None:
    if kind == "windows":
        conda_python(folder, "win-64", [f"python={WINDOWS_PYTHON}"])
        target = ["--target", folder / "Lib/site-packages", "--upgrade", "--only-binary=:all:"]
        target += ["--platform", "win_amd64", "--python-version", WINDOWS_PYTHON]
        # NumPy 2 calls functions that Wine 8 lacks. pip reads markers for this system, so it leaves out the rest.
        pip_install(*target, wheel, *TEST_TOOLS, "numpy<2", "colorama", "mslex")
        return
    if kind == "floors":
        venv.create(folder, symlinks=True)
    else:
        conda_python(folder, "linux-64", [f"python={NEWEST_PYTHON}", "python-gil"])
    python = folder / "bin/python"
    pip_install("--only-binary=:all:", wheel, *TEST_TOOLS, *(floors() if kind == "floors" else ()), python=python)
    pip_install("--force-reinstall", "--no-deps", wheel, python=python)


def test(kind: str, folder: Path, selection: list[str]) -> int:
    python, variables = [str(folder / "bin/python")], {**os.environ, "ONNXPORT_HOME": str(folder / "home")}
    if kind == "windows":
        python = ["wine", str(folder / "python.exe")]
        variables |= {"WINEPREFIX": str(folder / "wine"), "WINEDEBUG": "-all", "WINEPATH": f"Z:{folder}/Library/bin"}
        variables |= {"WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=", "LC_ALL": "C.UTF-8"}  # no dialogs
    pytest = [*python, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={folder / 'tmp'}"]
    try:
        code = piped([*pytest, *(selection or SELECTIONS[kind])], variables)
        return code or (0 if selection or kind != "windows" else use_on_a_console(python, variables))
    finally:
        if kind == "windows":
            subprocess.run(["wineserver", "--kill"], env=variables)


def piped(command: list[str], variables: dict[str, str]) -> int:
    """Python under Wine cannot start if a standard stream is a file, so it is given pipes."""
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=ROOT, env=variables, **streams) as process:
        for line in process.stdout:
            print(line.decode(errors="replace").rstrip(), flush=True)
    return process.returncode


def use_on_a_console(python: list[str], variables: dict[str, str]) -> int:
    """Wine gives a program a Windows console when it is started on a terminal."""
    failures = 0
    with tempfile.TemporaryDirectory() as work:
        for words, wanted_code, wanted_word in ON_A_CONSOLE:
            code, shown = on_a_terminal([*python, "-m", "onnxport", *words], work, variables)
            crashed = "OSError" in shown or "internal_error" in shown
            is_good = code == wanted_code and wanted_word in shown and not crashed
            print(f"{words[0]} on a console: {'ok' if is_good else f'FAILED with exit code {code}'}")
            if not is_good:
                print(shown)
                failures += 1
    return min(failures, 1)


def on_a_terminal(command: list[str], folder: str, variables: dict[str, str]) -> tuple[int, str]:
    """The exit code, and the text that was shown without its escape sequences."""
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen(command, cwd=folder, env=variables, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        with suppress(OSError):  # how Linux says that the other end has closed
            while part := os.read(ours, 65536):
                shown += part
    os.close(ours)
    return process.returncode, re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", shown.decode(errors="replace"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=("install", "test"))
    parser.add_argument("kind", choices=SELECTIONS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--wheel", type=Path, help="onnxport's wheel, for `install`")
    options, selection = parser.parse_known_args()
    if options.action == "test":
        return test(options.kind, options.folder.absolute(), selection)
    if not options.wheel:
        parser.error("install needs --wheel")
    install(options.kind, options.folder.absolute(), options.wheel)
    return 0


if __name__ == "__main__":
    sys.exit(main())
