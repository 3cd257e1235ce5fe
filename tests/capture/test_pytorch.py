"""Each file is compared with the script's own model, on an input that `capture` has not seen."""

import runpy
import shlex
import sys
from functools import partial
from pathlib import Path

import pytest

import onnxport
from tests.support.running import assert_computes, cli, codes

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow

START = "import sys, torch\nfrom torch import nn\nfrom torch.nn import functional as F\ntorch.manual_seed(0)\n"


@pytest.fixture
def run(capture):
    return partial(capture, START)


def assert_agrees(call, outputs=("output",), **inputs):
    """`call` gets the names that the script defines, and the inputs."""
    names = runpy.run_path("demo.py")
    with torch.no_grad():
        results = call(names, *inputs.values())
    results = dict(zip(outputs, results if isinstance(results, tuple) else [results], strict=True))
    arrays = [{name: tensor.numpy() for name, tensor in side.items()} for side in (inputs, results)]
    assert_computes("out.onnx", [{"inputs": arrays[0], "outputs": arrays[1]}])


def test_a_demo_with_a_checkpoint_arguments_and_a_late_failure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = torch.nn.Conv2d(3, 2, 14, 14)
    torch.save({"last": torch.nn.Conv2d(3, 2, 14, 14).state_dict(), "average": model.state_dict()}, "net.pt")
    Path("demo.py").write_text(f"""{START}
class Net(nn.Conv2d):
    def forward(self, x, gain=1):
        assert x.shape[2] % 14 == 0 and x.shape[3] % 14 == 0
        return super().forward(x) * gain

    def infer(self, height, width):
        return self.forward(torch.rand(1, 3, height, width), gain=2)

net = Net(3, 2, 14, 14).eval()
net.load_state_dict(torch.load("net.pt")[sys.argv[2]])
print("shape", net.infer(28, 56).shape, net.infer(70, 42).shape)
raise RuntimeError("no window")
""")
    done = cli("capture", "-o", "out.onnx", "--python", sys.executable, "--", "demo.py", "--key", "average")
    assert done.returncode == 0, done.stderr
    assert "--input 'x=batch,3,14*rows,14*columns' --call gain=2" in done.stdout
    for text in ("can write files", "shape torch.Size", "fails at demo.py:17"):
        assert text in " ".join(done.stderr.split())
    x = torch.rand(2, 3, 14, 98)
    assert_computes("out.onnx", [{"inputs": {"x": x.numpy()}, "outputs": {"output": 2 * model(x).detach().numpy()}}])


def test_a_script_that_trains_saves_nothing(run):
    Path("best.pt").write_text("trained")
    report = run("""
        net = nn.Linear(4, 2)
        try:
            net(torch.rand(3, 4)).sum().backward()
        finally:
            torch.save(net.state_dict(), "best.pt")
    """)
    assert (report.status, codes(report.problems)) == ("usage", ["script_trains"])
    assert Path("best.pt").read_text() == "trained"
    assert not Path("out.onnx").exists()


def test_several_models_are_listed_and_one_is_chosen(run):
    report = run("""
        class Finder(nn.Linear): ...
        class Reader(nn.Linear): ...
        finder, reader = Finder(4, 3).eval(), Reader(3, 2).eval()
        reader(finder(torch.rand(1, 4)).relu())
    """)
    assert (codes(report.problems), report.candidates) == (["several_models"], ["Finder", "Reader"])
    command = shlex.split(next(line for line in report.problems[0].details if "--module Reader" in line))
    assert cli(*command[1:]).returncode == 0
    assert_agrees(lambda names, x: names["reader"](x), input=torch.randn(5, 3))


HELPER_FIRST = """
    class Blur(nn.Linear): ...
    class Net(nn.Linear): ...
    blur, net = Blur(4, 4).eval(), Net(4, {width}).eval()
    x = torch.rand(1, 4)
    for _ in range(10):
        x = blur(x)
    net(x)
"""


def test_a_helper_that_uses_up_the_calls_is_not_taken_for_the_model(run):
    report = run(HELPER_FIRST.format(width=9))
    assert (report.status, codes(report.problems)) == ("usage", ["several_models"])
    assert not Path("out.onnx").exists()
    command = shlex.split(next(line for line in report.problems[0].details if "--module Net" in line))
    assert cli(*command[1:]).returncode == 0
    assert_agrees(lambda names, x: names["net"](x), input=torch.randn(5, 4))


def test_a_model_that_is_no_larger_and_is_not_reached_is_only_named(run):
    report = run(HELPER_FIRST.format(width=4)).raise_for_status()
    assert report.module == "Blur"
    assert "Net" in next(warning.message for warning in report.warnings if warning.code == "other_models")


def test_state_that_the_script_feeds_back_follows_the_frame(run):
    text = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.down = nn.Conv2d(3, 2, 3, 2, 1)

            def forward(self, frame, state, step):
                return (self.down(frame) + state * step).tanh(), frame.mean((1, 2, 3))

        net = Net().eval()
        for height, width in (8, 12), (20, 16), (12, 6):
            net(torch.rand(1, 3, height, width), torch.rand(1, 2, height // 2, width // 2), height / 10)
        if __name__ == "__main__":
            open("finished", "w")
    """
    report = run(text, calls=3, outputs=["state_out=output_0"]).raise_for_status()
    assert report.options[1::2] == ["frame=batch,3,height,width", "state=batch,2,height/2,width/2", "step=()"]
    assert not Path("finished").exists()
    inputs = {"frame": torch.rand(2, 3, 30, 4), "state": torch.rand(2, 2, 15, 2), "step": torch.tensor(0.3)}
    assert_agrees(lambda names, *given: names["net"](*given)[0], ["state_out"], **inputs)


def test_an_agent_with_a_memory_a_table_of_observations_and_a_distribution(run):
    report = run("""
        class Observations(dict):
            __getattr__ = dict.__getitem__

            def __setitem__(self, row, values):
                raise TypeError("it takes a row")

        class Agent(nn.Module):
            def __init__(self):
                super().__init__()
                self.cell, self.actor = nn.GRUCell(4, 6), nn.Linear(6, 3)

            def forward(self, seen, memory):
                memory = self.cell(seen.board, memory)
                return torch.distributions.Categorical(logits=self.actor(memory)), memory

        agent, memory = Agent().eval(), torch.zeros(1, 6)
        for _ in range(3):
            _, memory = agent(Observations(board=torch.rand(1, 4)), memory)
    """).raise_for_status()
    assert "output_1 as memory" in next(w.message for w in report.warnings if w.code == "state_carried")

    def act(names, board, memory):
        choice, following = names["agent"](names["Observations"](board=board), memory)
        return choice.logits, following

    assert_agrees(act, ["output_0_logits", "output_1"], **{"seen.board": torch.rand(2, 4), "memory": torch.rand(2, 6)})


def test_a_frozen_model_is_exported_from_its_source(run):
    report = run("""
        net = nn.Sequential(nn.Conv1d(2, 3, 3), nn.BatchNorm1d(3), nn.ReLU()).eval()
        frozen = torch.jit.freeze(torch.jit.script(net))
        frozen(torch.rand(1, 2, 9)), frozen(torch.rand(1, 2, 12))
    """).raise_for_status()
    assert (report.module, report.method) == ("Sequential", "dynamo")
    assert_agrees(lambda names, x: names["net"](x), input=torch.randn(2, 2, 30))


def test_a_size_at_which_the_code_computes_something_else_is_refused_by_the_file(run):
    report = run("""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.table = nn.Parameter(torch.rand(1, 1, 6, 6))

            def forward(self, x):
                height, width = x.shape[2:]
                if height * width == 36 and height == width:
                    return x + self.table
                factors = float(height + 0.1) / 6, float(width + 0.1) / 6
                return x + F.interpolate(self.table, scale_factor=factors, mode="bicubic")

        net = Net().eval()
        for sides in (6, 6), (6, 9), (11, 7):
            net(torch.rand(1, 1, *sides))
    """).raise_for_status()
    assert "demo.py:13" in (warning := next(w.message for w in report.warnings if w.code == "size_limit"))
    assert "height 6, width 6" in warning
    for sides in (4, 9), (9, 4), (20, 20), (6, 7):
        assert_agrees(lambda names, x: names["net"](x), x=torch.rand(1, 1, *sides))
    with pytest.raises(Exception, match="size_limit"):
        assert_agrees(lambda names, x: names["net"](x), x=torch.rand(1, 1, 6, 6))


def test_a_cache_that_the_model_writes_to_is_state_even_if_the_script_exits_hard(run):
    report = run("""
        class Net(nn.Linear):
            def forward(self, x, cache):
                return super().forward(cache.mul_(0.5).add_(x))

        net, cache = Net(4, 2).eval().requires_grad_(False), torch.zeros(1, 4)
        for _ in range(3):
            net(torch.rand(1, 4), cache)
        if __name__ == "__main__":
            __import__("os")._exit(0)
    """).raise_for_status()
    assert "cache_out as cache" in next(w.message for w in report.warnings if w.code == "state_carried")

    def step(names, x, cache):
        return names["net"](x, cache := cache.clone()), cache

    assert_agrees(step, ["output", "cache_out"], x=torch.rand(2, 4), cache=torch.rand(2, 4))


def test_keys_and_values_share_their_length(run):
    report = run("""
        class Net(nn.Linear):
            def forward(self, query, keys, values):
                return F.scaled_dot_product_attention(super().forward(query), keys, values)

        net = Net(4, 4).eval()
        for length in 3, 4, 5:
            net(torch.rand(1, 2, 1, 4), torch.rand(1, 2, length, 4), torch.rand(1, 2, length, 4))
    """).raise_for_status()
    assert report.options[3::2] == ["keys=batch,2,length,4", "values=batch,2,length,4"]


SKIPPING = """
class Net(nn.Linear):
    def forward(self, x, step):
        return x if step in {25, 50} else super().forward(x) * step
net = Net(4, 4).eval()
[net(torch.rand(1, 4), step) for step in range(99)]
"""


@pytest.mark.parametrize(
    ("text", "status", "code"),
    [
        (SKIPPING, "usage", "calls_differ"),
        ("torch.manual_seed(0); net = nn.BatchNorm1d(4); net(torch.rand(3, 4))", "usage", "training_mode"),
        (
            "net = nn.Linear(4, 2).eval(); net.load_state_dict({}, strict=False); net(torch.rand(3, 4))",
            "usage",
            "no_weights",
        ),
        ("import no_such_package", "unavailable", "missing_package"),
        ("nn.Linear(4, 2)", "usage", "no_calls"),
    ],
)
def test_a_script_that_leaves_the_model_open_writes_nothing(run, text, status, code):
    report = run(text)
    assert (report.status, codes(report.problems)) == (status, [code])
    assert not Path("out.onnx").exists()


GROWS = "cache[0] = torch.cat([cache[0], out], 1) if 0 in cache else out"
HOOKS = {
    "global": f"cache = {{}}\ndef hook(_, __, out):\n    {GROWS}\n    return cache[0]",
    "closure": "def make(cache):\n    return lambda _, __, out: cache.setdefault(0, out)\nhook = make({})",
    "nonlocal": (
        "def make(kept=None):\n    def hook(_, __, out):\n        nonlocal kept\n"
        "        kept = out if kept is None else kept\n        return kept\n    return hook\nhook = make()"
    ),
    "partial": "import functools\nhook = functools.partial(lambda cache, _, __, out: cache.setdefault(0, out), {})",
    "method": (
        "class Cache:\n    def keep(self, _, __, out):\n        return vars(self).setdefault('kept', out)\n"
        "hook = Cache().keep"
    ),
}
HOOKED = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.keys = nn.Linear(4, 4)

    def forward(self, x):
        return x + self.keys(x).mean(1, keepdim=True)

net = Net().eval()
handle = net.keys.register_forward_hook(hook)
with torch.no_grad():
    net(torch.randn(1, 3, 4))
"""


@pytest.mark.parametrize("kind", HOOKS)
def test_a_cache_that_a_hook_fills_is_state_and_is_never_frozen(run, kind):
    assert codes(run(HOOKS[kind] + HOOKED).problems) == ["keeps_state"]
    run(HOOKS[kind] + HOOKED, state="reset").raise_for_status()
    assert_agrees(lambda names, x: names["handle"].remove() or names["net"](x), x=torch.randn(2, 3, 4))


@pytest.mark.parametrize("command", ["capture", "export"])
def test_a_cache_in_an_installed_library_gives_no_file(run, command):
    Path("site-packages").mkdir()
    Path("site-packages/caching.py").write_text("import torch\n" + HOOKS["global"])
    text = "sys.path.append('site-packages')\nfrom caching import hook" + HOOKED
    if command == "capture":
        report = run(text)
    else:
        Path("demo.py").write_text(START + text)
        report = onnxport.export("demo.py:net", "out.onnx", inputs="1,3,4", weights="none")
    assert (codes(report.problems), Path("out.onnx").exists()) == (["call_not_repeatable"], False)


@pytest.mark.parametrize("seed", [0, 1, 4])
def test_a_recurrent_step_on_one_token_has_its_batch_second_in_the_state(run, seed):
    report = run(f"""
        torch.manual_seed({seed})
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.table, self.rnn = nn.Embedding(9, 4), nn.GRU(4, 4, 2)

            def forward(self, x, h):
                return self.rnn(self.table(x).view(1, x.size(0), -1), h)

        net, h = Net().eval(), torch.zeros(2, 1, 4)
        for token in range(4):
            _, h = net(torch.tensor([token]), h.detach())
    """).raise_for_status()
    assert [spec.shape for spec in report.inputs] == [("batch",), (2, "batch", 4)]
    inputs = {"x": torch.tensor([8, 0, 3]), "h": torch.rand(2, 3, 4)}
    assert_agrees(lambda names, x, h: names["net"](x, h), ("output_0", "output_1"), **inputs)
