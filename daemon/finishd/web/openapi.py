"""The OpenAPI description, made from the types that the server itself reads and writes."""

import functools
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import msgspec

from finishd.web.identity import USER_HEADER
from finishd.web.refusal import Problem
from finishd.web.screens import API, SCREENS, Screen

_REF = "#/components/schemas/{name}"
_REFUSALS = {
    "400": "A parameter is unknown, or has a bad value.",
    "401": "There are no credentials, or wrong ones.",
    "403": "This is for administrators.",
    "404": "There is no such thing, or it is another user's.",
    "503": "The store cannot be read, or the server is too busy.",
}
_AS = {
    "name": "as",
    "in": "query",
    "description": "For an administrator: answer as for this user.",
    "schema": {"type": "string"},
}
_OF_THE_REPORT = "The failures report for a period. For administrators."


@functools.cache
def description(prefix: str) -> dict[str, Any]:
    types = [Problem, *(each.record for each in SCREENS), *(each.params for each in SCREENS)]
    refs, schemas = msgspec.json.schema_components(types, ref_template=_REF)
    ref_of = dict(zip(types, refs, strict=True))
    asked = {kind: schemas.pop(kind.__name__) for kind in {each.params for each in SCREENS}}
    paths = {}
    for screen in SCREENS:
        answers = {"200": _response("The record.", ref_of[screen.record])}
        if screen.answer is None:
            answers["202"] = _response("Not ready yet. Ask again.", ref_of[screen.record])
        answers |= {status: _response(why, ref_of[Problem]) for status, why in _REFUSALS.items()}
        operation = {
            "operationId": screen.name,
            "summary": screen.answer.__doc__ if screen.answer else _OF_THE_REPORT,
            "parameters": [*_parameters(screen, asked[screen.params]), _AS],
            "responses": answers,
        }
        paths[screen.api.replace(":path", "")] = {"get": operation}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "finishd",
            "version": version("finishd"),
            "description": "Why jobs ended. An owner gets only that owner's jobs. Behind a site's "
            f"proxy, sign in as the proxy asks; it names the user in {USER_HEADER}.",
        },
        "servers": [{"url": prefix + API}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _response(meaning: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": meaning, "content": {"application/json": {"schema": schema}}}


def _parameters(screen: Screen, asked: Any) -> Iterator[dict[str, Any]]:
    for name, schema in asked["properties"].items():
        if "anyOf" in schema:  # A query has no null: the parameter is left out.
            [schema] = [each for each in schema["anyOf"] if each.get("type") != "null"]
        in_path = f"{{{name}:" in screen.api
        place = {"name": name, "in": "path" if in_path else "query", "required": in_path}
        meaning = {"description": schema["description"]} if "description" in schema else {}
        yield place | meaning | {"schema": schema}
