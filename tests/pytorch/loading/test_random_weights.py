"""Weights that nothing has trained are never exported unasked."""

from pathlib import Path

import pytest
import torch

from tests.pytorch.helpers import IMAGES, NET, Net, assert_agrees, exported, refused

pytestmark = pytest.mark.slow

TRAINING = "\nfor step in range(3):\n    model(torch.ones(2, 3, 8, 8)).sum().backward()\n"
LOADING = (
    "def make():\n    model = Net()\n    model.load_state_dict(torch.load('best.pt'), strict=False)\n    return model"
)


def question(text, name, **options):
    Path("net.py").write_text(NET + text)
    return refused("usage", "no_weights", f"net.py:{name}", IMAGES, opset=13, **options)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("", "Net"),
        ("model = Net()", "model"),
        ("model = Net()\ndef make(): return model", "make"),
        ("def make(): return nn.Sequential(nn.Flatten(), nn.LazyLinear(2))", "make"),
    ],
)
def test_a_forgotten_weights_option_is_asked_for(text, name):
    assert "--weights none" in question(text, name)


@pytest.mark.parametrize(("text", "name"), [("", "make"), ("\ntorch.manual_seed(3)\nmodel = make()", "model")])
def test_only_the_weights_that_a_lenient_load_missed_are_named(text, name):
    torch.save({key: value for key, value in Net().state_dict().items() if key != "head.bias"}, "best.pt")
    assert "1 weight of the model: head.bias." in question(LOADING + text, name)


def test_code_that_sets_all_the_weights_that_count_needs_no_option():
    trained = Net()
    torch.save(trained.state_dict(), "best.pt")
    Path("net.py").write_text(NET + LOADING.replace("Net()", "Net()\n    model.training_head = nn.Linear(4, 9)"))
    exported("net.py:make", IMAGES, opset=13)
    assert_agrees(trained, (2, 3, 8, 8))


@pytest.mark.parametrize("guard", ["", "\nif __name__ == '__main__':"])
def test_a_seeded_model_whose_training_was_skipped_is_asked_for(guard):
    training = guard + TRAINING.replace("\n", "\n    " if guard else "\n")
    assert "training was skipped" in question("torch.manual_seed(3)\nmodel = Net()" + training, "model")


def test_weights_that_the_script_loads_after_its_training_count():
    trained = Net()
    torch.save(trained.state_dict(), "best.pt")
    Path("net.py").write_text(NET + "model = Net()" + TRAINING + "model.load_state_dict(torch.load('best.pt'))")
    exported("net.py:model", IMAGES, opset=13)
    assert_agrees(trained, (2, 3, 8, 8))


def test_a_random_table_that_the_checkpoint_lacks_must_be_seeded():
    torch.save(Net().state_dict(), "best.pt")
    code = NET.replace("self.head =", "self.gain = torch.rand(1)\n        self.head =").replace(
        "return", "return self.gain *"
    )
    Path("net.py").write_text(code)
    assert "gain" in refused("usage", "random_weights", "net.py:Net", IMAGES, weights="best.pt", opset=13)
    Path("net.py").write_text(code + "torch.manual_seed(3)")
    exported("net.py:Net", IMAGES, weights="best.pt", opset=13)


@pytest.mark.parametrize("signature", ["num_classes=5", "num_classes=5, **unread"])
def test_an_argument_that_the_callable_would_drop_is_refused(signature):
    Path("net.py").write_text(NET.replace("num_classes=5", signature))
    assert "num_clases" in refused(
        "usage", "unused_option", "net.py:Net", IMAGES, args={"num_clases": 2}, weights="none"
    )


def test_a_lenient_load_may_not_miss_a_weight_that_starts_at_a_constant():
    torch.save({key: value for key, value in Net().state_dict().items() if key != "features.1.weight"}, "best.pt")
    assert "1 weight of the model: features.1.weight." in question(LOADING, "make")


def test_a_method_of_a_built_model_is_exported_and_its_unread_keywords_are_refused():
    torch.save((trained := Net()).state_dict(), "best.pt")
    method = "    def twice(self, x, **options): return self.head(self.features(x).mean((2, 3))) * 2"
    Path("net.py").write_text(f"{NET}\n{method}\nmodel = Net()")
    refused("usage", "bad_call", "net.py:model.twice", IMAGES, weights="best.pt", call={"nrom": True})
    exported("net.py:model.twice", IMAGES, weights="best.pt", opset=13)
    assert_agrees(lambda x: trained.eval()(x) * 2, (2, 3, 8, 8))


def test_nor_may_it_miss_the_running_statistics():
    torch.save(dict(Net().named_parameters()), "best.pt")
    assert "features.1.running_mean, features.1.running_var." in question(LOADING, "make")


def test_a_script_that_only_takes_gradients_keeps_the_weights_that_it_loads():
    torch.save((trained := Net()).state_dict(), "best.pt")
    Path("net.py").write_text(f"{NET}{LOADING}\nmodel = make().eval()\nmodel(torch.ones(1, 3, 8, 8)).sum().backward()")
    exported("net.py:model", IMAGES, opset=13)
    assert_agrees(trained, (2, 3, 8, 8))
