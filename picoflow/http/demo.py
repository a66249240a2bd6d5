"""The app behind `picoflow demo`. A visitor chooses who they are, so it must listen on loopback only."""

from starlette.applications import Starlette
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse
from starlette.routing import Route

from picoflow.document.records import Actor
from picoflow.engine import Engine
from picoflow.http.app import create_app

_ACTORS = {
    name: Actor(name, roles=[] if name == "guest" else [name]) for name in ("guest", "supervisor", "operator")
}
_SUGGESTIONS = {
    "maintenance": [
        "The heating is broken at North. Can someone come on Friday?",
        "A leaking tap at West, tomorrow",
    ],
    "hotel": ["Lisbon, 3 to 6 June, under €200 with a pool", "Two nights in Rome from Friday, with my dog"],
    "report": ["Send the sales report to ops@example.com"],
    "shop": ["I am ann@example.com, and my postcode is 10115"],
}


def create_demo(engine: Engine, *, offline: bool) -> Starlette:
    """Return the demo's app. `offline` tells its page that no real model is in use."""

    async def authenticate(request: Request) -> Actor | None:
        # This is a header and not a cookie, so that no other site's page can act as a visitor.
        return _ACTORS.get(request.headers.get("x-demo-actor", ""))

    app = create_app(engine, authenticate=authenticate, console=True)
    settings = {
        "demo": True,
        "offline": offline,
        "flows": {n: s for n, s in _SUGGESTIONS.items() if n in engine.flows},
    }
    app.router.routes[:0] = [
        Route("/", RedirectResponse("console/")),
        Route("/console/settings.json", JSONResponse(settings)),
    ]
    # Without this, a page could reach the demo by pointing its own host name at 127.0.0.1.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    return app
