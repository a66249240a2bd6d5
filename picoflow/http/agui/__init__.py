"""The AG-UI protocol, which chat front ends speak. `service/chat` does the work, and this only translates.

In AG-UI's words, a *thread* is a session, a *run* is one request, and an *interrupt* is a pending approval.
A card is an *activity*.
"""

from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import Response

from picoflow.errors import MissingExtra
from picoflow.http.agui.events import AgentRun
from picoflow.http.agui.input import RunInput, read_input
from picoflow.http.endpoint import Endpoint
from picoflow.http.service import Service
from picoflow.http.service.chat import Chat


def endpoints() -> list[Endpoint]:
    return [Endpoint("POST", "/ag-ui/{flow}", run_agent, RunInput, None, has_history=True, streams=True)]


async def run_agent(service: Service, request: Request, body: RunInput) -> Response:
    """One AG-UI run. An approval that the caller may decide ends it with an interrupt."""
    chat = Chat(service, request.path_params["flow"], body.thread_id)
    try:
        from ag_ui import core
    except ImportError:
        raise MissingExtra("ag-ui") from None
    asked = read_input(body, chat.session_id)
    events = AgentRun(core, chat, body, asked).events(await chat.submit(asked.request))
    frames = ({"data": event.model_dump_json(by_alias=True, exclude_none=True)} async for event in events)
    return EventSourceResponse(frames, sep="\n", shutdown_grace_period=30)
