"""python.md: the public names of `kvstore`, its test cluster and its pytest fixtures.

Signatures have no annotations, because each version of Python prints those in its own way.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import kvstore
from docgen.markdown import code_block, link, prose
from kvstore import pytest_plugin
from kvstore.client.handles import Lost
from kvstore.testing import LocalCluster

_FIRST = ("Client", "AsyncClient", "Transaction", "Watch", "Mirror", "Session", "Table")
_MADE_BY_USERS = ("Client", "AsyncClient", "Table", "LocalCluster")
_ASYNC_TWINS = ("AsyncSession", "AsyncTransaction", "AsyncWatch")
_LINE_MAX = 100


def blocks() -> Iterator[str]:
    names = {name: getattr(kvstore, name) for name in (*_FIRST, *kvstore.__all__)}
    names = {name: it for name, it in names.items() if not _is_exception(it)}
    names |= {"Lost": Lost, "LocalCluster": LocalCluster}
    names |= {name: it for name, it in vars(pytest_plugin).items() if name.startswith("kvstore_")}
    yield "# Python client"
    yield (
        "Import these names from `kvstore`, and `LocalCluster` from `kvstore.testing`. The last "
        "two are pytest fixtures. The exceptions are listed with the [errors](errors.md)."
    )
    yield ", ".join(link(f"`{name}`", name) for name in names)
    for name, thing in names.items():
        yield f"## {name}"
        if inspect.isclass(thing):
            yield from _class(name, thing)
        elif name.startswith("kvstore_"):
            yield prose(thing.__doc__)
        elif inspect.isfunction(thing):
            yield from (_signature(name, thing), prose(thing.__doc__))
        else:
            yield "For type checkers: a dict with one of the [operations](http.md#txnbody-object)."


def _is_exception(thing: object) -> bool:
    return inspect.isclass(thing) and issubclass(thing, Exception)


def _class(name: str, cls: type[Any]) -> Iterator[str]:
    if name in _MADE_BY_USERS:
        yield _signature(name, cls.__init__)
    # Python makes up a docstring for some classes that have none, so read the source.
    source = ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0]
    assert isinstance(source, ast.ClassDef)
    yield prose(ast.get_docstring(source))
    yield "\n".join(
        f"- `{ast.unparse(it.target)}: {ast.unparse(it.annotation)}`"
        for it in source.body
        if isinstance(it, ast.AnnAssign) and not ast.unparse(it.target).startswith("_")
    )
    if name in ("AsyncClient", *_ASYNC_TWINS):
        blocking = name.removeprefix("Async")
        yield f"Its methods are described under {link(f'`{blocking}`', blocking)}."
        return
    members = dict(_members(cls))
    if len(members) > 10:
        yield ", ".join(link(f"`{it}`", f"{name}.{it}") for it in members)
    for member_name, member in members.items():
        yield f"### {name}.{member_name}"
        if not isinstance(member, property):
            yield _signature(member_name, member)
        yield prose(member.__doc__)


def _members(cls: type) -> Iterator[tuple[str, Any]]:
    """The public methods and properties that we wrote, less those that a `Mapping` explains."""
    for owner in cls.__mro__:
        if owner.__module__.startswith("kvstore."):
            for name, member in vars(owner).items():
                is_ours = inspect.isfunction(member) or isinstance(member, property)
                is_explained = cls is kvstore.Mirror and not member.__doc__
                if is_ours and not name.startswith("_") and not is_explained:
                    yield name, member


def _signature(name: str, function: Any) -> str:
    parameters = [
        it.replace(annotation=it.empty)
        for it in inspect.signature(function).parameters.values()
        if it.name != "self"
    ]
    line = re.sub(r"<class '[\w.]*?(\w+)'>", r"\1", f"{name}{inspect.Signature(parameters)}")
    indent = " " * (len(name) + 1)
    return code_block(textwrap.fill(line, _LINE_MAX, subsequent_indent=indent))
