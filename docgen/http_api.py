"""http.md: the OpenAPI document that each node serves, laid out for reading."""

from collections.abc import Iterator

from docgen.markdown import link, prose, table
from kvstore.frontends.rest.meanings import MEANINGS
from kvstore.frontends.rest.openapi import JSON, Json, build
from kvstore.frontends.rest.routes import DESCRIBED

_GROUPS = {  # The tags under each heading. A route with a new tag needs a place here.
    "Keys": ("kv", "names", "txn", "batch"),
    "Transactions": ("transactions",),
    "Watches": ("watch",),
    "History": ("history", "changes"),
    "Leases": ("leases",),
    "Locks": ("locks",),
    "Queues": ("queues",),
    "Sessions": ("sessions",),
    "Members": ("members", "status", "time", "backup"),
    "Access tokens": ("tokens", "whoami"),
    "Usage and quotas": ("top", "activity", "quotas"),
    "The node": ("node",),
}


def blocks() -> Iterator[str]:
    document = build(DESCRIBED)
    group_of = {tag: heading for heading, tags in _GROUPS.items() for tag in tags}
    groups: dict[str, dict[str, Json]] = {heading: {} for heading in _GROUPS}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            groups[group_of[operation["tags"][0]]][f"{method.upper()} {path}"] = operation
    yield "# HTTP API"
    yield (
        "This page lists the routes, then their [headers](#headers) and JSON [objects](#objects). "
        "[Some rules](api.md), the [errors](errors.md) and the [limits](limits.md) apply to all "
        "of them. Each node serves the same facts at `/openapi.json`."
    )
    yield table(
        ["route", "what it does"],
        (
            [link(f"`{route}`", route), operation["summary"] + "."]
            for routes in groups.values()
            for route, operation in routes.items()
        ),
    )
    for heading, routes in groups.items():
        yield f"## {heading}"
        for route, operation in routes.items():
            yield from _route(route, operation)
    yield "## Headers"
    headers = sorted(name for name in MEANINGS if name[0].isupper())
    yield table(["header", "meaning"], ([f"`{name}`", MEANINGS[name]] for name in headers))
    yield "## Objects"
    yield "Bytes that are not UTF-8 go under the field's name with `_base64` added."
    for name, schema in sorted(document["components"]["schemas"].items()):
        yield from _object(name, schema)


def _route(route: str, operation: Json) -> Iterator[str]:
    parameters, reply = operation["parameters"], operation["responses"]["200"]
    yield f"### {route}"
    yield operation["summary"] + "."
    yield prose(operation["description"])
    yield table(
        ["parameter", "type", "meaning"],
        (
            [f"`{it['name']}`", _field(it["schema"], it["required"]), it.get("description", "")]
            for it in parameters
            if it["in"] == "query"
        ),
    )
    facts = {
        "Headers": ", ".join(f"`{it['name']}`" for it in parameters if it["in"] == "header"),
        "Body": _content(operation.get("requestBody", {})),
        "Reply": _content(reply),
        "Reply headers": ", ".join(f"`{name}`" for name in reply["headers"]),
    }
    yield "\n".join(f"- {label}: {fact}" for label, fact in facts.items() if fact)


def _content(message: Json) -> str:
    return " or ".join(
        _type(form["schema"]) + f" as `{media}`" * (media != JSON)
        if "$ref" in form.get("schema", {})
        else f"`{media}`"
        for media, form in message.get("content", {}).items()
    )


def _object(name: str, schema: Json) -> Iterator[str]:
    yield f"### {name} object"
    yield prose(schema.get("description"))
    yield "\n".join(
        f"- `{field}`: {_field(form, field in schema['required'])}"
        for field, form in schema["properties"].items()
        if not field.endswith("_base64")
    )


def _field(schema: Json, is_required: bool) -> str:
    if default := schema.get("default"):
        return f"{_type(schema)}, `{default}` by default"
    return _type(schema) + ", required" * is_required


def _type(schema: Json) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return link(name, f"{name} object")
    if "anyOf" in schema:
        return " or ".join(map(_type, schema["anyOf"]))
    if "enum" in schema:
        return " or ".join(f"`{it}`" for it in schema["enum"])
    if "items" in schema:
        return f"list of {_type(schema['items'])}"
    return str(schema.get("type", "any JSON"))
