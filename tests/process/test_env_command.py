import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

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
def test_a_conda_mirror_is_obeyed_and_its_failure_is_exit_5(tmp_path):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for platform in ("noarch", "linux-64"):
            (tmp_path / platform).mkdir()
            (tmp_path / platform / "repodata.json").write_text(
                f'{{"info": {{"subdir": "{platform}"}}, "packages": {{}}}}'
            )
        (tmp_path / "rattler").mkdir()
        channel, mirror = rattler.Channel("conda-forge").base_url, f"http://127.0.0.1:{server.server_port}"
        (tmp_path / "rattler/config.toml").write_text(f'[mirrors]\n"{channel}" = ["{mirror}"]\n')
        folders = {"XDG_CONFIG_HOME": str(tmp_path), "RATTLER_CACHE_DIR": str(tmp_path / "cache")}
        done = cli("env", "install", "cntk", env=folders | {"XDG_CACHE_HOME": str(tmp_path / "cache")})
        server.shutdown()
    assert done.returncode == 5
    assert "cntk: installing python=3.6" in done.stderr
    assert "No candidates were found for" in done.stderr
    assert not store.folder_of("cntk").exists()


@pytest.mark.parametrize("name", names("environments"))
def test_py_rattler_reads_every_conda_package(name):
    """It is stricter than conda about how a build is written."""
    recipe = store.recipe_of(name)
    for package in (*recipe.conda, *recipe.conda_unsolved):
        assert package.startswith(str(rattler.MatchSpec(package, strict=True)).split()[0])
