"""What several routes share: common parameters, and a router that documents its errors."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.routing import APIRoute

from kernelgate_app.api.admission import SignedRoute
from kernelgate_app.api.refusals import MEDIA_TYPE, Refusal

LONGEST_WAIT_S = 600.0
ZIP = "application/zip"

Wait = Annotated[
    float, Query(ge=0, allow_inf_nan=False, description=f"Seconds to wait for the end, cut to {LONGEST_WAIT_S:g}")
]
Version = Annotated[int | None, Query(ge=1, lt=10**9, description="The latest if left out")]


def make_router(tag: str, route_class: type[APIRoute] = SignedRoute) -> APIRouter:
    problem = {"description": "A problem document", "content": {MEDIA_TYPE: {"schema": Refusal.model_json_schema()}}}
    return APIRouter(prefix="/api/v1", tags=[tag], responses={"4XX": problem, "5XX": problem}, route_class=route_class)


def gives(*media_types: str) -> dict[str, Any]:
    """The arguments of a route whose answer is not JSON."""
    return {"response_class": Response, "responses": {200: {"content": {kind: {} for kind in media_types}}}}
