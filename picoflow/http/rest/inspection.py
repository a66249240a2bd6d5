"""The REST routes on which an operator reads what a session has recorded."""

from pydantic import Field
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from picoflow.document.records import Record
from picoflow.document.session import Session
from picoflow.http.endpoint import Endpoint
from picoflow.http.rest import schemas
from picoflow.http.rest.exchange import json_response, session_id_of
from picoflow.http.service import Service
from picoflow.operations.explain import Explanation


class DocumentOptions(Record):
    redact: bool = False
    revision: int | None = Field(default=None, ge=1)


def endpoints() -> list[Endpoint]:
    session = "/sessions/{session_id}"
    return [
        Endpoint("GET", f"{session}/document", get_document, DocumentOptions, Session),
        Endpoint("GET", f"{session}/explanation", get_explanation, schemas.NoInput, Explanation),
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
