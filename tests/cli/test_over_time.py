"""The commands for handovers, rewinds, parked timers and profiles."""

import asyncio
import io
import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from picoflow import Engine, Session
from picoflow.cli import main
from picoflow.sessions.copies import save_copy
from tests.cli.test_commands import HOSTILE
from tests.helpdesk import flow, use_everything
from tests.kit import environment
from tests.over_time.kit import ALEX

APP = "tests.helpdesk:flow"


@pytest.fixture
def desk(clock):
    """A blocking engine on the command line's default store. Its clock is four hours behind."""
    clock.now = datetime.now(UTC) - timedelta(hours=4)
    engine = Engine([flow], store="sqlite:///picoflow.db", clock=clock).sync

    def say(*texts, session_id="s", owner="ann", **options):
        return [engine.run("helpdesk", t, session_id=session_id, owner=owner, **options) for t in texts][-1]

    engine.say = say
    yield engine
    engine.close()


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs a command in this process, and returns all that it printed."""

    def run(line, *more, stdin="", expect=0):
        monkeypatch.setattr(sys, "argv", ["picoflow", *line.split(), *map(str, more)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        with pytest.raises(SystemExit) as ended:
            main()
        printed = "".join(capsys.readouterr())
        assert (ended.value.code or 0) == expect, printed
        return printed

    return run


def test_an_agent_finds_takes_writes_in_and_hands_back_a_session(desk, command):
    desk.say("wrap it", "human", tenant="acme")
    desk.say("hi", session_id="calm")
    [_, waiting] = command("sessions list --handed-over").splitlines()
    assert (waiting.split()[0], *waiting.split()[-2:]) == ("s", "agent", "-")
    assert 'the role "agent"' in command("sessions take-over s --by alex", expect=2)
    assert command("sessions take-over s --by alex --role agent") == "alex has s.\n"
    assert command("sessions list --handed-over").split()[-2:] == ["agent", "alex"]
    assert [each["id"] for each in json.loads(command("sessions list --handed-over --json"))] == ["s"]
    for line in ("take-over s", "post s Hello", "hand-back s"):
        assert "Someone else" in command(f"sessions {line} --by bo --role agent", expect=2)
    command("sessions post s --by alex", HOSTILE)
    shown = command("sessions show s")
    assert "with alex, handed over since" in shown
    assert "assistant (alex): \\u001b[2J" in shown
    assert "\x1b" not in shown + command("explain s")
    handed_back = command("sessions hand-back s --by alex --note Wrapped.")
    assert handed_back.startswith("The flow has s again.\n  ") and "wrap" in handed_back
    session = desk.get("s")
    assert (session.handover, session.actions[0].status) == (None, "cancelled")
    assert "Wrapped." in session.messages[-1].content
    assert "not handed over" in command("sessions hand-back s --by alex", expect=2)
    assert command("sessions list --handed-over") == "No sessions match.\n"


def test_a_rewind_needs_force_to_pass_an_effect_and_show_leaves_out_what_it_took(desk, command):
    first = desk.say("one", tenant="acme").revision
    desk.say("ship it")
    refused = command("sessions rewind s", first, expect=2)
    assert '"ship" was started' in refused and "--force" in refused
    assert "revisions 1 to" in command("sessions rewind s 99", expect=2)
    assert f"Rewound s to revision {first}, at step desk" in command(
        "sessions rewind s --force --by op", first
    )
    assert desk.get("s").journal[-1].actor.id == "op"
    shown = command("sessions show s")
    assert ("user: one" in shown, "user: ship it" in shown) == (True, False)
    assert "2 more taken back by a rewind" in shown
    assert "user: ship it" in command("sessions show s --revision", first + 2)


@pytest.mark.parametrize(("resolution", "left"), [("failed", []), ("redeliver", [(0, False)])])
def test_a_parked_timer_is_found_and_settled(desk, command, clock, resolution, left):
    desk.say("later broken")
    [timer] = desk.get("s").timers
    assert "is not parked" in command("sessions resolve s", timer.id, resolution, expect=2)
    for _ in range(3):
        clock.advance(hours=1)
        desk.work()
    assert command("sessions list --needs-operator").splitlines()[1].startswith("s ")
    assert f"timer broken ({timer.id}): parked for an operator" in command("sessions show s")
    assert '"redeliver" to fire it again' in command("sessions resolve s", timer.id, "succeeded", expect=2)
    assert "--result is not JSON" in command("sessions resolve s x succeeded --result {", expect=2)
    command("sessions resolve s no-such-id", resolution, expect=2)
    assert ("picoflow worker" in command("sessions resolve s", timer.id, resolution)) == bool(left)
    assert [(each.failures, each.parked) for each in desk.get("s").timers] == left


def test_profile_and_forget_keep_to_one_owner_in_one_tenant(desk, command):
    desk.say("call_me nnA")
    desk.say("call_me einnA", session_id="far", tenant="acme")
    desk.say("call_me oB", session_id="bos", owner="bo")
    assert command("profile ann").split() == ["FIELD", "VALUE", "nickname", '"Ann"']
    assert json.loads(command("profile ann --tenant acme --json")) == {"nickname": "Annie"}
    for answer in ("", "no\n", "yesterday\n"):
        assert "Nothing was deleted" in command("forget ann", stdin=answer, expect=2)
    assert len(desk.sessions()) == 3
    assert 'Deleted 1 session and any profile of "ann" with no tenant' in command("forget ann", stdin="y\n")
    assert sorted(each.id for each in desk.sessions()) == ["bos", "far"]
    assert "no profile" in command("profile ann")
    assert "Deleted 0 sessions" in command("forget ann --yes")
    command("forget ann --tenant acme --yes")
    assert (desk.profile("ann", "acme"), desk.profile("bo")) == (None, {"nickname": "Bo"})


@pytest.mark.parametrize(
    "line", ["take-over s", "post s hi", "hand-back s", "rewind s 1", "resolve s x failed"]
)
def test_a_session_that_does_not_exist_is_named(desk, command, line):
    desk.say("hi", session_id="another")
    assert '"s"' in command(f"sessions {line}", expect=2)


def test_a_session_that_used_everything_is_shown_exported_and_imported(command, tmp_path):
    async def store():
        async with Engine([], store="sqlite:///picoflow.db") as engine:
            assert await engine.store.save((await use_everything()).to_change(), expected=None)
            await save_copy(engine.store, (await engine.get("s")).at(33), "fork", "early", engine.clock())

    asyncio.run(store())
    shown = command("sessions show s")
    assert 'state of verify: {"pin":"jasmin"}' in shown.replace('": "', '":"')
    assert "timer verify.hurry" in shown and "a mistake" not in shown
    assert "user (never answered): slow trouble" in command("sessions show early")
    (path := tmp_path / "s.json").write_text(exported := command("sessions export s"))
    assert "jasmin" not in exported and Session.from_json(exported).timers
    command("sessions import s.json --id copy")
    document = json.loads(exported)
    document["timers"][0]["scope"] = "nowhere"
    path.write_text(json.dumps(document))
    for line in ("sessions import s.json --id bad", "explain s.json"):
        assert "timers.0.scope" in command(line, expect=2)


@pytest.mark.slow
def test_chat_shows_a_person_a_timer_and_a_rewind_as_they_come(desk, clock):
    clock.now = datetime.now(UTC)
    desk.say("hi")
    arguments = [sys.executable, "-m", "picoflow.cli", "chat", APP, "--session", "s"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(arguments, env=environment(), **pipes) as chat:
        lines = []

        def until(words, typing=None):
            if typing:
                chat.stdin.write(f"{typing}\n")
            assert any(lines.append(line) or words in line for line in chat.stdout), lines

        until("Still there?", typing="later nudge")
        until("confirm?", typing="wrap it")
        until("picoflow sessions take-over s --role agent", typing="human")
        desk.take_over("s", by=ALEX)
        until("[alex has the conversation")
        desk.post("s", "Is it a gift?", by=ALEX)
        until("[alex] Is it a gift?")
        chat.stdin.write("yes\n/cancel\n")  # With a person there, "yes" is for them and approves nothing.
        until("[cancellation")
        desk.hand_back("s", by=ALEX)
        until("[the handover has ended]")
        session = desk.get("s")
        desk.rewind("s", 1, force=True)
        until("taken back to revision 1")
        until("You said bye", typing="bye")
        lines += chat.communicate(timeout=30)[0].splitlines()
    assert (session.transcript[-1].content, session.approvals[0].decided_by) == ("yes", None)
    assert (chat.returncode, sum("You said bye" in line for line in lines)) == (0, 1)
