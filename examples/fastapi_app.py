"""The hotel flow inside a FastAPI app that has its own authentication.

uvicorn examples.fastapi_app:app --workers 2
curl localhost:8000/chat/sessions -H 'Authorization: Bearer ann-token' --json '{"flow": "hotel"}'
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from starlette.requests import Request

from picoflow import Actor, Engine
from picoflow.http import create_app
from picoflow_flows.hotel import hotel

USERS = {"ann-token": Actor("ann"), "op-token": Actor("op", roles=["operator"])}  # look yours up instead


def authenticate(request: Request) -> Actor | None:
    """FastAPI's `dependencies=` do not reach a mounted app, so this is the only guard."""
    token = request.cookies.get("token") or request.headers.get("authorization", "").removeprefix("Bearer ")
    return USERS.get(token)


engine = Engine([hotel], store=os.environ.get("PICOFLOW_STORE", "sqlite:///picoflow.db"))
chat = create_app(engine, authenticate=authenticate, console=True)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    # A mounted app's lifespan does not run by itself. It starts the background work, and lets commits finish.
    async with chat.router.lifespan_context(chat):
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/chat", chat)
