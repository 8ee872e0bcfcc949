"""The routes of tokens and users."""

from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field

from kernelgate.model.records import NewToken, Role, TokenList, TokenRecord, UserList, UserRecord
from kernelgate_app.api.context import Caller, TheService
from kernelgate_app.api.parameters import make_router
from kernelgate_app.store import users

router = make_router("access")


class TokenRequest(BaseModel):
    user: str | None = Field(None, min_length=1, description="The caller if left out")
    role: Role | None = Field(None, description="A new user's; submitter if left out")
    label: str = ""


class RoleRequest(BaseModel):
    role: Role


@router.post("/tokens", status_code=201)
def create_token(service: TheService, caller: Caller, request: TokenRequest) -> NewToken:
    """Make a token, which is shown only here. An admin may make one for another user, new or not."""
    with service.database.begin() as session:
        return users.create_token(session, caller, request.user, request.role, request.label)


@router.get("/tokens")
def list_tokens(
    service: TheService, caller: Caller, user: Annotated[str | None, Query(description="Only this user's")] = None
) -> TokenList:
    """The caller's tokens, or for an admin everyone's."""
    with service.reading() as session:
        return TokenList(tokens=users.list_tokens(session, caller, user))


@router.delete("/tokens/{token_id}")
def revoke_token(service: TheService, caller: Caller, token_id: int) -> TokenRecord:
    """It stops working at once, on every server."""
    with service.database.begin() as session:
        return users.revoke_token(session, caller, token_id)


@router.get("/users")
def list_users(service: TheService, caller: Caller) -> UserList:
    """For admins."""
    users.require_role(caller, "admin", "listing users")
    with service.reading() as session:
        return UserList(users=[UserRecord.model_validate(row, from_attributes=True) for row in users.everyone(session)])


@router.patch("/users/{name}")
def set_role(service: TheService, caller: Caller, name: str, request: RoleRequest) -> UserRecord:
    """For admins. The user's tokens take the new role at once."""
    with service.database.begin() as session:
        return UserRecord.model_validate(users.set_role(session, caller, name, request.role), from_attributes=True)


@router.delete("/users/{name}")
def remove_user(service: TheService, caller: Caller, name: str) -> UserRecord:
    """For admins. Every token and sign-in of theirs stops working. Their submissions stay."""
    with service.database.begin() as session:
        return UserRecord.model_validate(users.remove(session, caller, name), from_attributes=True)
