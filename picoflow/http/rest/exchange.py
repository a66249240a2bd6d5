"""What every REST handler reads from a request and writes to a response."""

from typing import Any

from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response

from picoflow.document.json_values import check_name


def json_response(body: Any, status: int = 200, *, revision: int | None = None) -> Response:
    """Return `body` as JSON that no cache may keep. The session's `revision` becomes the ETag."""
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    if revision:
        headers["ETag"] = etag(revision)
    return Response(to_json(body), status, headers, "application/json")


def session_id_of(request: Request) -> str:
    return str(request.path_params["session_id"])


def idempotency_key_of(request: Request) -> str | None:
    key = request.headers.get("idempotency-key")
    return None if key is None else check_name(key, "Idempotency-Key")


def etag(revision: int) -> str:
    return f'"{revision}"'
