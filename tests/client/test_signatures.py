"""What `help()` and a wrong call show. `make check` holds the types, in `typed_program.py`."""

import inspect
import pydoc

import pytest

from kvstore import AsyncClient, AsyncTransaction, Client, InvalidRequest, Transaction


@pytest.mark.parametrize("kind", [Client, AsyncClient, Transaction, AsyncTransaction])
def test_help_shows_the_arguments_and_none_of_the_machinery(kind):
    shown = pydoc.render_doc(kind.get, renderer=pydoc.plaintext)
    assert "get(self, key, default=None, *, type=None, " in shown
    assert "The key's value" in shown
    assert inspect.signature(kind.count).return_annotation is int
    assert "Generator" not in pydoc.render_doc(kind)


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_a_bad_argument_to_list_raises_at_the_call(kind):
    db = kind("http://127.0.0.1:1")
    with pytest.raises(TypeError, match="limt"):
        db.list("a/", limt=1)
    with pytest.raises(InvalidRequest):
        db.list("a/", start="b")
