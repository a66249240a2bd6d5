"""The traffic and eval benchmarks, on conversations with a bicycle shop that are as odd as recorded ones."""

import json
from pathlib import Path

import pytest

from benchmarks import evals, traffic
from picoflow.models import history

pytestmark = [
    pytest.mark.xdist_group("litellm"),
    pytest.mark.filterwarnings("ignore:Item .* on TypedDict class:UserWarning"),
    pytest.mark.filterwarnings("ignore::pydantic.PydanticDeprecatedSince211"),
]
RIDER = json.dumps({"first_name": "Oona", "email": "oona@mail.test", "bikes": [{"id": "B7", "due": 12.5}]})


def user(text):
    return [{"role": "user", "content": text}]


def says(text):
    return [{"role": "assistant", "content": text}]


def calls(name, result, text=None, **args):
    """Every call has the same id."""
    call = {"id": "call_1", "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
    return [
        {"role": "assistant", "content": text, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "name": name, "content": result},
    ]


CONVERSATIONS = [
    [
        *user("My brakes squeal. I am Oona, oona@mail.test"),
        *calls("find_rider", RIDER, "Let me look.", user_id="oona_17"),
        *calls("think", "", thought="Brakes first."),
        *says("Could you please pick a day?"),
        *user("Friday, and drop Monday's"),
        *calls("book_service", "Error: Friday is full", day="Friday"),
        *calls("book_service", '{"slot": 4}', "Friday is full, so Saturday.", day="Saturday"),
        *calls("cancel_service", "", day="Monday"),
        *says("Done."),
        *user("###STOP###"),
    ],
    [
        *user("Which of your stands is free?"),
        *[message for number in range(26) for message in calls("check_stand", "[]", number=number % 9)],
        *says("None."),
        *user("Get me a person"),
        *calls("transfer", "Transfer successful"),
    ],
    [
        *user("Send the voucher twice"),
        *calls("send_voucher", "Sent.", amount=10),
        *calls("send_voucher", "Sent.", amount=10),
    ],
]


@pytest.fixture
def lines():
    system = {"role": "system", "content": "You run a bicycle workshop."}
    path = Path("traffic.jsonl")
    path.write_text("".join(json.dumps({"messages": [system, *each]}) + "\n" for each in CONVERSATIONS))
    return str(path)


@pytest.mark.parametrize("kind", ["sqlite", "mongo"])
@pytest.mark.slow
def test_odd_conversations_pass_every_check(lines, capsys, request, kind):
    assert traffic.main([lines, "--store", request.getfixturevalue(f"{kind}_url")]) == 0
    output = capsys.readouterr().out
    assert output.startswith("3 conversations, 6 turns, 34 calls, 5 of them writes")
    assert (output.count("3 of 3"), output.count("just the 1 that it touches")) == (12, 7)


@pytest.mark.slow
def test_a_request_that_is_not_the_recording_fails_the_run(capsys, sqlite_url, monkeypatch):
    Path("list.json").write_text(json.dumps([{"traj": CONVERSATIONS[2]}], indent=1))
    monkeypatch.setattr(history, "_with_outcomes_as_results", list)
    assert traffic.main(["list.json", "--store", sqlite_url]) == 1
    assert "0 of 1: the provider was sent the recorded conversation" in capsys.readouterr().out


@pytest.mark.parametrize(
    "text",
    [
        "",
        "{",
        '{"id": 1}',
        json.dumps({"traj": [{"role": "user"}]}),
        json.dumps({"traj": [*user("a"), {"role": "Bot"}]}),
    ],
)
def test_a_file_that_holds_no_conversations_is_refused(capsys, text):
    Path("bad.jsonl").write_text(text)
    with pytest.raises(SystemExit):
        traffic.main(["bad.jsonl"])
    assert "bad.jsonl or its tools cannot be read" in capsys.readouterr().err


@pytest.mark.slow
def test_evals_judge_odd_conversations_rightly(lines, capsys):
    assert evals.main([lines, "--plant", "1", "1", "1"]) == 0
    output = capsys.readouterr().out
    assert (output.count("3 conversations, 6 cases"), output.count("true: ")) == (2, 12)
    assert "which changes 2 turns" in output
