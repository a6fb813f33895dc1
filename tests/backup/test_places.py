"""A directory and an object store keep the same promises."""

import os

import pytest

from kvstore.backup.place import open_place
from tests.backup.flaky_store import FlakyStore


@pytest.fixture(params=["directory", "bucket"])
def place(request, tmp_path, monkeypatch):
    if request.param == "directory":
        yield open_place(str(tmp_path / "new"))
        assert not list(tmp_path.rglob("*.partial"))
        return
    monkeypatch.setattr("kvstore.backup.object_store._PART_BYTES", 1000)
    with FlakyStore(monkeypatch) as store:
        yield open_place(store.url)
        assert not store.uploads


@pytest.mark.parametrize("pieces", [1, 5])
def test_a_file_is_created_once_and_whole(place, pieces):
    def failing():
        yield from [bytes(700)] * pieces
        raise KeyError("the source failed")

    with pytest.raises(KeyError):
        place.create("a/b/file", failing())
    assert place.names("a/b") == []
    written = [os.urandom(700) for _ in range(pieces)]
    place.create("a/b/file", written)
    with pytest.raises(FileExistsError):
        place.create("a/b/file", [bytes(700)] * pieces)
    with place.open("a/b/file") as file:
        assert file.read() == b"".join(written)


def test_folders_are_listed_and_go_with_their_last_file(place):
    for name in "a/b/1", "a/2", "ab/3":
        place.create(name, [b""])
    assert (place.names(), place.names("a")) == (["a", "ab"], ["2", "b"])
    place.delete(["a/b/1", "a/b/never"])
    assert place.names("a") == ["2"]
    with pytest.raises(FileNotFoundError):
        place.open("a/b/1")


def test_a_credential_that_cannot_be_sent_is_an_error_like_any_other(monkeypatch):
    with FlakyStore(monkeypatch) as store:
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "with a\nline break")
        with pytest.raises(OSError, match="s3://bucket"):
            open_place(store.url).names()


@pytest.mark.parametrize("url", ["ftp://host/a", "s3://", "s3://key:hunter2@bucket"])
def test_a_url_that_names_no_store_is_refused(url):
    with pytest.raises(ValueError) as refusal:
        open_place(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("url", ["s3://id:SECRET/key@bucket/a", "https://id:SECRET/key@host/a"])
def test_a_secret_key_in_a_url_is_refused_and_not_repeated(url, monkeypatch):
    with FlakyStore(monkeypatch), pytest.raises(ValueError, match="URL") as refusal:
        open_place(url)
    assert "SECRET" not in str(refusal.value)


def test_an_error_repeats_no_secret_of_the_endpoint_or_of_the_reply(monkeypatch):
    with FlakyStore(monkeypatch) as store:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://user:SECRET@127.0.0.1:{store.server_port}")
        fields = "<Code>ExpiredToken</Code><Message>Too old.</Message><Token-0>SECRET</Token-0>"
        store.put_refusal = 400, f'<?xml version="1.0"?>\n<Error>{fields}</Error>'.encode()
        with pytest.raises(OSError, match="ExpiredToken") as failure:
            open_place(store.url).create("file", [b"1"])
    assert "SECRET" not in str(failure.value) and "Too old." in str(failure.value)


def test_a_conflict_that_left_no_file_is_not_taken_for_one_that_exists(monkeypatch):
    with FlakyStore(monkeypatch) as store:
        store.put_refusal = 409, b"<Error><Code>OperationAborted</Code></Error>"
        with pytest.raises(OSError, match="file") as failure:
            open_place(store.url).create("file", [b"1"])
    assert not isinstance(failure.value, FileExistsError)
