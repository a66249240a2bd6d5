"""Every `python` and `sh` block in the docs is run, a page at a time."""

import ast
import inspect
import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from picoflow import Session
from tests import servers
from tests.kit import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def blocks(page):
    return re.findall(
        r"^```(python|sh)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page) and page != TUTORIAL], ids=lambda page: page.name
)
@pytest.mark.slow
async def test_the_examples_run(page):
    names = {"__name__": "docs"}
    for language, code in blocks(page):
        if language == "sh":
            done = subprocess.run(
                ["sh", "-ec", code], env={**os.environ, "PATH": PATH}, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stdout + done.stderr
        elif inspect.iscoroutine(
            result := eval(compile(code, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        ):
            await result


@pytest.mark.slow
def test_the_tutorial_prints_what_it_says():
    """Do as its reader does: save each file, run each command, and compare the output with the page."""
    port = servers.free_port()
    text = TUTORIAL.read_text(encoding="utf-8").replace("8000", str(port))
    found = re.findall(r"^```(python|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", text, re.M | re.S)
    assert len(found) == len(blocks(TUTORIAL))
    env = {**os.environ, "PATH": PATH, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}  # The reader has none.
    Path("variables").touch()
    server_logs = []
    with ExitStack() as server:
        for language, code, shown in found:
            comment, _, rest = code.partition("\n")
            if language == "python":
                is_addition, name = re.fullmatch(r"# (Add to the end of )?(\w+\.py)", comment).groups()
                with open(name, "a" if is_addition else "w", encoding="utf-8") as file:
                    file.write(code)
            elif comment == "# This runs until you press Ctrl-C.":
                server.close()
                log = Path(f"server-{len(server_logs)}.log")
                server_logs.append((log, shown))
                with log.open("w") as output:
                    options = {"env": env, "stdout": output, "stderr": output}
                    server.enter_context(servers.serving(shlex.split(rest), port, **options))
                with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client:
                    client.get("/healthz").raise_for_status()
                    if "picoflow demo" in rest:  # Its page opens a chat with no message.
                        guest = {"x-demo-actor": "guest"}
                        client.post("/sessions", json={"flow": "tables"}, headers=guest).raise_for_status()
            else:
                script = f"exec 2>&1; set -a; . ./variables\n{code}export -p > variables"
                done = subprocess.run(["sh", "-ec", script], env=env, stdout=subprocess.PIPE, text=True)
                assert done.returncode == 0 and is_shown_as(done.stdout, shown), code + done.stdout
    for log, shown in server_logs:
        assert is_shown_as(log.read_text(), f"{shown.strip()}…"), log.read_text()


def is_shown_as(output, shown):
    pattern = ".*".join(re.escape(part.strip()) for part in shown.split("…"))
    return re.fullmatch(pattern, output.strip(), re.DOTALL)


def test_the_first_flow_is_short_and_is_the_one_in_the_readme():
    example = ROOT / "examples/first_flow.py"
    assert (
        subprocess.check_output([sys.executable, example], text=True)
        == "Cancel order 7?\nOrder 7 is cancelled.\n"
    )
    assert len(example.read_text().splitlines()) < 30
    assert blocks(PAGES[0])[0][1] in example.read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text(encoding="utf-8"))
    ):
        found = page.parent / target if target else page
        assert found.exists(), target
        if anchor:
            assert anchor in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
                for title in re.findall(r"^#+ (.*)", found.read_text(encoding="utf-8"), re.MULTILINE)
            ]


def test_the_published_schema_is_the_models():
    def fields(schema):
        return {name: list(part["properties"]) for name, part in (schema["$defs"] | {"": schema}).items()}

    assert fields(json.loads((ROOT / "docs/session.schema.json").read_text())) == fields(
        Session.model_json_schema()
    )
