"""GitHub's published schemas, as githubkit carries them: to judge requests, and to make whole replies and payloads."""

import datetime
import functools
import types
import typing

from githubkit_schemas.v2022_11_28 import models
from pydantic import BaseModel, ValidationError

_FILLERS = {str: "x", int: 1, float: 1.0, bool: False, datetime.datetime: "2020-01-01T00:00:00Z", dict: {}, list: []}


def _choices(annotation):
    origin = typing.get_origin(annotation)
    if origin is typing.Annotated:
        return _choices(typing.get_args(annotation)[0])
    if origin in (typing.Union, types.UnionType):
        return [choice for part in typing.get_args(annotation) for choice in _choices(part)]
    return [typing.get_args(annotation)[0]] if origin is list else [annotation]


def _model_in(annotation):
    return next((kind for kind in _choices(annotation) if isinstance(kind, type) and issubclass(kind, BaseModel)), None)


@functools.cache
def _fields(model):
    return {field.alias or name: field for name, field in model.model_fields.items()}


def _filler(annotation):
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return arguments[0]
    if origin in (typing.Union, types.UnionType, typing.Annotated):
        return None if type(None) in arguments else _filler(arguments[0])
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return _least(annotation)
    return _FILLERS.get(origin or annotation)


@functools.cache
def _least(model):
    return {key: _filler(field.annotation) for key, field in _fields(model).items() if field.is_required()}


def _filled(model, facts):
    """Also refuses a key that the schema does not have, which the models themselves would let by."""
    fields = _fields(model)
    if unknown := facts.keys() - fields.keys():
        raise KeyError(f"{model.__name__} has no {sorted(unknown)}")
    document = dict(_least(model))
    for key, value in facts.items():
        inner = _model_in(fields[key].annotation)
        if inner and isinstance(value, dict):
            value = _filled(inner, value)
        elif inner and isinstance(value, list):
            value = [_filled(inner, item) for item in value]
        document[key] = value
    return document


def whole(name, facts):
    """A valid document of the schema `name` that holds `facts`."""
    model = getattr(models, name)
    model.model_validate(document := _filled(model, facts))
    return document


def fault_in(document, *names):
    """None if one of the schemas takes it."""
    faults = []
    for model in (getattr(models, name) for name in names):
        try:
            model.model_validate(document)
            _filled(model, document)
            return None
        except (ValidationError, KeyError) as error:
            faults.append(str(error))
    return "\n".join(faults)
