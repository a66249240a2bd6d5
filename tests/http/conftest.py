import asyncio
import json
import socket
import ssl
import sys
from contextlib import AsyncExitStack, contextmanager

import httpx
import pytest
import uvicorn
from sse_starlette.sse import AppStatus

from picoflow import Actor
from picoflow.http import create_app
from tests.kit import environment, eventually
from tests.servers import free_port, serving

# The servers speak plain HTTP. Without this, each client would read every root certificate.
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


async def authenticate(request):
    """The header is name/role/tenant."""
    name, role, tenant = [*request.headers.get("who", "").split("/"), "", ""][:3]
    return Actor(name, roles=[role] if role else [], tenant=tenant or None) if name else None


@pytest.fixture
async def serve():
    """Serves an engine from a real server on loopback, and gives a client for it."""
    async with AsyncExitStack() as stack:

        async def start(engine, app=None, **options):
            AppStatus.should_exit = False
            listener = socket.create_server(("127.0.0.1", 0))
            app = app or create_app(engine, authenticate=authenticate, **options)
            server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
            running = asyncio.ensure_future(server.serve([listener]))

            async def stop():
                server.should_exit = True
                await running

            await eventually(lambda: asyncio.sleep(0, server.started))
            stack.push_async_callback(stop)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            client = await stack.enter_async_context(
                httpx.AsyncClient(
                    base_url=url, headers={"who": "ann"}, timeout=30, trust_env=False, verify=_NO_CERTIFICATES
                )
            )
            client.stop = stop
            return client

        yield start


async def events_of(response):
    fields = {}
    async for line in response.aiter_lines():
        if line:
            fields.update([line.partition(": ")[::2]])
        elif "data" in fields:
            yield fields.get("event"), json.loads(fields.pop("data")), fields.get("id")


@contextmanager
def process(*command):
    """A server in a process of its own."""
    port = free_port()
    with serving([sys.executable, "-m", *command, "--port", str(port)], port, env=environment()) as running:
        running.url = f"http://127.0.0.1:{port}"
        yield running
