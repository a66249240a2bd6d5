import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.http.conftest import process
from tests.kit import environment

ANN = {"authorization": "Bearer ann-token"}


@pytest.fixture
def fastapi():
    with process("uvicorn", "examples.fastapi_app:app", "--workers", "2", "--log-level", "error") as server:
        yield f"{server.url}/chat"


@pytest.mark.slow
def test_it_works_mounted_in_fastapi_with_several_workers(fastapi):
    def post(path, **body):  # a new connection each time, so either worker may answer
        return httpx.post(fastapi + path, json=body, headers=ANN, timeout=60).raise_for_status().json()

    path = f"/sessions/{post('/sessions', flow='hotel')['session_id']}"
    for text in ("Lisbon", "tomorrow", "2 nights", "compare", "book 1"):
        reply = post(f"{path}/messages", message=text)
    assert "is booked" in post(f"{path}/approvals/{reply['approvals'][0]['id']}", decision="approve")["text"]
    assert httpx.get(fastapi + path).status_code == 401
    assert httpx.get(f"{fastapi}/openapi.json").json()["servers"] == [{"url": "/chat"}]
    assert "default-src 'none'" in httpx.get(f"{fastapi}/console/").headers["content-security-policy"]


@pytest.mark.slow
def test_it_works_alone_with_several_workers():
    with process("uvicorn", "examples.fastapi_app:chat", "--workers", "2", "--log-level", "error") as server:

        def create(_):
            return httpx.post(
                f"{server.url}/sessions",
                json={"flow": "hotel"},
                headers=ANN | {"idempotency-key": "k"},
                timeout=60,
            )

        with ThreadPoolExecutor(8) as pool:
            assert len({response.raise_for_status().text for response in pool.map(create, range(8))}) == 1


def test_it_works_in_a_flask_view():
    with process("flask", "--app", "examples.flask_app", "run") as server:
        replies = [
            httpx.post(f"{server.url}/chat/t", json={"message": text}, headers=ANN)
            for text in ("Rome", "tomorrow")
        ]
        stranger = httpx.post(
            f"{server.url}/chat/t", json={"message": "hi"}, headers={"authorization": "Bearer bob-token"}
        )
    assert replies[1].json()["text"].startswith("So far: Rome, from")
    assert stranger.status_code == 404


@pytest.mark.slow
def test_schemathesis_finds_no_500(tmp_path):
    with process("picoflow.cli", "demo") as server:
        guest = {"x-demo-actor": "operator"}
        reply = httpx.post(
            f"{server.url}/sessions",
            json={"flow": "hotel", "message": "Rome tomorrow, 2 nights"},
            headers=guest,
        ).json()
        reply = httpx.post(
            f"{server.url}/sessions/{reply['session_id']}/messages", json={"message": "book 1"}, headers=guest
        ).json()
        known = {
            "session_id": reply["session_id"],
            "approval_id": reply["approvals"][0]["id"],
            "action_id": reply["actions"][0]["id"],
        }
        settings = [f'"path.{name}" = "{value}"' for name, value in (known | {"flow": "hotel"}).items()]
        (tmp_path / "schemathesis.toml").write_text(
            "\n".join(["[parameters]", '"query.wait" = 0', *settings])
        )
        options = "-c not_a_server_error,response_schema_conformance --phases fuzzing -n 15 --seed 1"
        command = [
            sys.executable,
            "-c",
            "from schemathesis.cli import schemathesis; schemathesis()",
            "run",
            f"{server.url}/openapi.json",
        ]
        for only in (
            "--exclude-method",
            "--include-method",
        ):  # deleting comes last, so the rest find a session
            run = [*command, "-H", "x-demo-actor: operator", *options.split(), only, "DELETE"]
            done = subprocess.run(run, capture_output=True, text=True, env=environment())
            assert done.returncode == 0, done.stdout + done.stderr
        assert httpx.get(f"{server.url}/healthz", headers={"host": "elsewhere.example"}).status_code == 400
