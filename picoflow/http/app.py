"""`create_app`, which assembles the protocols' endpoints, the authentication and the background work."""

import asyncio
import functools
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from picoflow.document.records import Actor
from picoflow.engine import Engine
from picoflow.errors import InvalidInput
from picoflow.http import agui, ai_sdk
from picoflow.http.access import (
    Authenticate,
    AuthenticatedRequest,
    Authorize,
    ContextHook,
    DepsHook,
    call_hook,
)
from picoflow.http.endpoint import Endpoint
from picoflow.http.parsing import parse_input
from picoflow.http.problems import problem_response
from picoflow.http.rest import approvals, inspection, openapi, sessions
from picoflow.http.rest.exchange import json_response
from picoflow.http.rest.schemas import Health
from picoflow.http.service import RequestContext, Service
from picoflow.runtime.tasks import BackgroundTasks

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)


def all_endpoints() -> list[Endpoint]:
    """Return the endpoints of every protocol. Each of them requires authentication."""
    return [
        *sessions.endpoints(),
        *approvals.endpoints(),
        *inspection.endpoints(),
        *agui.endpoints(),
        *ai_sdk.endpoints(),
    ]


def create_app(
    engine: Engine,
    *,
    authenticate: Authenticate,
    authorize: Authorize | None = None,
    context: ContextHook | None = None,
    deps: DepsHook | None = None,
    work: bool = True,
    console: bool = False,
) -> Starlette:
    """Return an ASGI app that serves `engine`. Run it alone, or mount it in a Starlette or FastAPI app.

    Each of the four hooks may be sync or async.

    Args:
        engine: The engine to serve. When the app runs alone, it starts and closes the engine.
        authenticate: Gets the request, and returns an `Actor`, or None for a 401.
        authorize: Gets an `Access` that the built-in rules allow, and returns whether to let it through.
        context: Gets the request, and returns a new session's `context`.
        deps: Gets an owner's request, and returns `ctx.deps` for the tools that run within it. It is never
            stored, so effects and jobs get the engine's.
        work: Whether to run `engine.serve` in the background. When mounted, it begins at the first request.
        console: Whether to serve the approvals inbox, the handover queue and the inspector at `/console/`.

    Raises:
        InvalidInput: `authenticate` or `deps` is not a function.
    """
    if not callable(authenticate):
        raise InvalidInput("authenticate must be a function of the request that returns an Actor or None.")
    if deps is not None and not callable(deps):
        raise InvalidInput("deps must be a function of the request. Give fixed deps to the Engine instead.")
    endpoints = all_endpoints()
    request_tasks = BackgroundTasks()  # A request that changes a session goes on if its client leaves.
    worker: asyncio.Task[None] | None = None

    def ensure_worker() -> None:
        nonlocal worker
        if work and (worker is None or worker.done()):
            worker = asyncio.ensure_future(engine.serve(asyncio.Event()))

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with engine:
            ensure_worker()
            await asyncio.sleep(0)  # The worker must have begun, or closing the engine would not end it.
            yield
            await request_tasks.close()

    async def serve_endpoint(by_method: dict[str, Endpoint], request: Request) -> Response:
        auth = AuthenticatedRequest(request, await _identify(authenticate, request), authorize, context, deps)
        endpoint = by_method.get(request.method) or by_method["GET"]  # Starlette routes HEAD here too.
        parsed = await parse_input(
            request,
            endpoint.request_model,
            engine.limits,
            optional_body=endpoint.optional_body,
            has_history=endpoint.has_history,
        )
        return await endpoint.handler(Service(RequestContext(engine, auth, request_tasks)), request, parsed)

    async def serve_health(request: Request) -> Response:
        await engine.sessions(limit=1)  # This raises if the store does not answer.
        return json_response(Health())

    async def serve_openapi(request: Request) -> Response:
        return json_response(openapi.describe(endpoints, request.scope.get("root_path", "")))

    def route(path: str, serve: Callable[[Request], Awaitable[Response]], methods: list[str]) -> Route:
        async def endpoint(request: Request) -> Response:
            ensure_worker()  # A mounted app gets no lifespan events.
            try:
                return await serve(request)
            except Exception as error:
                # A Starlette handler for `Exception` cannot do this, because Starlette then raises the error
                # again. The server would log its message, which may quote a user, and drop the connection.
                return problem_response(error)

        return Route(path, endpoint, methods=methods)

    by_path: dict[str, dict[str, Endpoint]] = defaultdict(dict)
    for each in endpoints:
        by_path[each.path][each.method] = each
    routes: list[BaseRoute] = [
        route("/healthz", serve_health, ["GET"]),
        route("/openapi.json", serve_openapi, ["GET"]),
    ]
    for path, by_method in by_path.items():
        routes.append(route(path, functools.partial(serve_endpoint, by_method), list(by_method)))
    if console:
        files = _ConsoleFiles(directory=Path(__file__).with_name("console"), html=True)
        routes.append(Mount("/console", files))
    # The router raises its 404 and 405 outside any route, so Starlette's handler turns those into problems.
    handlers: dict[Any, Any] = {HTTPException: lambda _, error: problem_response(error)}
    return Starlette(routes=routes, lifespan=lifespan, exception_handlers=handlers)


async def _identify(authenticate: Authenticate, request: Request) -> Actor:
    actor = await call_hook(authenticate, request)
    if actor is None:
        raise HTTPException(401, "Sign in first.")
    if not isinstance(actor, Actor):
        raise TypeError(f"authenticate must return an Actor or None, not {type(actor).__name__}.")
    return actor


class _ConsoleFiles(StaticFiles):
    """The console's static files. They need no authentication, because all data comes from the endpoints."""

    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(*args, **kwargs)
        response.headers.update(
            {
                "Content-Security-Policy": _CONTENT_SECURITY_POLICY,
                "X-Content-Type-Options": "nosniff",
                "Cache-Control": "no-cache",
            }
        )
        return response
