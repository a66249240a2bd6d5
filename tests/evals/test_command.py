"""`picoflow eval`, from an export to its summary, its JSON and its page."""

import asyncio
import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.evals.kit import GAS, RENT, exported, recorded
from tests.kit import cli, environment

pytestmark = pytest.mark.slow

EVAL = ("eval", "sessions", "--app", "tests.evals.app:flow", "--concurrency", "1")
ESCAPES = "\x1b[2J\x9b31m [bold red]markup[/]\nAgreement: 100%"
MINE = """
import asyncio, sys
from picoflow.testing import FunctionModel, call

eager = FunctionModel(lambda request: call("pay", to=request.messages[-1].content, amount=1), name="eager")

async def wait_at_the_second(request):
    if len(request.messages) > 1:
        print("waiting", file=sys.stderr, flush=True)
        await asyncio.Event().wait()
    return "Hello"

stuck = FunctionModel(wait_at_the_second)

def is_short(case):
    return len(case.replayed.text) < 50
"""


def export(*turns):
    Path("mine.py").write_text(MINE)
    exported(asyncio.run(recorded(*turns)))


def test_a_bundled_flow_goes_from_a_chat_to_a_verdict():
    cli("chat", "hotel", stdin="Lisbon, 3 to 6 June\nbook the first one\nyes\n")
    cli("sessions", "export", "--to", "week", "--flow", "hotel")
    Path("week/notes.txt").touch()
    done = cli("eval", "week", "--app", "hotel", "--concurrency", "1")
    assert done.stdout.startswith("3 cases: 3 agreed, 0 differed, 0 inconclusive.")
    assert "were left out: 1." in done.stderr


def test_the_summary_leads_with_both_sides_and_what_users_wrote_stays_text():
    export(ESCAPES, [RENT, GAS])
    options = ("--model", "mine:eager", "--check", "mine:is_short")
    output = cli(*EVAL, *options, "--html", "page.html", expect=1).stdout
    assert output.startswith("Differs in pay: 2 cases\n  s, revision 2\n    The user wrote: ")
    assert 'recorded: pay {"to":"landlord","amount":30.0,"urgent":false}' in output
    assert "[bold red]markup[/]" in output and not {"\x1b", "\x9b"} & set(output)
    assert [line[:16] for line in output.splitlines() if line.startswith("Agreement")] == ["Agreement: 0.0% "]
    assert "Differs in pay" in Path("page.html").read_text(encoding="utf-8")
    report = json.loads(cli(*EVAL, *options, "--json", "--min-agreement", "0").stdout)
    assert (report["version"], report["model"], report["agreement"]) == (1, "eager", 0)
    assert (report["cases"][0]["message"], report["cases"][0]["checks"]) == (ESCAPES, {"is_short": True})


def test_a_terminal_gets_a_progress_bar_and_sigterm_keeps_what_had_ended():
    export("Hi", "Again")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "picoflow.cli", *EVAL, "--model", "mine:stuck", "--json", "--html", "p"]
    with subprocess.Popen(command, stdout=-1, stderr=theirs, env=environment(TERM="xterm")) as process:
        os.close(theirs)
        shown = b""
        while b"waiting" not in shown or b"1/2" not in shown:
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGTERM)
        with suppress(OSError):  # A terminal whose other end has closed raises this.
            while more := os.read(ours, 4096):
                shown += more
        report = json.loads(process.stdout.read())
    os.close(ours)
    assert (process.returncode, len(report["cases"]), report["not_run"]) == (130, 1, 1)
    assert b"Traceback" not in shown and "Interrupted" in Path("p").read_text(encoding="utf-8")


def test_a_page_that_could_not_be_written_is_refused_before_any_cost():
    export("Hi")
    assert "--html cannot write" in cli(*EVAL, "--model", "mine:stuck", "--html", "no/p", expect=2).stderr


def test_a_models_name_is_refused_at_once_without_litellm():
    export("Hi")
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("import sys; sys.modules['litellm'] = None")
    path = os.pathsep.join([str(Path("site").resolve()), environment()["PYTHONPATH"]])
    done = cli(*EVAL, "--model", "openai/any", expect=2, PYTHONPATH=path)
    assert (done.stdout, 'needs the "litellm" extra' in done.stderr) == ("", True)
