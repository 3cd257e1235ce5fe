import math
import random

import numpy as np
import pytest

from onnxport._base.problems import InvalidError
from onnxport._formats import textproto

PLAIN = 'name: "net"\nlayer {\n  top: "a"\n  top: "b"\n  shape {\n    dim: 1\n    dim: 8\n  }\n}\n'


def tree(message):
    return {
        name: [tree(value) if isinstance(value, textproto.Message) else value for value in values]
        for name, values in message.fields.items()
    }


def parse(text):
    return textproto.parse(text.encode(), "net.txt")


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf" + PLAIN.encode(),
        PLAIN.encode("utf-16"),
        PLAIN.encode("utf-16-be"),
        PLAIN.encode("utf-16-le"),
        PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.replace("\n", ' # "{ é\r').encode("latin-1"),
        b"name:'net';layer:<top:['a',\"b\"],shape<dim:[1,8];>>",
        b'name # c\n : "n" \'e\' # c\n "\\164" layer: [{top:"\\x61" top:"\\u0062" none: [] shape{dim:1 dim:[8]}}]',
    ],
)
def test_every_spelling_gives_the_same_message(data):
    assert tree(textproto.parse(data)) == tree(parse(PLAIN))


def test_names_in_another_encoding_stay_apart():
    assert textproto.parse('top: "té" top: "tè"'.encode("cp1252")).texts("top") == [r"t\xe9", r"t\xe8"]


def test_scalars():
    message = parse(
        r"""i: [0, -7, - 7, 0x1F, 017, -0x10] f: [1, 1., .5, -1e-3, 2.5E+2f, 1f, -inf, Infinity, 0x10] n: nan
        b: [true, t, True, 1, false, f, False, 0] s: "\a\\\"\'\377\0é#" e: AVE k: 2 [fork.ext] { x: 1 }"""
    )
    assert message.integers("i") == [0, -7, -7, 31, 15, -16]
    assert message.numbers("f") == [1, 1, 0.5, -0.001, 250, 1, -math.inf, math.inf, 16]
    assert math.isnan(message.number("n"))
    assert message.booleans("b") == [True] * 4 + [False] * 4
    assert message.byte_strings("s") == [b"\a\\\"'\xff\0\xc3\xa9#"]
    assert [message.enum(name, ("MAX", "AVE", "RANDOM"), "MAX") for name in "ekz"] == ["AVE", "RANDOM", "MAX"]
    assert message.message("[fork.ext]").integer("x") == 1
    assert message.message("absent").integer("x", 5) == 5


def test_values_take_the_type_of_their_spelling():
    assert parse('a: [1, 0.5, true, MAX, "x", -inf]').values("a") == [1, 0.5, True, "MAX", b"x", -math.inf]


def test_a_dump_parses_back():
    message = parse(PLAIN + r'odd: "é\"\\\n\0001" [fork.ext] < x: -1e-3 >')
    assert message.dump().isascii()
    assert tree(parse(message.dump())) == tree(message)


def test_long_runs_of_numbers_keep_their_values_and_the_line_count():
    values = np.random.default_rng(0).standard_normal(10_000).astype(np.float32) * np.float32(1e-4)
    text = "arg {\n" + "".join(f"  floats: {value}\n" for value in values) + "  floats_too: 1\n}\nnext {}"
    message = parse(text)
    np.testing.assert_array_equal(message.message("arg").array("floats"), values)
    assert message.message("next").line == 10_004


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("a: 1\nb {\n c: 1\n", 2, "no closing }"),
        ("a: 1\n}\n", 2, "a field's name"),
        ("a {\n\n b: 1 >", 3, "a field's name"),
        ('\na: "x\nb: 1', 2, "no closing quote"),
        ('\n\na: "\\q"', 3, "escape"),
        ("a 1", 1, "a colon"),
        ("a: 1\nb:", 2, "the end of the file"),
        ("a: [1\n 2]", 2, "a comma"),
        ("\na: “x”", 2, "“x”"),
    ],
)
def test_a_syntax_error_gives_its_line(text, line, cause):
    with pytest.raises(InvalidError) as caught:
        parse(text)
    [problem] = caught.value.problems
    assert (problem.file, problem.where) == ("net.txt", f"line {line}")
    assert cause in problem.message


def test_deep_nesting_passes_the_limit():
    with pytest.raises(InvalidError) as caught:
        parse("a {" * 10_000)
    assert caught.value.problems[0].code == "limit_exceeded"


@pytest.mark.parametrize(
    ("value", "getter"),
    [
        ("1.5", "integer"),
        ("9" * 5000, "integer"),
        ("08", "integer"),
        ("1 x: 2", "integer"),
        ('"1"', "number"),
        ("1_0", "number"),
        ("1.2.3", "number"),
        ("yes", "boolean"),
        ("word", "text"),
        ("1", "message"),
    ],
)
def test_a_value_of_the_wrong_type_gives_its_line(value, getter):
    with pytest.raises(InvalidError, match="line 2: `x`"):
        getattr(parse(f"a: 1\nx: {value}"), getter)("x")


def test_damaged_text_parses_or_is_refused():
    rng = random.Random(0)
    refused = 0
    for _ in range(1000):
        data = bytearray(PLAIN.encode())
        for _ in range(3):
            data[rng.randrange(len(data))] = rng.choice(b"{}<>[]:,;\"'\\#-\0\xff\n 1e")
        try:
            textproto.parse(bytes(data))
        except InvalidError:
            refused += 1
    assert 0 < refused < 1000
