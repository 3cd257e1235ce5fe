"""What is asked of the Hub, and what a cache proves without it."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest
import torch

from onnxport._formats.task_folder import read_folder
from onnxport.plugin import Job, UnavailableError, UsageError
from onnxport_pytorch.loading.sources import load
from tests.pytorch.hub.tiny import TEXT, edit_json, exported, refused, save, save_recipe, tokenizer

pytestmark = pytest.mark.slow

COMMIT = "1" * 40
FILE, LISTING = r"/(\w+/[\w.]+)/resolve/\w+/(.+)", r"/api/models/(\w+/[\w.]+)(/revision/\w+|/tree/\w+(?:/\w+)?)?"
CALLER = """
import threading, transformers.modeling_utils, onnxport

onnxport.export("hf:someone/old", "out/", task="auto", verify="off").raise_for_status()
onnxport.export("timm:test_resnet.r160_in1k", "out.onnx", opset=17, verify="off").raise_for_status()
for thread in threading.enumerate():
    if "conversion" in thread.name:
        thread.join()
"""


class StandInHub(BaseHTTPRequestHandler):
    """Serves the folders under repositories/, and answers 404 to anything else."""

    def log_message(self, *_):
        self.server.paths.append(self.path.partition("?")[0])

    def do_GET(self):
        path, body = self.path.partition("?")[0], None
        if (found := re.fullmatch(FILE, path)) and (file := Path("repositories", *found.groups())).is_file():
            body = file.read_bytes()
        elif found := re.fullmatch(LISTING, path):
            files = list(Path("repositories", found[1]).iterdir()) if path.count("/") < 7 else []
            tree = [{"type": "file", "path": f.name, "size": f.stat().st_size, "oid": f.name} for f in files]
            summary = {"id": found[1], "sha": COMMIT, "siblings": [{"rfilename": f.name} for f in files]}
            body = json.dumps(tree if "/tree/" in path else summary).encode()
        self.send_response(200 if body else 404)
        headers = {"ETag": hashlib.sha1(body).hexdigest()} if body else {"X-Error-Code": "EntryNotFound"}
        if path.endswith("modules.json"):  # as a mirror answers
            headers = {}
        for key, value in {"Content-Length": len(body or b""), "X-Repo-Commit": COMMIT, **headers}.items():
            self.send_header(key, str(value))
        self.end_headers()
        if body and self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


def test_only_files_are_read_though_the_caller_imported_transformers_first():
    timm = pytest.importorskip("timm")
    old, zoo = Path("repositories/someone/old"), Path("repositories/timm/test_resnet.r160_in1k")
    torch.save(save(old, "BertModel", tokenizer(), **TEXT).state_dict(), old / "pytorch_model.bin")
    (old / "model.safetensors").unlink()
    zoo.mkdir(parents=True)
    torch.save(timm.create_model("test_resnet").state_dict(), zoo / "pytorch_model.bin")
    with ThreadingHTTPServer(("127.0.0.1", 0), StandInHub) as server:
        server.paths = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {key: value for key, value in os.environ.items() if not re.match("HF_|DISABLE_|DO_NOT_TRACK", key)}
        settings |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": os.path.abspath("cache")}
        try:
            subprocess.run([sys.executable, "-c", CALLER], env=settings | {"no_proxy": "127.0.0.1"}, check=True)
        finally:
            server.shutdown()
    assert sum(path.endswith("pytorch_model.bin") for path in set(server.paths)) >= 2
    assert [path for path in server.paths if not re.fullmatch(f"{FILE}|{LISTING}", path)] == []


@pytest.fixture
def cached(monkeypatch):
    """Goes offline, and gives a function that moves model/ into the cache and marks some files as absent."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", os.path.abspath("cache"))
    monkeypatch.setattr("transformers.utils.hub.TRANSFORMERS_CACHE", os.path.abspath("cache"), raising=False)  # 4.57's

    def cache(name, absent=(), branch="main", commit=COMMIT):
        entry = Path("cache", f"models--{name.replace('/', '--')}")
        shutil.copytree("model", entry / "snapshots" / commit, dirs_exist_ok=True)
        for file, text in {f"refs/{branch}": commit, **{f".no_exist/{commit}/{file}": "" for file in absent}}.items():
            (entry / file).parent.mkdir(parents=True, exist_ok=True)
            (entry / file).write_text(text)
        return f"hf:{name}"

    return cache


def test_offline_a_file_is_absent_only_if_the_cache_says_so(cached):
    save("model", "BertModel", tokenizer(), **TEXT)
    source = cached("someone/model")
    assert "modules.json" in refused("unavailable", "incomplete_cache", source)
    with pytest.raises(UnavailableError, match=r"modules\.json") as raised:
        load(Job(source=source))
    assert load(Job(source=raised.value.problems[0].details[0].strip())).trained == "trained"
    assert load(Job(source=cached("someone/model", ["modules.json"]))).trained == "trained"
    save_recipe("Pooling")
    assert "config_sentence_transformers.json" in refused("unavailable", "incomplete_cache", cached("someone/pooled"))


def test_a_revision_is_followed_and_its_commit_recorded(cached):
    save("model", "BertModel", tokenizer(), **TEXT | {"hidden_size": 4})
    cached("someone/model", ["modules.json"], "v1", older := "2" * 40)
    save("model", "BertModel", tokenizer(), **TEXT)
    cached("someone/model", ["modules.json"])
    for revision, commit, width in ((None, COMMIT, 8), ("v1", older, 4), (older, older, 4)):
        report = exported("someone/model", revision=revision)
        assert report.outputs[0].shape[2] == width
        assert report.source == read_folder("out").source == {"repository": "someone/model", "commit": commit}
    assert "at v2" in refused("unavailable", "model_unavailable", "hf:someone/model", revision="v2")
    refused("usage", "unused_option", "hf:model", revision="v1")


def test_offline_the_rules_of_generation_are_not_taken_to_be_absent(cached):
    save("model", "LlamaForCausalLM", tokenizer(), **TEXT)
    Path("model/generation_config.json").unlink()
    source = cached("someone/model", ["modules.json"])
    assert "generation_config.json" in refused("unavailable", "incomplete_cache", source)


def test_only_the_publisher_s_own_code_counts_as_taken_in_by_transformers(cached):
    save("model", "Phi3ForCausalLM", **TEXT, pad_token_id=0, bos_token_id=1, eos_token_id=2)
    edit_json("model/config.json", auto_map={"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"})
    Path("model/modeling_phi3.py").write_text("raise SystemExit")
    assert load(Job(source=cached("microsoft/model", ["modules.json"]))).trained == "trained"
    with pytest.raises(UsageError, match="own code"):
        load(Job(source=cached("someone/model", ["modules.json"])))
