"""The hotel flow in a Flask view, through `engine.sync`.

flask --app examples.flask_app run
curl localhost:5000/chat/trip-1 -H 'Authorization: Bearer ann-token' --json '{"message": "Lisbon"}'
"""

import os

from flask import Flask, abort, request

from picoflow import Engine, NotAuthorized, PicoflowError
from picoflow_flows.hotel import hotel

USERS = {"Bearer ann-token": "ann", "Bearer bob-token": "bob"}  # look yours up instead

engine = Engine([hotel], store=os.environ.get("PICOFLOW_STORE", "sqlite:///picoflow.db"))
app = Flask(__name__)


@app.post("/chat/<session_id>")
def chat(session_id: str) -> dict[str, str]:
    user = USERS.get(request.headers.get("Authorization", "")) or abort(401)
    reply = engine.sync.run(
        "hotel",
        request.get_json().get("message"),
        session_id=session_id,
        owner=user,  # another owner's session is refused
        request_id=request.headers.get("Idempotency-Key"),
    )
    return {"text": reply.text, "status": reply.status}


@app.errorhandler(PicoflowError)
def refuse(error: PicoflowError) -> tuple[dict[str, str], int]:
    return {"code": error.code}, 404 if isinstance(error, NotAuthorized) else 409
