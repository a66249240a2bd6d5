import json
import os
import pty
import subprocess
import sys
from importlib.metadata import version

import pytest

from tests.kit import cli, environment

HOSTILE = "\x1b[2J\x1b]0;title\x07\x9b31m [bold red]markup[/]"


def test_a_hotel_conversation_carries_on_in_a_new_process(url):
    chat = ("chat", "hotel", "--session", "trip", "--store", url)
    assert (
        "Seven Gulls"
        in cli(*chat, stdin="\ufeffLisbon please\r\n\r\nJune 3rd to 6th, with a pool\r\n").stdout
    )
    output = cli(*chat, stdin="compare 1 and 2\nbook the second one\n").stdout
    assert "| 2 | Seven Gulls " in output
    assert "answer in words, or with /yes or /no" in output
    assert "Seven Gulls is booked. Your reference is H-1001." in cli(*chat, stdin="yes\n").stdout
    errors = cli(*chat, stdin="more\n", expect=1).stderr
    assert "completed" in errors and "To carry on" not in errors


def test_a_terminal_is_greeted_and_gets_outcomes_while_it_waits():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "picoflow.cli", "chat", "maintenance"]
    with subprocess.Popen(command, stdin=theirs, stdout=-1, stderr=-1, text=True, env=environment()) as chat:
        assert "offline demo" in chat.stdout.readline()
        os.write(ours, b"North tomorrow\n")
        assert next(line for line in chat.stdout if "supervisor's approval" in line)
        chat.send_signal(2)
        assert "To carry on" in (errors := chat.stderr.read())
    os.close(ours)
    os.close(theirs)
    assert "Traceback" not in errors and "Fatal" not in errors


def listed(*filters):
    return [found["id"] for found in json.loads(cli("sessions", "list", "--json", *filters).stdout)]


@pytest.mark.slow
def test_an_operator_goes_from_an_approval_to_a_purge(tmp_path):
    cli("chat", "maintenance", "--session", "s", stdin="North tomorrow\nI am ann@mail.test\n")
    (approval,) = json.loads(cli("approvals", "list", "--json").stdout)
    assert (listed("--pending"), listed("--errors"), listed("--older-than", "1h")) == (["s"], [], [])
    assert "supervisor" in cli("approvals", "approve", "s", approval["id"], expect=2).stderr
    assert "is queued" in cli("approvals", "approve", "s", approval["id"], "--role", "supervisor").stdout
    (tmp_path / "s.json").write_text(cli("sessions", "export", "s").stdout)
    assert "ann@mail.test" not in (tmp_path / "s.json").read_text()
    assert "ann@mail.test" in cli("sessions", "export", "s", "--raw").stdout
    assert "already exists" in cli("sessions", "import", "s.json", expect=2).stderr
    cli("sessions", "import", "s.json", "--id", "copy")
    cli("sessions", "fork", "s", "--revision", "2", "--id", "fork")
    assert cli("worker", "maintenance", "--once").stdout == "Did 2 pieces of work.\n"
    status, *_, last = cli("cancel", "s", "--end").stdout.splitlines()
    assert (status, last) == ("already_submitted", "open at this stop: nothing")
    assert "Booked" in cli("sessions", "show", "s").stdout
    assert "Booked" not in cli("sessions", "show", "s", "--revision", "2").stdout
    assert "Why effect book" in cli("explain", "s").stdout
    assert "North" not in cli("explain", "s.json", "--json").stdout
    assert "verified 3" in cli("sessions", "migrate", "sqlite:///picoflow.db", "sqlite:///new.db").stdout
    assert "Would delete 1" in cli("sessions", "purge", "--status", "cancelled", "--dry-run").stdout
    cli("sessions", "delete", "fork")
    assert sorted(listed()) == ["copy", "s"]
    cli("sessions", "purge", "--status", "cancelled")
    assert (listed(), len(listed("--store", "sqlite:///new.db"))) == (["copy"], 3)


def test_what_users_wrote_stays_text(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from picoflow import *\n"
        "flow = Flow('echo', sensitive=['txet'])\n"
        "act = flow.effect(name='act', approval=Approval(role='r'), depends_on=None)(lambda _, text: 0)\n"
        "flow.logic(name='only')(lambda ctx: ctx.propose(act, ctx.message) and say(ctx.message))\n"
        "engine = Engine([flow], store='sqlite:///picoflow.db')\n"
    )
    for command in (
        ("chat", "mine:engine", "--session", "s"),
        ("approvals", "list"),
        ("cancel", "s", "--reason", HOSTILE),
        ("sessions", "show", "s"),
        ("explain", "s"),
        ("sessions", "export", "s", "--raw"),
    ):
        output = cli(*command, stdin=HOSTILE).stdout
        assert "[bold red]markup[/]" in output
        assert not set("\x1b\x07\x9b") & set(output)
    assert "caf\\xe9" in cli("chat", "mine:engine", stdin="café", PYTHONIOENCODING="ascii").stdout
    assert '"txet"' in cli("sessions", "export", "s").stderr
    assert json.loads(output)["memories"]["main"]["messages"][0]["content"] == HOSTILE


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("chat hotle", 'Did you mean "hotel"'),
        ("chat json:nothing", 'has no "nothing"'),
        ("chat /srv/app.py:flow", "Run this in its folder"),
        ("chat ./json.py:nothing", 'has no "nothing"'),
        ("sessions list", "There is no store at"),
        ("sessions purge", "Say what to purge"),
        ("sessions purge --older-than month", "30d"),
        ("sessions import absent.json", "cannot be read"),
    ],
)
def test_a_mistake_gets_advice_and_creates_nothing(tmp_path, command, advice):
    assert advice in cli(*command.split(), expect=2).stderr
    assert list(tmp_path.iterdir()) == []


def at_counter(*lines, expect=0):
    chat = ("chat", "tests.counter:flow", "--session", "s")
    return cli(*chat, stdin="".join(f"{line}\n" for line in lines), expect=expect)


@pytest.mark.slow
def test_a_chat_shows_cards_and_each_summary_once_and_takes_words_or_a_command():
    how = "[answer in words, or with /yes or /no]"
    assert at_counter("find lamp", "cancel lamp", "yes", "cancel rug", "/no", "cancel vase").stdout.split(
        "\n"
    ) == [
        *('[card: {"item":"lamp","price":5}]', "Noted."),
        *("Noted.", "", "Cancel the lamp?", how, '[card: ["succeeded"]]', "Done."),
        *("Noted.", "", "Cancel the rug?", how, '[card: ["rejected"]]', "Noted."),
        *("Noted.", "", "Cancel the vase?", how, ""),
    ]
    resumed = at_counter("/yes", "wrap pot", "yes", "/yes", expect=1)
    assert resumed.stdout.split("\n") == [
        *("[Cancel the vase?]", how, '[card: ["succeeded"]]', "Done."),
        *("Noted.", "[Wrap the pot?]", '[wrap {"item":"pot"}]', "[confirm? yes or no]", "Done.", ""),
    ]
    assert "Nothing waits for your confirmation" in resumed.stderr
    approvals = json.loads(cli("sessions", "show", "s", "--json").stdout)["approvals"]
    assert ["answered_by_message" in each for each in approvals] == [True, False, False, False]
    assert 'assistant: [card: {"item":"lamp","price":5}]' in cli("sessions", "show", "s").stdout


@pytest.mark.slow
def test_two_reviewers_see_the_summary_and_the_count_and_neither_sees_an_escape_code():
    seen = [at_counter(f"find {HOSTILE}", f"refund {HOSTILE}").stdout]
    assert "[approved by 0 of 2]" in seen[0] and "--role supervisor --by NAME" in seen[0]
    (approval,) = json.loads(cli("approvals", "list", "--json").stdout)
    approve = ("approvals", "approve", "s", approval["id"], "--role", "supervisor", "--by")
    first = cli(*approve, "kim")
    assert "Approved by 1 of 2: kim. It has not run" in first.stdout and "worker" not in first.stderr
    seen += [first.stdout, cli("approvals", "list").stdout]
    assert "supervisor (1 of 2: kim)" in seen[-1] and "Refund the \\u001b[2J" in seen[-1]
    assert "already approved" in cli(*approve, "kim", expect=2).stderr
    seen.append(cli(*approve, "lee", "--app", "tests.counter:flow").stdout)
    assert "succeeded" in seen[-1] and "not run" not in seen[-1]
    seen += [cli("explain", "s").stdout, cli("sessions", "show", "s").stdout]
    assert not any(code in text for text in seen for code in "\x1b\x07\x9b")


def test_the_version_is_that_of_the_installed_release():
    assert cli("--version").stdout == f"picoflow {version('picoflow-engine')}\n"
