"""Putting the routes, the authentication and the background work together."""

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
from picoflow.http import agui, problems, views  # noqa: F401 (agui adds its route)
from picoflow.http.access import Authenticate, Authorize, Caller, ContextHook, call_hook
from picoflow.http.rest import openapi
from picoflow.http.rest import schemas as inputs
from picoflow.http.rest.routes import ENDPOINTS, Endpoint, answer
from picoflow.runtime.tasks import BackgroundTasks

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)


def create_app(
    engine: Engine,
    *,
    authenticate: Authenticate,
    authorize: Authorize | None = None,
    context: ContextHook | None = None,
    work: bool = True,
    console: bool = False,
) -> Starlette:
    """An app that serves `engine`. Each hook may be sync or async.

    Args:
        authenticate: Gets the request, and returns an `Actor`, or None for a 401.
        authorize: Gets an `Access` that the built-in rules allow, and returns whether to let it through.
        context: Gets the request, and returns a new session's `context`.
        work: Run `engine.serve` in the background. When mounted, that begins with the first request.
        console: Serve the approvals inbox and the inspector at `/console/`.
    """
    if not callable(authenticate):
        raise InvalidInput("authenticate must be a function of the request that returns an Actor or None.")
    serving: list[asyncio.Task[None]] = []

    requests = BackgroundTasks()  # A request that changes a session goes on if its client leaves.

    def keep_working() -> None:
        if work and (not serving or serving[0].done()):
            serving[:] = [asyncio.ensure_future(engine.serve(asyncio.Event()))]

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with engine:
            keep_working()
            await asyncio.sleep(0)  # so that it has begun, and closing the engine ends it
            yield
            await requests.close()

    async def handle(methods: dict[str, Endpoint], request: Request) -> Response:
        actor = await call_hook(authenticate, request)
        if actor is None:
            raise HTTPException(401, "Sign in first.")
        if not isinstance(actor, Actor):
            raise TypeError(f"authenticate must return an Actor or None, not {type(actor).__name__}.")
        endpoint = methods.get(request.method) or methods["GET"]
        given = await inputs.read(request, endpoint.takes, engine.limits)
        return await endpoint.handler(Caller(engine, request, actor, authorize, context, requests), given)

    async def health(request: Request) -> Response:
        await engine.sessions(limit=1)
        return answer(views.Health())

    async def description(request: Request) -> Response:
        return answer(openapi.describe(ENDPOINTS, request.scope.get("root_path", "")))

    def guarded(
        handler: Callable[[Request], Awaitable[Response]],
    ) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            keep_working()
            try:
                return await handler(request)
            except Exception as error:
                return problems.respond(error)

        return endpoint

    by_path: dict[str, dict[str, Endpoint]] = defaultdict(dict)
    for each in ENDPOINTS:
        by_path[each.path][each.method] = each
    routes: list[BaseRoute] = [
        Route("/healthz", guarded(health)),
        Route("/openapi.json", guarded(description)),
    ]
    routes += [
        Route(path, guarded(functools.partial(handle, ms)), methods=list(ms)) for path, ms in by_path.items()
    ]
    if console:
        routes.append(Mount("/console", _Console(directory=Path(__file__).with_name("console"), html=True)))
    return Starlette(
        routes=routes,
        lifespan=lifespan,
        exception_handlers={HTTPException: lambda _, error: problems.respond(error)},
    )


class _Console(StaticFiles):
    """The page holds no data: it gets all of it from the routes, as whoever is signed in."""

    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(*args, **kwargs)
        response.headers.update(
            {
                "Content-Security-Policy": _POLICY,
                "X-Content-Type-Options": "nosniff",
                "Cache-Control": "no-cache",
            }
        )
        return response
