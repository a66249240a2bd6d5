"""The reviewer's REST routes, with what they take and return."""

from typing import Any, Literal

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from picoflow.actions import approvals
from picoflow.document.records import Record
from picoflow.http.approval_report import ApprovalReport
from picoflow.http.endpoint import Endpoint
from picoflow.http.rest import cursors
from picoflow.http.rest.exchange import json_response, session_id_of
from picoflow.http.rest.schemas import NoInput, PageSize, Remark
from picoflow.http.service import Service
from picoflow.http.views import ApprovalView, ReplyView


class ApprovalPage(Record):
    order: Literal["newest", "oldest"] = "newest"
    cursor: str | None = Field(
        default=None, description="With `order=oldest`, the `next` of the page before."
    )
    limit: PageSize = 100
    total: bool = Field(default=True, description="False spares the server from counting the other pages.")


class Approvals(Record):
    items: list[ApprovalView]
    next: str | None
    total: int | None = Field(
        description="How many wait for the caller, over all pages, unless `total=false`."
    )


class Decision(Record):
    decision: approvals.Decision
    note: Remark = ""
    args: dict[str, Any] | None = None
    bounds: dict[str, dict[Literal["min", "max", "in"], Any]] | None = None


def endpoints() -> list[Endpoint]:
    approval = "/sessions/{session_id}/approvals/{approval_id}"
    return [
        Endpoint("GET", "/approvals", list_approvals, ApprovalPage, Approvals),
        Endpoint("GET", approval, get_approval, NoInput, ApprovalReport),
        Endpoint("POST", approval, decide_approval, Decision, ReplyView),
    ]


async def list_approvals(service: Service, request: Request, query: ApprovalPage) -> Response:
    """The pending approvals that the caller may decide."""
    after = cursors.approval_in(query.cursor) if query.cursor else None
    found = await service.approvals.list_approvals(order=query.order, after=after, limit=query.limit + 1)
    items, goes_on = found[: query.limit], len(found) > query.limit
    cursor = cursors.after_approval(items[-1]) if goes_on and query.order == "oldest" else None
    total = None
    if query.total:
        total = await service.approvals.count() if after or goes_on else len(items)
    return json_response(Approvals(items=items, next=cursor, total=total))


async def get_approval(service: Service, request: Request, query: NoInput) -> Response:
    """What has become of one approval, and of its action."""
    approval_id = request.path_params["approval_id"]
    return json_response(await service.approvals.report(session_id_of(request), approval_id))


async def decide_approval(service: Service, request: Request, body: Decision) -> Response:
    """Approve, reject or revoke one approval."""
    approval_id = request.path_params["approval_id"]
    reply, revision = await service.approvals.decide(session_id_of(request), approval_id, **dict(body))
    return json_response(reply, revision=revision)
