"""A program's own types, stored as plain JSON and read with `type=`."""

from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import StrEnum
from uuid import UUID

import attrs
import msgspec
import pydantic
import pytest

from kvstore import InvalidRequest, WrongType
from tests.client.harness import eventually

FIELDS = {"price": Decimal("1.10"), "at": datetime(2027, 1, 1, tzinfo=UTC), "id": UUID(int=7)}
PLAIN = {"price": "1.10", "at": "2027-01-01T00:00:00Z", "id": str(UUID(int=7))}
Colour = StrEnum("Colour", ["red"])


@dataclass
class Data:
    price: Decimal
    at: datetime
    id: UUID


class Struct(msgspec.Struct):
    price: Decimal
    at: datetime
    id: UUID


@attrs.define
class Attrs:
    price: Decimal
    at: datetime
    id: UUID


class Model(pydantic.BaseModel, strict=True):
    price: Decimal
    at: datetime
    id: UUID


@dataclass
class Box:
    size: float
    tags: frozenset[bytes] = frozenset()
    inner: Model | None = None


@pytest.mark.parametrize("kind", [Data, Struct, Attrs, Model])
def test_a_model_is_plain_json_and_a_misfit_names_its_key_and_field(db, kind):
    db.put("k", value := kind(**FIELDS))
    assert (db.get("k"), db.get("k", type=kind)) == (PLAIN, value)
    db.put("k", {"all": [value]})
    assert db.get("k", type=dict[str, list[kind]]) == {"all": [value]}
    db.put(("orders", 1), PLAIN | {"price": []})
    with pytest.raises(WrongType, match=r"(?s)'orders/i:a1'.*price") as raised:
        db.get(("orders", 1), type=kind)
    assert raised.value.key == "orders/i:a1"


def test_a_value_comes_back_as_its_own_type(db):
    box = Box(1.5, frozenset([b"\xff"]), Model(**FIELDS))
    for value in [*FIELDS.values(), box, Colour.red, "text", b"\xff", b"", 10**30]:
        db.put("k", value)
        entry = db.entry("k", type=type(value))
        assert (entry.value, type(entry.value)) == (value, type(value))
        assert entry.raw == db.entry("k").raw
    db.put("k", FIELDS["price"])
    assert (db.entry("k").type, db.entry("k").raw) == ("json", b'"1.10"')
    assert db.txn(if_=[{"key": "k", "equals": FIELDS["price"]}]).ok


def test_a_pydantic_model_with_aliases_reads_what_it_wrote(db):
    class User(pydantic.BaseModel):
        first: str = pydantic.Field(alias="First")
        last: str = pydantic.Field(serialization_alias="Last")

    db.put("k", [user := User(First="a", last="b")])
    assert db.get("k", type=list[User]) == [user]


def test_a_field_that_would_be_dropped_or_masked_is_refused_wherever_it_is(db):
    @attrs.define
    class Account:
        _balance: int

    reading = pydantic.create_model("Reading", level=object)
    lossy = [(Account(5), "_balance of Account"), (reading(level=float("inf")), "JSON has no inf")]
    for kind in pydantic.SecretStr, pydantic.SecretBytes, pydantic.Secret[str]:
        login = pydantic.create_model("Login", password=kind, __config__={"extra": "allow"})
        secret = login(password="a").password
        for fields in {"password": secret}, {"other": [secret]}:
            lossy.append((login.model_construct(**fields), "stored as its mask"))
    for model, problem in lossy:
        for value in model, {"a": [model]}, Box(1, inner=model), Struct({"a": (model,)}, 0, 0):
            with pytest.raises(InvalidRequest, match=problem):
                db.put("lossy", value)
    assert db.get("lossy") is None


def test_a_secret_is_stored_if_its_model_writes_it(db):
    class Login(pydantic.BaseModel):
        password: pydantic.SecretStr

        @pydantic.field_serializer("password")
        def reveal(self, password):
            return password.get_secret_value()

    db.put("k", login := Login(password="hunter2"))
    assert db.get("k", type=Login) == login


def test_nothing_is_bent_to_fit(db):
    for value in (Box(float("nan")), [Box(object())], object()):
        with pytest.raises(InvalidRequest):
            db.put("k", value)
    for value, kind in [("abcd", bytes), (b"abcd", str), ("1", int), (None, Box), ({}, Exception)]:
        db.put("k", value)
        with pytest.raises(WrongType):
            db.get("k", type=kind)


def test_every_read_takes_a_type_in_a_transaction_too(db):
    def check(reader):
        assert reader.get("b/1", type=Box) == reader.entry("b/1", type=Box).value == Box(1)
        assert reader.get_many(["b/2", "b/1"], 0, type=Box) == [0, Box(1)]
        assert [entry.value for entry in reader.list("b/", type=Box)] == [Box(1)]
        assert [entry.value for entry in reader.list("b/", type=Box, keys_only=True)] == [None]
        assert reader.page("b/", type=Box).entries[0].value == Box(1)

    with db.transaction() as tx:
        tx.put("b/1", Box(1))
        check(tx)
    check(db)


def test_a_watch_goes_on_after_a_change_that_does_not_fit(db):
    def put_both(first, second):
        db.txn(then=[{"op": "put", "key": key, "value": it} for key, it in (first, second)])

    with closing(db.watch(type=Box)) as watch:
        put_both(("a", "junk"), ("b", Box(1)))
        with pytest.raises(WrongType, match="'a'"):
            next(watch)
        assert next(watch).value == Box(1)
        put_both(("a", Box(2)), ("b", "junk"))
        with pytest.raises(WrongType, match="'b'"):
            next(watch.updates())
        assert [change.value for change in next(watch.updates()).changes] == [Box(2)]


def test_a_mirror_raises_only_for_the_value_that_does_not_fit(db):
    db.put("b/1", Box(1))
    with db.mirror("b/", type=Box) as boxes:
        db.put("b/2", "junk")
        eventually(lambda: "b/2" in boxes)
        assert (boxes["b/1"], boxes.stale) == (Box(1), False)
        for read in (lambda: boxes.get("b/2"), lambda: list(boxes.values())):
            with pytest.raises(WrongType, match="'b/2'"):
                read()
        revision = db.put("b/2", Box(2))
        eventually(lambda: boxes.revision >= revision)
        assert dict(boxes.snapshot()) == {"b/1": Box(1), "b/2": Box(2)}
