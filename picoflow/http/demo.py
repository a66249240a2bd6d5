"""The app behind `picoflow demo`. A visitor chooses who they are, so it must listen on loopback only."""

from contextlib import suppress
from itertools import chain, count

from starlette.applications import Starlette
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse
from starlette.routing import Route

from picoflow.document.records import Actor
from picoflow.engine import Engine
from picoflow.errors import StoreUnavailable
from picoflow.flow.functions import ActionDefinition, Approval
from picoflow.http.app import create_app
from picoflow.operations.loader import bundled_flows, load_app

# An operator may take over any session, whichever role its handover asks for.
_ACTORS = {"guest": Actor("guest"), "operator": Actor("operator", roles=["operator"])}
_SUPERVISOR = "supervisor"
_SUGGESTIONS = {
    "maintenance": [
        "The heating is broken at North. Can someone come on Friday?",
        "A leaking tap at West, tomorrow",
    ],
    "hotel": ["Lisbon, 3 to 6 June, under €200 with a pool", "Two nights in Rome from Friday, with my dog"],
    "report": ["Send the sales report to ops@example.com"],
    "shop": [
        "I am ann@example.com, and my postcode is 10115",
        "Where is A-1003?",
        "Cancel A-1001",
        "Return A-1005",
        "Talk to a person",
    ],
}


def create_demo(engine: Engine, *, offline: bool) -> Starlette:
    """Return the demo's app. `offline` tells its page that no real model is in use."""
    settings = {"demo": True, "offline": offline, "flows": _suggestions(engine)}
    reviewer = _SUPERVISOR

    async def serve_settings(request: Request) -> JSONResponse:
        # The page asks for these as it loads. So where several must approve, a reload brings the next person.
        nonlocal reviewer
        with suppress(StoreUnavailable):  # The page must load, so that it can say that the store is down.
            reviewer = await _next_reviewer(engine)
        return JSONResponse(settings)

    async def authenticate(request: Request) -> Actor | None:
        # This is a header and not a cookie, so that no other site's page can act as a visitor.
        name = request.headers.get("x-demo-actor", "")
        if name == _SUPERVISOR:
            return Actor(reviewer, roles=await _reviewer_roles(engine))
        return _ACTORS.get(name)

    app = create_app(engine, authenticate=authenticate, console=True)
    app.router.routes[:0] = [
        Route("/", RedirectResponse("console/")),
        Route("/console/settings.json", serve_settings),
    ]
    # Without this, a page could reach the demo by pointing its own host name at 127.0.0.1.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    return app


def _suggestions(engine: Engine) -> dict[str, list[str]]:
    """Return what to suggest for each flow. A user's own gets nothing, whatever its name."""
    bundled = {
        name: texts
        for name, texts in _SUGGESTIONS.items()
        if name in engine.flows and name in bundled_flows() and engine.flows[name] is load_app(name)
    }
    return bundled | {name: [] for name in engine.flows if name not in bundled}


def approval_rules(engine: Engine) -> list[Approval]:
    """Return the approval of each effect that has one. An MCP server's effects are not known ahead."""
    flows = [inner for flow in engine.flows.values() for inner in flow.with_inner_flows()]
    actions = [each for flow in flows for each in flow.functions() if isinstance(each, ActionDefinition)]
    return [each.approval for each in actions if each.approval]


async def _reviewer_roles(engine: Engine) -> list[str]:
    """Return every role that an approval of these flows names."""
    roles = {rule.role for rule in approval_rules(engine)}
    if any(inner.servers() for flow in engine.flows.values() for inner in flow.with_inner_flows()):
        roles |= {each.role for each in await engine.approvals()}
    return sorted({_SUPERVISOR, *filter(None, roles)})


async def _next_reviewer(engine: Engine) -> str:
    """Return the first of "supervisor", "supervisor 2" and so on with no approval that still waits."""
    taken = {each.id for approval in await engine.approvals() for each in approval.approvers}
    names = chain([_SUPERVISOR], (f"{_SUPERVISOR} {number}" for number in count(2)))
    return next(name for name in names if name not in taken)
