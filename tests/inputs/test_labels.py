"""Label files."""

import pytest

from onnxport._base.problems import InvalidError
from onnxport._inputs.labels import read_labels


@pytest.mark.parametrize(
    "text",
    [
        "tabby cat\ncafé\n",
        "tabby cat\r\ncafé\r\n\r\n",
        "n02123045 tabby cat\nn02935658\tcafé",
        '["tabby cat", "café"]',
        '{"1": "café", "0": "tabby cat"}',
        '{"0": ["n02123045", "tabby cat"], "1": ["n02935658", "café"]}',
        '{"id2label": {"0": "tabby cat", "1": "café"}, "model_type": "vit"}',
        '{"café": 1, "tabby cat": 0}',
        "{0: 'tabby cat',\n 1: 'café'}",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_label_files(tmp_path, text, encoding):
    (tmp_path / "labels").write_bytes(text.encode(encoding))
    assert read_labels(tmp_path / "labels") == ["tabby cat", "café"]


@pytest.mark.parametrize("content", [b" \n", b"\0\1\2", b'{"0": "a", "2": "b"}', b'["a", 1]', b'["a"', b"[" * 100_000])
def test_bad_label_files(tmp_path, content):
    (tmp_path / "labels").write_bytes(content)
    with pytest.raises(InvalidError, match="labels"):
        read_labels(tmp_path / "labels")


@pytest.mark.parametrize("encoding", ["cp1252", "cp1251", "gbk"])
def test_an_encoding_that_cannot_be_told_is_not_guessed(tmp_path, encoding):
    (tmp_path / "labels").write_bytes("20°\n30°\n".encode(encoding))
    with pytest.raises(InvalidError, match="Save it as UTF-8"):
        read_labels(tmp_path / "labels")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("2 bird\n0 cat\n1 big dog\n", ["cat", "big dog", "bird"]),
        ("0: cat\n1: dog\n", ["cat", "dog"]),
        ("dog,1\ncat,0\n", ["cat", "dog"]),
        ("2. dog\n1. cat\n", ["", "cat", "dog"]),
        ("1 star\n2 stars\n3 stars\n", ["1 star", "2 stars", "3 stars"]),
        ("class 1\nclass 0\n", ["class 1", "class 0"]),
        ("30 zone\n10 limit\n", ["30 zone", "10 limit"]),
    ],
)
def test_numbered_labels(tmp_path, text, names):
    (tmp_path / "labels").write_text(text)
    assert read_labels(tmp_path / "labels") == names


def test_numbers_that_may_be_part_of_the_names_are_not_sorted(tmp_path):
    (tmp_path / "labels").write_text("3 stars\n1 stars\n2 stars\n")
    with pytest.raises(InvalidError, match="another order"):
        read_labels(tmp_path / "labels")


def test_quoted_synsets(tmp_path):
    (tmp_path / "labels").write_bytes("'n01440764 tench, Tinca',\n'n01443537 café',\n".encode())
    assert read_labels(tmp_path / "labels") == ["tench, Tinca", "café"]
