"""The OpenAPI document as a page."""

import json
import re
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Response
from markupsafe import Markup, escape

from kernelgate_app.web.access import Anyone
from kernelgate_app.web.responses import page

Schema = dict[str, Any]
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}

router = APIRouter()


@dataclass(frozen=True)
class Field:
    name: str
    place: str
    type: Markup
    required: bool
    description: Markup


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    group: str
    summary: str
    description: Markup
    fields: list[Field]
    answers: list[tuple[str, Markup, Markup]]  # status, description and type


@router.get("/docs")
def api_docs(visit: Anyone) -> Response:
    document = visit.request.app.openapi()
    schemas: dict[str, Schema] = document.get("components", {}).get("schemas", {})
    operations = [
        _operation(method, path, operation, schemas)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    ]
    types = [
        (name, _prose(schema.get("description", "")), _fields(schema, ""))
        for name, schema in schemas.items()
        if not name.startswith("Body_")  # FastAPI's names for forms, whose fields stand with their routes
    ]
    return page(visit, "api.html", info=document["info"], operations=operations, types=types)


def _operation(method: str, path: str, operation: Schema, schemas: dict[str, Schema]) -> Operation:
    fields = [
        _field(each["name"], each["in"], each.get("schema", {}), each.get("required", False))
        for each in operation.get("parameters", [])
    ]
    for media_type, content in operation.get("requestBody", {}).get("content", {}).items():
        given = content.get("schema", {}).get("anyOf", [content.get("schema", {})])[0]  # the other is null
        body = schemas.get(_name(given), given)
        fields += _fields(body, "JSON" if media_type.endswith("json") else "form")
    answers = [
        (status, _prose(answer.get("description", "")), _content(answer.get("content", {})))
        for status, answer in operation["responses"].items()
    ]
    group = (operation.get("tags") or ["other"])[0]
    return Operation(
        method, path, group, operation.get("summary", ""), _prose(operation.get("description", "")), fields, answers
    )


def _fields(schema: Schema, place: str) -> list[Field]:
    required = schema.get("required", [])
    return [_field(name, place, each, name in required) for name, each in schema.get("properties", {}).items()]


def _field(name: str, place: str, schema: Schema, required: bool) -> Field:
    remarks = [schema["description"].rstrip(".")] if schema.get("description") else []
    if isinstance(default := schema.get("default"), bool | int | float | str):
        remarks.append(f"Default `{json.dumps(default)}`")
    return Field(name, place, _type(schema), required, _prose(". ".join(remarks)))


def _content(content: Schema) -> Markup:
    return Markup(", ").join(
        _type(each.get("schema", {})) if media_type == "application/json" else media_type
        for media_type, each in content.items()
    )


def _name(schema: Schema) -> str:
    return str(schema.get("$ref", "")).rpartition("/")[2]


def _type(schema: Schema) -> Markup:
    if name := _name(schema):
        return Markup('<a href="#type-{0}">{0}</a>').format(name)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return Markup(" | ").join(map(_type, choices))
    if "enum" in schema:
        return escape(" | ".join(map(json.dumps, schema["enum"])))
    if "items" in schema:
        return Markup("list of {}").format(_type(schema["items"]))
    if isinstance(values := schema.get("additionalProperties"), dict):
        return Markup("map to {}").format(_type(values))
    is_file = "contentMediaType" in schema or schema.get("format") == "binary"
    bounds = [f"{sign} {schema[key]:g}" for key, sign in _BOUNDS.items() if key in schema]
    return escape(" ".join(["file" if is_file else schema.get("format") or schema.get("type", "any"), *bounds]))


def _prose(text: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))
