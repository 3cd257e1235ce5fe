import pytest

from onnxport._base.specs import match_inputs, parse_args, parse_dims, parse_input, spell_input
from onnxport.plugin import OnnxportError, TensorSpec, UsageError


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        ("data=batch,3,227,227", TensorSpec("data", ("batch", 3, 227, 227))),
        ("ids=batch,seq:int64", TensorSpec("ids", ("batch", "seq"), "int64")),
        ("1x3x224x224", TensorSpec(None, (1, 3, 224, 224))),
        ("batchx3x8:half", TensorSpec(None, ("batch", 3, 8), "float16")),
        ("gpu_0/data:0 = (1, max_len)", TensorSpec("gpu_0/data:0", (1, "max_len"))),
        ("x=index", TensorSpec("x", ("index",))),
        ("step=():int64", TensorSpec("step", (), "int64")),
    ],
)
def test_input_spellings(text, spec):
    assert parse_input(text) == parse_input(spell_input(spec)) == spec


@pytest.mark.parametrize("text", ["", "x=", "=1", "1,,3", "0,3", "-1,3", "1.5", "1,3:flaot32", "99999999,99999999"])
def test_bad_inputs_are_quoted_back(text):
    with pytest.raises(OnnxportError, match=f"--input {text}"):
        parse_input(text)


def test_args_are_literals_or_else_strings():
    texts = ["n=10", "sizes=(1, 2)", "name=relu", "code=__import__('os')", "empty="]
    assert parse_args(texts) == {"n": 10, "sizes": (1, 2), "name": "relu", "code": "__import__('os')", "empty": ""}


def test_the_truths_of_other_languages_are_no_text():
    texts = ["a=false", "b=TRUE", "c=null", "d=none", "e='false'"]
    assert parse_args(texts) == {"a": False, "b": True, "c": None, "d": "none", "e": "false"}


def test_dims():
    assert parse_dims(["batch = 4"]) == {"batch": 4}
    with pytest.raises(UsageError):
        parse_dims(["batch=0"])


def test_nameless_inputs_take_the_free_names_in_order():
    matched = match_inputs([parse_input("1"), parse_input("a=2")], ["a", "b", "c"])
    assert {name: spec.shape for name, spec in matched.items()} == {"a": (2,), "b": (1,)}
    with pytest.raises(UsageError, match="Did you mean data"):
        match_inputs([parse_input("date=1")], ["data"])
