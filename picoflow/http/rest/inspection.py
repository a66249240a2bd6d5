"""The REST routes on which an operator reads what a session has recorded."""

from collections.abc import Callable
from functools import partial

from pydantic import Field
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from picoflow.document.records import Record
from picoflow.document.session import Session
from picoflow.http import operator_views as views
from picoflow.http.endpoint import Endpoint
from picoflow.http.parsing import whole_number
from picoflow.http.rest import schemas
from picoflow.http.rest.exchange import json_response, session_id_of
from picoflow.http.service import Service
from picoflow.operations.explain import Explanation


class DocumentOptions(Record):
    redact: bool = False
    revision: int | None = Field(default=None, ge=1)


class PageOptions(Record):
    cursor: int | None = Field(default=None, ge=1, description="The `next` of the page before.")
    limit: schemas.PageSize = 50


def endpoints() -> list[Endpoint]:
    session, for_console = "/sessions/{session_id}", partial(Endpoint, "GET", promised=False)
    return [
        Endpoint("GET", f"{session}/document", get_document, DocumentOptions, Session),
        Endpoint("GET", f"{session}/explanation", get_explanation, schemas.NoInput, Explanation),
        for_console(f"{session}/overview", get_overview, schemas.NoInput, views.Overview),
        for_console(f"{session}/revisions", list_revisions, PageOptions, views.Revisions),
        for_console(session + "/revisions/{revision}", get_revision, schemas.NoInput, views.RevisionView),
        for_console(f"{session}/actions", list_actions, PageOptions, views.Trails),
        for_console(f"{session}/logs", list_logs, PageOptions, views.Logs),
    ]


async def get_document(service: Service, request: Request, query: DocumentOptions) -> Response:
    """For operators: the whole document."""
    session = await service.inspection.get_document(
        session_id_of(request), revision=query.revision, redacted=query.redact
    )
    return await run_in_threadpool(json_response, session, revision=session.revision)


async def get_explanation(service: Service, request: Request, query: schemas.NoInput) -> Response:
    """For operators: the timeline, and the causes of each action and error."""
    explanation, revision = await service.inspection.get_explanation(session_id_of(request))
    return await run_in_threadpool(json_response, explanation, revision=revision)


async def get_overview(service: Service, request: Request, query: schemas.NoInput) -> Response:
    """For operators: where the session stands, and what in it waits for them."""
    return await _respond_with(service, request, views.Overview.of)


async def list_revisions(service: Service, request: Request, query: PageOptions) -> Response:
    """For operators: the timeline, the newest first. `cursor` is the revision to begin with."""
    return await _respond_with(service, request, partial(views.Revisions.of, **dict(query)))


async def get_revision(service: Service, request: Request, query: schemas.NoInput) -> Response:
    """For operators: the state after one revision, and the prompt of each of its model calls."""
    revision = whole_number(request.path_params["revision"], "The revision")
    return await _respond_with(service, request, partial(views.RevisionView.of, revision=revision))


async def list_actions(service: Service, request: Request, query: PageOptions) -> Response:
    """For operators: each action with its trail and its approval, the newest first."""
    return await _respond_with(service, request, partial(views.Trails.of, **dict(query)))


async def list_logs(service: Service, request: Request, query: PageOptions) -> Response:
    """For operators: the session's log, the newest first."""
    return await _respond_with(service, request, partial(views.Logs.of, **dict(query)))


async def _respond_with(service: Service, request: Request, part_of: Callable[[Session], Record]) -> Response:
    part, revision = await service.inspection.get_part(session_id_of(request), part_of)
    return await run_in_threadpool(json_response, part, revision=revision)
