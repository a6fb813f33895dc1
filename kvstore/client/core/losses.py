"""Refuse a model whose library would write less than it holds, and say nothing.

msgspec leaves out an attrs field whose name begins with `_`, and pydantic masks a secret and may
write infinity as null. Those may be anywhere inside a value, whatever its annotations say, so the
value itself is searched.
"""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass
from functools import lru_cache
from math import isfinite
from typing import Any

import msgspec

_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})


def refuse(value: object, plain: object) -> None:
    """`plain` is what `value` is written as. Raises `TypeError`."""
    unseen: list[Any] = [value]
    seen: set[int] = set()  # A field that is not written may lead back to its model.
    secrets: list[Any] = []
    while unseen:
        part = unseen.pop()
        kind: Any = type(part)
        if kind is float and not isfinite(part):
            raise TypeError(f"JSON has no {part}, so it would come back as None")
        if kind in _SCALARS or id(part) in seen:
            continue
        seen.add(id(part))
        if parts_of := _way_into(kind):
            unseen += parts_of(part)
        elif hasattr(kind, "get_secret_value"):
            secrets.append(part)
    if secrets:
        _refuse_masked(secrets, msgspec.json.encode(plain))


def _refuse_masked(secrets: list[Any], written: bytes) -> None:
    """An empty secret has no mask, and a model's own serializer may have written the secret."""
    for mask, secret in {_mask_of(it): it for it in secrets}.items():
        if mask and msgspec.json.encode(mask) in written:
            raise TypeError(
                f"a {type(secret).__name__} would be stored as its mask; to store the secret, give "
                "its field a field_serializer that returns get_secret_value()"
            )


def _mask_of(secret: Any) -> str:
    return "*" * 10 if isinstance(secret.get_secret_value(), bytes) else str(secret)


@lru_cache(maxsize=1024)
def _way_into(kind: Any) -> Callable[[Any], Iterable[object]] | None:
    """How to get what a value of this type holds. None if it holds nothing that is written."""
    if issubclass(kind, Mapping):
        return lambda value: (*value, *value.values())
    if issubclass(kind, list | tuple | set | frozenset | deque):
        return iter
    if issubclass(kind, msgspec.Struct):
        names = kind.__struct_fields__
    elif is_dataclass(kind):
        names = [field.name for field in fields(kind)]
    elif hasattr(kind, "model_validate_json"):
        names = [name for name, field in kind.model_fields.items() if not field.exclude]
        names.append("model_extra")
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
        if private := [name for name in names if name.startswith("_")]:
            raise TypeError(
                f"the field {private[0]} of {kind.__name__} would be lost, because msgspec leaves "
                "out an attrs field whose name begins with _; rename it"
            )
    else:
        return None
    return lambda model: [getattr(model, name, None) for name in names]
