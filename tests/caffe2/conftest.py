import pytest

from tests.caffe2.models import classifier, save


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, which holds the classifier."""
    monkeypatch.chdir(tmp_path)
    save(tmp_path, *classifier(), outputs=["prob"])
    return tmp_path
