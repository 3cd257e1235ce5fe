"""Installs of tiny recipes, which make an empty venv and need no network."""

import json
import shutil
import subprocess
import sys
import threading
from dataclasses import replace

import pytest

from onnxport._base.problems import UnavailableError, UsageError, no_progress
from onnxport._process.envs import install, overview, store
from onnxport._process.envs.recipe import Recipe

TINY = Recipe(title="Tiny", probe="version = '1.0'")

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_environments")]


@pytest.fixture(autouse=True)
def use(monkeypatch):
    def use(**changes):
        monkeypatch.setattr(store, "recipe_of", lambda name: replace(TINY, **changes))

    use()
    return use


def builds():
    return [entry for entry in store.folder_of("tiny").glob("*") if entry.is_dir()]


def test_install_find_and_remove():
    assert store.find("tiny") is None
    assert install.install("tiny")
    assert install.probe(store.require("tiny"), "import sys; version = sys.prefix")["version"] == str(builds()[0])
    assert not install.install("tiny")
    assert install.remove("tiny")
    assert not store.folder_of("tiny").exists()
    with pytest.raises(UnavailableError, match="onnxport env install tiny"):
        store.require("tiny")


def test_a_changed_recipe_replaces_the_environment(use):
    install.install("tiny")
    use(probe="version = '2.0'", links={"alias": "bin"})
    assert overview.install_all(["tiny"], False, no_progress).environments[0].version == "2.0"
    assert [(build / "alias").is_symlink() for build in builds()] == [True]


def test_a_failed_reinstall_keeps_what_worked(use):
    install.install("tiny")
    before = store.find("tiny")
    use(probe="import no_such_framework")
    with pytest.raises(UnavailableError, match=r"(?s)earlier install is unchanged.*no_such_framework"):
        install.install("tiny", force=True)
    assert store.find("tiny") == before
    assert len(builds()) == 1


def test_ctrl_c_leaves_nothing():
    def interrupt(stage):
        if "checking" in stage:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        install.install("tiny", progress=interrupt)
    assert not store.folder_of("tiny").exists()


def test_a_killed_install_is_not_found_and_is_swept_away():
    script = """if True:
        import os
        from onnxport._process.envs import install
        from onnxport._process.envs import store
        from onnxport._process.envs.recipe import Recipe
        store.recipe_of = lambda name: Recipe(title="Tiny", probe="version = 1")
        install.install("tiny", progress=lambda stage: "checking" in stage and os._exit(9))
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    (abandoned,) = builds()
    assert store.find("tiny") is None
    assert install.install("tiny")
    assert not abandoned.exists()


def test_a_second_install_waits_for_the_first():
    waiting, built = threading.Event(), []
    second = threading.Thread(target=lambda: built.append(install.install("tiny", progress=lambda _: waiting.set())))

    def start_second(stage):
        if "checking" in stage:
            second.start()
            assert waiting.wait(60)

    assert install.install("tiny", progress=start_second)
    second.join()
    assert built == [False]
    assert len(builds()) == 1


def test_another_platform_is_refused_at_once(use):
    use(platforms=("plan9-mips",))
    with pytest.raises(UnavailableError, match="only for plan9-mips"):
        install.install("tiny")


def test_a_marker_of_format_1_stays_readable():
    install.install("tiny")
    marker = {"format": 1, "prefix": builds()[0].name, "version": "0.9", "contents": ["old==1"], "unknown": True}
    (store.folder_of("tiny") / "installed.json").write_text(json.dumps(marker))
    assert store.installed("tiny").version == "0.9"


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', '{"format": 1, "prefix": 3}'])
def test_a_damaged_marker_means_not_installed(text):
    install.install("tiny")
    (store.folder_of("tiny") / "installed.json").write_text(text)
    assert store.find("tiny") is None


def test_a_vanished_interpreter_means_not_installed():
    install.install("tiny")
    shutil.rmtree(builds()[0])
    assert store.find("tiny") is None


def test_a_broken_environment_is_listed_as_such(use, monkeypatch):
    install.install("tiny")
    use(probe="raise OSError('libmpi is gone')")
    monkeypatch.setattr(overview, "names", lambda group: ["tiny"])
    report = overview.list_all(no_progress)
    assert report.environments[0].status == "broken"
    assert "env install --force tiny" in report.warnings[0].message


def test_the_users_interpreter_comes_first_and_keeps_its_libraries(use, monkeypatch, tmp_path):
    use(library_folder="lib")
    install.install("tiny")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/theirs")
    found = store.find("tiny", sys.executable)
    assert str(found.python) == sys.executable
    assert found.variables["LD_LIBRARY_PATH"].startswith("/theirs:")
    with pytest.raises(UnavailableError, match="no such interpreter"):
        store.find("tiny", tmp_path / "python")


def test_the_current_interpreter_is_used_if_it_has_the_module(use, monkeypatch, tmp_path):
    (tmp_path / "just_a_folder").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    use(module="just_a_folder")
    assert store.find("tiny") is None
    use(module="numpy")
    assert str(store.find("tiny").python) == sys.executable


def test_the_user_s_packages_are_added_and_kept(use, monkeypatch):
    commands, run = [], install.run

    def without_pip(what, command, variables=None):
        commands.append([str(word) for word in command])
        return "" if what == "pip" else run(what, [*command, "--without-pip"], variables)

    monkeypatch.setattr(install, "run", without_pip)
    use(pip=("tiny==1",))
    install.install("tiny", extras=["Pillow", "scipy"])
    assert not install.install("tiny", extras=["scipy"])
    assert not install.install("tiny")
    report = overview.install_all(["tiny"], False, no_progress, ["pillow<11"])
    assert (report.environments[0].changed, report.environments[0].extras) == (True, ["pillow<11", "scipy"])
    assert commands[-1][-3:] == ["tiny==1", "pillow<11", "scipy"]


@pytest.mark.parametrize(
    ("requirement", "extra", "advice"), [(None, "--pre", "takes a package"), ("tiny", "six", "pip")]
)
def test_a_package_that_cannot_be_added_is_a_usage_error(use, requirement, extra, advice):
    use(requirement=requirement)
    with pytest.raises(UsageError, match=advice):
        overview.install_all(["tiny"], False, no_progress, [extra])


def test_a_missing_framework_is_not_offered_where_it_has_no_packages(use):
    use(platforms=("plan9-mips",))
    with pytest.raises(UnavailableError, match=r"only for plan9-mips.*--python"):
        store.require("tiny")
