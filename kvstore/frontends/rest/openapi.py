"""Build the OpenAPI document from the table of routes and the types that validate requests."""

import re
from collections.abc import Iterator
from inspect import getdoc
from itertools import groupby
from typing import Any

import msgspec

from kvstore.api import limits
from kvstore.api.errors import Unavailable
from kvstore.api.rest import replies, requests
from kvstore.api.version import __version__
from kvstore.frontends.rest.meanings import MEANINGS
from kvstore.frontends.route import Content, Route, Rule

Json = dict[str, Any]

JSON = "application/json"
_ABOUT = (
    "A replicated, transactional key-value store. Any node takes any request, and each GET also "
    "answers HEAD. An unknown field or parameter is an error; replies may gain fields. "
    "Behind a proxy that rewrites paths, give the names in a path as base64url, and add `_base64` "
    "to the segment before them: `/v1/kv_base64/YS8vYg` is the key `a//b`."
)
_NEEDS = {
    Rule.PUBLIC: "It needs no access token.",
    Rule.TOKEN: "Any valid access token may ask.",
    Rule.KEYS: "The access token must cover what the request touches.",
    Rule.ADMIN: "It needs an admin token.",
}
_BEARER = {
    "type": "http",
    "scheme": "bearer",
    "description": "An access token. A node without access control needs none.",
}
_ANY_REQUEST = {400, 403, 413, 414, 429, 431, 500, 503}
_REFERENCE = "#/components/schemas/{name}"


def build(routes: list[Route]) -> Json:
    schemas = _Schemas()
    paths: dict[str, Json] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    for reply in replies.Entry, replies.SessionVersions, replies.Error:  # No route names these.
        schemas.of(reply)
    # A batch decodes each of these by itself, so that a bad one fails alone.
    schemas.named["BatchBody"]["properties"]["ops"]["items"] = schemas.of(requests.Operation)
    return {
        "openapi": "3.1.0",
        "info": {"title": "kvstore", "version": __version__, "description": _ABOUT},
        "paths": paths,
        "components": {
            "schemas": schemas.named,
            "responses": dict(_errors()),
            "securitySchemes": {"bearer": _BEARER},
        },
    }


class _Schemas:
    """Collects the named types that the schemas which it gives refer to."""

    def __init__(self) -> None:
        self.named: dict[str, Json] = {}

    def of(self, form: Any) -> Json:
        (schema,), named = msgspec.json.schema_components([form], ref_template=_REFERENCE)
        for name, each in named.items():
            for field in each.get("properties", {}).values():
                # With a default, generators such as openapi-typescript make a field required.
                if field.get("default", ...) is None:
                    del field["default"]
            assert self.named.setdefault(name, each) == each, f"two types are called {name}"
        return schema

    def content(self, forms: type | Content) -> Json:
        forms = forms if isinstance(forms, dict) else {JSON: forms}
        return {media: {"schema": self.of(form)} if form else {} for media, form in forms.items()}


def _operation(route: Route, schemas: _Schemas) -> Json:
    path = route.path
    headers = [_parameter(name, "header", {"type": "string"}) for name in route.headers]
    operation: Json = {
        "operationId": route.name,
        "tags": [path.split("/")[2] if path.startswith("/v1/") else "node"],
        "summary": route.summary,
        "description": f"{getdoc(route.handler) or ''}\n\n{_NEEDS[route.rule]}".lstrip(),
        "security": [] if route.rule is Rule.PUBLIC else [{"bearer": []}, {}],
        "parameters": [*_in_path(path), *_in_query(route), *headers],
        "responses": _responses(route, schemas),
    }
    if route.body:
        is_form = isinstance(route.body, type)  # A value may be empty.
        operation["requestBody"] = {"required": is_form, "content": schemas.content(route.body)}
    return operation


def _parameter(name: str, place: str, schema: Json, required: bool = False) -> Json:
    about = {"description": MEANINGS[name]} if name in MEANINGS else {}
    return {"name": name, "in": place, "required": required, "schema": schema} | about


def _in_path(path: str) -> Iterator[Json]:
    for name in re.findall(r"{(\w+)}", path):
        most = limits.QUEUE_BYTES_MAX if name == "queue" else limits.KEY_BYTES_MAX
        schema = {"type": "string", "minLength": 1, "maxLength": most}
        yield _parameter(name, "path", schema, required=True)


def _in_query(route: Route) -> Iterator[Json]:
    """As `query_of` reads one: it has no nulls and no tag, and keys come as they are."""
    fields, required = dict[str, Json](), set[str]()
    for form in route.query:
        schema = msgspec.json.schema(form)["$defs"][form.__name__]
        required.update(schema.get("required", ()))
        for name, field in schema["properties"].items():
            if name.endswith("_base64"):
                name, field = name.removesuffix("_base64"), {"type": "string"}
            options = field.get("anyOf", [field])
            fields[name] = next(each for each in options if each.get("type") != "null")
    for name, default in route.defaults:
        fields[name]["default"] = default
        if default is None:
            del fields[name]["default"]
    for name, field in fields.items():
        if name not in ("op", *route.unused):
            yield _parameter(name, "query", field, name in required)


def _responses(route: Route, schemas: _Schemas) -> Json:
    statuses, headers = _ANY_REQUEST | set(route.statuses), list(route.reply_headers)
    if route.rule is not Rule.PUBLIC:
        statuses.add(401)
    if "{" in route.path:
        statuses.add(404)
    if "KV-Token" in route.headers:
        statuses.add(410)
        headers.append("KV-Token")
    if "Idempotency-Key" in route.headers:
        headers.append("Idempotent-Replayed")
    content = schemas.content(route.reply or {})
    responses: Json = {
        "200": {"description": "Done.", "headers": _headers(headers), "content": content}
    }
    for status in sorted(statuses):
        error = {"$ref": f"#/components/responses/Error{status}"}
        responses[str(status)] = error if status >= 400 else {"description": "Not modified."}
    return responses


def _errors() -> Iterator[tuple[str, Json]]:
    by_status = sorted(replies.ERRORS, key=lambda known: known.status)
    for status, group in groupby(by_status, key=lambda known: known.status):
        classes = list(group)
        yield (
            f"Error{status}",
            {
                "description": ", ".join(f"`{known.code}`" for known in classes),
                "headers": _headers(["Retry-After"] if issubclass(classes[0], Unavailable) else []),
                "content": {JSON: {"schema": {"$ref": _REFERENCE.format(name="Error")}}},
            },
        )


def _headers(names: list[str]) -> Json:
    return {name: {"description": MEANINGS[name], "schema": {"type": "string"}} for name in names}
