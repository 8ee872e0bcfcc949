"""The base of everything that crosses between the judge and a sandbox."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

Seconds = Annotated[float, Field(ge=0, le=1e6)]
Bytes = Annotated[int, Field(ge=0, le=2**53)]
Reply = TypeVar("Reply")

adapter: Callable[[Any], TypeAdapter[Any]] = functools.cache(TypeAdapter)


class Message(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)


class Request(Message, Generic[Reply]):
    """Something that the judge asks of a sandbox. `class Ask(Request[int])` is answered with an int."""

    @classmethod
    @functools.cache
    def reply_type(cls) -> Any:
        bases = (base.__pydantic_generic_metadata__["args"] for base in cls.__mro__ if issubclass(base, Request))
        return next(filter(None, bases))[0]
