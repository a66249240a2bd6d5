import json
import subprocess
import sys

import pytest

from picoflow import Session, TurnFailed
from picoflow.replay import redact, replay
from picoflow.testing import ScriptedModel
from picoflow_flows.hotel import hotel
from picoflow_flows.maintenance import maintenance
from picoflow_flows.report import report
from picoflow_flows.vendor import Vendor
from tests.kit import GUEST, KIM, cli, environment
from tests.providers import Says, serve_provider

APP = "tests.replay.app:flow"
TEA = 8


class Rigged:
    """Stands in for a vendor, and fails on any use."""

    def __getattr__(self, name):
        raise SystemExit("a real tool was entered")


@pytest.mark.parametrize(
    ("flow", "lines"),
    [
        (
            hotel,
            [
                "Porto, 3 to 6 June",
                "compare",
                "book 2",
                "Rome instead, I'm at ann@mail.test",
                "book 1",
                "book 2",
            ],
        ),
        (maintenance, ["North on Friday", "call me on 020 7946 0958", "South on Monday", "West, a leak"]),
        (
            report,
            ["Send the sales report to ann@mail.test", "recall it", "Send a cost report to bob@mail.test"],
        ),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
async def test_a_bundled_flow_replays_the_same_raw_or_redacted(engines, tmp_path, flow, lines):
    vendor = Vendor(flow.name, lose_responses=1)
    engine = engines(flow, deps=vendor, dispatch="worker")
    for index, text in enumerate(lines):
        await engine.run(flow.name, text, session_id="s", owner="guest")
        if index == len(lines) - 2:
            with pytest.raises(TurnFailed):
                await engines(flow, store=engine.store, model=ScriptedModel()).run(
                    flow.name, "oops", session_id="s"
                )
            await engine.cancel("s", reason="stop")
        for _ in "12":
            await engine.work()
    for approval in await engine.approvals():
        await engine.decide("s", approval.id, "approve", by=KIM if approval.role else GUEST)
        await engine.work()
        await engine.work()
    session, orders = await engine.get("s"), await vendor.orders()
    (tmp_path / "week").mkdir()
    for name, copy in (("raw", session), ("redacted", redact(session))):
        (tmp_path / f"week/{name}.json").write_text(copy.to_json())
    found = json.loads(
        cli(
            "replay", "week", "--app", flow.name, "--deps", "tests.replay.test_replay:Rigged", "--json"
        ).stdout
    )
    assert found["totals"] == {"same": 2}
    assert found["reports"][0]["compared"] == [entry.revision for entry in session.journal if entry.result]
    assert orders and await vendor.orders() == orders
    assert {"cancel", "reconcile"} <= {entry.kind for entry in session.journal}


def test_parallel_steps_errors_clocks_and_ids_are_served_from_the_record(session):
    assert [call.branch for call in session.journal[2].model_calls] == ["", "2.1", "1.1"]  # as they finished
    for copy in (session, redact(session)):
        found = replay(copy, app=APP)
        assert (found.status, found.changed_prompts) == ("same", []), str(found)
        assert found.stubbed == {"model": 10, "tool register": 1, "tool price": 3, "effect ship": 2}


@pytest.mark.parametrize(
    ("edit", "revision", "path", "recorded", "replayed"),
    [
        ("route", TEA, "step", "take", "other"),
        ("pure", TEA, "reply", "tea: 7", "tea: 8"),
        ("arguments", 3, "tool call with no record", ['price {"item":"coffee"}'], 'price {"item":"COFFEE"}'),
    ],
)
def test_changed_code_diverges_at_the_right_revision(exported, edit, revision, path, recorded, replayed):
    done = cli("replay", exported, "--app", APP, "--env", f"EDIT={edit}", "--json", expect=1)
    divergence = json.loads(done.stdout)["divergence"]
    assert divergence["revision"] == revision
    assert divergence["differences"][0] == {"path": path, "recorded": recorded, "replayed": replayed}


def test_a_file_whose_numbers_were_rewritten_replays_the_same(exported):
    exported.write_text(
        exported.read_text().replace('"pin": 42', '"pin": 42.0').replace('"cost": 0.0', '"cost": 0')
    )
    assert replay(exported, app=APP).status == "same"


def test_a_changed_prompt_is_reported_and_is_no_divergence(session):
    found = replay(session, app=APP, env={"EDIT": "prompt"})
    assert (found.status, found.changed_prompts) == ("same", ["take"])


def test_turns_from_before_a_migration_are_not_called_the_same(session):
    assert "could be compared" in replay(session, app=APP, env={"EDIT": "version"}).problem
    found = replay(session, app=APP, env={"EDIT": "version"}, say="coffee")
    assert Session.from_json(found.document).flow_version == 2


@pytest.mark.parametrize(
    ("options", "replayed"),
    [
        ({"stubs": "tests.replay.app:STUBS"}, "coffee: 99"),
        ({"live": ["price"], "deps": "tests.replay.app:DEPS"}, "coffee: 55"),
        ({"stubs": "tests.replay.app:FAILING"}, "Shipping unknown"),
        ({"stubs": "tests.replay.app:STUBS", "from_revision": TEA - 1}, "tea: 99"),
    ],
)
def test_other_answers_can_be_supplied(session, options, replayed):
    assert replay(session, app=APP, **options).divergence.differences[0].replayed == replayed


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"live": ["ship"]}, "never be made live"),
        ({"stubs": "tests.replay.app:SMUGGLED"}, "never be made live"),
        ({"stubs": "tests.replay.app:DISGUISED"}, "never be made live"),
        ({"live": ["prise"]}, 'Did you mean "price"'),
        ({"from_revision": 99}, "not 99"),
        ({"app": "hotel"}, 'of flow "shop"'),
        ({"app": "nowhere:flow"}, "cannot be imported"),
    ],
)
def test_what_cannot_be_done_is_unusable_and_says_why(session, options, problem):
    found = replay(session, **{"app": APP} | options)
    assert (found.exit_status, problem in found.problem) == (2, True)


def test_a_file_edited_by_hand_gains_a_revision_and_can_be_continued(exported):
    document = json.loads(exported.read_text())
    document["state"]["guest"] = "Link"
    exported.write_text(json.dumps(document))
    found = replay(exported, app=APP, say=["tea"], stubs="tests.replay.app:FAILING")
    continued = Session.from_json(found.document)
    assert continued.journal[document["revision"]].kind == "edit"
    assert continued.at(document["revision"]).state["guest"] == "Zelda"
    assert (found.branch[0].reply, continued.actions[-1].args["guest"]) == (
        "tea: 7\n\nShipping unknown",
        "Link",
    )
    assert replay(exported, app=APP, say=["never ordered"]).status == "diverged"


@pytest.mark.slow
def test_a_real_model_is_asked_through_the_parent(exported):
    with serve_provider() as provider:
        provider.script.append(Says("From the real model"))
        done = cli(
            *(
                "replay",
                exported,
                "--app",
                APP,
                "--from",
                2,
                "--say",
                "hello",
                "--model",
                "openai/gpt-4o-mini",
            ),
            OPENAI_API_BASE=provider.url,
            OPENAI_API_KEY="sk-test",
        )
    assert "From the real model" in done.stdout
    assert [message["role"] for message in provider.requests[0]["messages"]][-2:] == ["assistant", "user"]


@pytest.mark.slow
def test_a_written_test_pins_todays_code_with_a_redacted_fixture(exported, tmp_path):
    cli("replay", exported, "--app", APP, "--env", "EDIT=pure", "--write-test", "test_fix.py", expect=1)
    assert "Zelda" not in (tmp_path / "test_fix.json").read_text()

    def run():
        return subprocess.run(
            [sys.executable, "-m", "pytest", "test_fix.py"], env=environment(), capture_output=True
        ).returncode

    assert run() == 0
    (tmp_path / "test_fix.py").write_text(
        (tmp_path / "test_fix.py").read_text().replace("pure", "the fix, undone")
    )
    assert run() == 1
    cli("replay", exported, "--app", APP, "--env", "EDIT=arguments", "--write-test", "test_no.py", expect=2)
    assert not (tmp_path / "test_no.py").exists()


@pytest.mark.slow
def test_a_written_test_keeps_its_live_tools_live(exported, tmp_path):
    (tmp_path / "rates.py").write_text("RATE = 55")
    cli(
        "replay",
        exported,
        "--app",
        APP,
        "--live",
        "price",
        "--deps",
        "rates:RATE",
        "--write-test",
        "test_rate.py",
        expect=1,
    )
    (tmp_path / "rates.py").write_text("RATE = 700")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "test_rate.py"], env=environment(), capture_output=True, text=True
    )
    assert 'replayed: "coffee: 700"' in done.stdout


def test_a_folder_is_summed_up_and_a_broken_file_is_named(exported, tmp_path):
    (tmp_path / "broken.json").write_text(exported.read_text()[:500])
    output = cli("replay", tmp_path, "--app", APP, expect=2).stdout
    assert "2 sessions: 1 unusable, 1 same." in output
    assert "broken.json: This is not one session document in JSON" in output


def test_a_folder_warns_of_all_that_one_file_would(exported, tmp_path):
    (tmp_path / "notes.txt").write_text("")
    (tmp_path / "second.json").write_text(exported.read_text())
    done = cli("replay", tmp_path, "--app", APP, "--env", "EDIT=prompt")
    assert done.stdout.splitlines() == [
        "2 sessions: 2 same.",
        "Changed prompts, whose effect an eval can show: take in 2 of the sessions.",
        "Turns that fail: OSError in 2 of the sessions.",
    ]
    assert "were left out: 1." in done.stderr
