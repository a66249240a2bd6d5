"""The reviewer's REST routes, with what they take and return."""

from typing import Any, Literal

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from picoflow.actions import approvals
from picoflow.document.records import Record
from picoflow.http.endpoint import Endpoint
from picoflow.http.rest import cursors
from picoflow.http.rest.exchange import json_response, session_id_of
from picoflow.http.rest.schemas import PageSize, Remark
from picoflow.http.service import Service
from picoflow.http.views import ApprovalView, ReplyView


class ApprovalPage(Record):
    order: Literal["newest", "oldest"] = "newest"
    cursor: str | None = Field(
        default=None, description="With `order=oldest`, the `next` of the page before."
    )
    limit: PageSize = 100


class Approvals(Record):
    items: list[ApprovalView]
    next: str | None


class Decision(Record):
    decision: approvals.Decision
    note: Remark = ""
    args: dict[str, Any] | None = None
    bounds: dict[str, dict[Literal["min", "max", "in"], Any]] | None = None


def endpoints() -> list[Endpoint]:
    session = "/sessions/{session_id}"
    return [
        Endpoint("GET", "/approvals", list_approvals, ApprovalPage, Approvals),
        Endpoint("POST", session + "/approvals/{approval_id}", decide_approval, Decision, ReplyView),
    ]


async def list_approvals(service: Service, request: Request, query: ApprovalPage) -> Response:
    """The pending approvals that the caller may decide."""
    after = cursors.approval_in(query.cursor) if query.cursor else None
    found = await service.approvals.list_approvals(order=query.order, after=after, limit=query.limit)
    goes_on = query.order == "oldest" and len(found) == query.limit
    cursor = cursors.after_approval(found[-1]) if goes_on else None
    return json_response(Approvals(items=found, next=cursor))


async def decide_approval(service: Service, request: Request, body: Decision) -> Response:
    """Approve, reject or revoke one approval."""
    approval_id = request.path_params["approval_id"]
    reply, revision = await service.approvals.decide(session_id_of(request), approval_id, **dict(body))
    return json_response(reply, revision=revision)
