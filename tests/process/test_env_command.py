import os

import pytest
import rattler

from onnxport._base.registry import names
from onnxport._process.envs import store
from tests.support.running import cli, cli_json, codes

pytestmark = pytest.mark.usefixtures("no_environments")


@pytest.mark.slow
def test_list_shows_versions_devices_and_what_to_run():
    code, report = cli_json("env", "list")
    found = {environment["name"]: environment for environment in report["environments"]}
    assert code == 0
    assert found["onnxruntime"]["version"]
    assert "cpu" in found["onnxruntime"]["devices"]
    assert (found["cntk"]["status"], found["cntk"]["roles"]) == ("not_installed", ["source", "runtime"])
    assert found["cntk"]["install_command"] == "onnxport env install cntk"


@pytest.mark.slow
@pytest.mark.parametrize("action", ["install", "remove"])
def test_an_unknown_name_stops_everything(action):
    code, report = cli_json("env", action, "chainer", "../cafe2")
    assert (code, codes(report["problems"])) == (2, ["unknown_environment"])
    assert not store.home().exists()


@pytest.mark.slow
def test_what_lives_beside_onnxport_is_left_to_pip():
    assert "already installed" in cli("env", "install", "onnxruntime").stdout
    assert cli("env", "remove", "onnxruntime").returncode == 2


@pytest.mark.slow
def test_removing_what_is_not_there_is_no_failure():
    done = cli("env", "remove", "caffe")
    assert (done.returncode, done.stdout) == (0, "caffe has no environment to remove\n")


@pytest.mark.slow
def test_a_failing_conda_is_exit_5_with_its_words(tmp_path):
    tool = tmp_path / "micromamba"
    tool.write_text("#!/bin/sh\necho 'no route to the channel' >&2\nexit 1\n")
    tool.chmod(0o755)
    done = cli("env", "install", "cntk", env={"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"})
    assert done.returncode == 5
    assert "cntk: installing python=3.6" in done.stderr
    assert "no route to the channel" in done.stderr
    assert not store.folder_of("cntk").exists()


@pytest.mark.parametrize("name", names("environments"))
def test_py_rattler_reads_every_conda_package(name):
    """It is stricter than conda about how a build is written."""
    recipe = store.recipe_of(name)
    for package in (*recipe.conda, *recipe.conda_unsolved):
        assert package.startswith(str(rattler.MatchSpec(package, strict=True)).split()[0])
