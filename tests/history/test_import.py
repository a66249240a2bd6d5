"""Importing a file of transcripts."""

import asyncio
import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from picoflow.cli import app as command_line
from picoflow.errors import InvalidInput, StoreUnavailable
from picoflow.operations.transcript_file import open_records
from picoflow.operations.transcripts import TranscriptImporter
from tests.history.kit import ORDER, app, desk, user
from tests.kit import PlainStore, cli

APP = "tests.history.kit:app"
RECORDS = [{"id": "a", "messages": [user("café\u2028")]}, {"id": 7, "messages": ORDER}]


def lines(*records):
    return "".join(
        f"{each if isinstance(each, str) else json.dumps(each, ensure_ascii=False)}\n" for each in records
    )


async def load(engine, content):
    (path := Path("chats")).write_bytes(content if isinstance(content, bytes) else content.encode())
    with open_records(path) as records:
        return [each async for each in TranscriptImporter(engine, app).run(records)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        lines(*RECORDS),
        "\n\n" + lines(*RECORDS).replace("\n", "\r\n \r\n").strip(),
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2),
        "[\n" + ",\n".join(map(json.dumps, RECORDS)) + "\n]",
        "[" + ",\n".join(map(json.dumps, RECORDS)) + "]",
        "\n".join(json.dumps(each, indent=1) for each in RECORDS),
    ],
    ids=["lines", "loose lines", "compact", "indented", "item a line", "wrapped", "as jq writes"],
)
async def test_each_layout_of_a_file_gives_the_same_sessions(engines, text, encoding):
    results = await load(engine := engines(app), text.encode(encoding))
    assert [(each.session_id, each.status) for each in results] == [("a", "imported"), ("7", "imported")]
    assert (await engine.get("a")).messages[0].content == "café\u2028"


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("value", [ORDER, [ORDER], {"messages": ORDER}, [{"traj": ORDER, "tags": ["a"]}]])
async def test_a_conversation_needs_no_record_around_it(engines, value, indent):
    [found] = await load(engine := engines(app), json.dumps(value, indent=indent))
    assert len((await engine.get(found.session_id)).messages) == len(ORDER)


async def test_a_small_value_on_a_line_of_its_own_does_not_make_json_look_like_json_lines(engines):
    text = """{
      "messages": [
        { "role": "user", "content": [
          { "type": "text", "text": "a" }
        ] }
      ]
    }"""
    assert [each.status for each in await load(engines(app), text)] == ["imported"]


async def test_a_record_gives_the_session_its_identity_and_other_fields_are_named(engines):
    record = {"session_id": "s", "owner": 12, "tenant": "t", "context": {"a": 1}, "score": 0}
    [found] = await load(engine := engines(app), lines(record | {"messages": [user("a")]}))
    session = await engine.get("s")
    assert (session.owner, session.tenant, session.context, session.revision) == ("12", "t", {"a": 1}, 1)
    assert found.warnings == ['A field of the record is not kept: "score".']


async def test_a_second_import_adds_only_what_is_new_even_without_ids(engines, store):
    engine, hello = engines(app, store=store), [user("hello")]
    first = await load(engine, lines(hello, hello, *RECORDS))
    await engine.run("desk", "b", session_id="a")
    second = await load(engine, lines([user("new")], *RECORDS, hello, hello))
    assert [each.status for each in first + second] == ["imported"] * 5 + ["already_there"] * 4
    assert (len(await engine.sessions()), (await engine.get("a")).revision) == (5, 2)


async def test_bad_records_are_reported_by_line_and_the_good_ones_are_kept(engines, store):
    engine = engines(app, other := desk(name="other")[0], store=store)
    await engine.run(other.name, "a", session_id="theirs", history=ORDER)
    bad = {
        '{"id": "cut", "messages": [{"role": "us': "not valid JSON, at column 37",
        '{"messages": [{"role": "bot"}]}': "messages[0].role",
        '{"messages": []}': "messages is empty",
        '{"role": "user", "content": "a"}': "one message",
        '{"text": "a"}': 'needs "messages"',
        "7": "must be an object",
        "[" * 100_000: "nested too deeply",
        json.dumps({"id": "", "messages": ORDER}): "id must be a string",
        json.dumps({"id": "theirs", "messages": ORDER}): 'is of flow "other"',
        '{"messages": [{"role": "user", "content": "\udce9"}]}': "not valid UTF-8",
    }
    clashes = [{"id": "a", "messages": ORDER}, RECORDS[0] | {"owner": "bob"}]
    text = lines(*bad, RECORDS[0], *clashes, RECORDS[1])
    results = await load(engine, text.encode(errors="surrogateescape"))
    expected = [*bad.values(), None, "did not begin with", "another owner", None]
    assert [each.line for each in results] == [*range(1, len(expected) + 1)]
    for found, words in zip(results, expected, strict=True):
        assert words in found.problem if words else found.status == "imported", found
    assert {each.id for each in await engine.sessions()} == {"theirs", "a", "7"}


async def test_a_json_list_that_is_cut_short_keeps_the_items_before_the_cut(engines):
    text = json.dumps(RECORDS, indent=2)
    good, cut = await load(engines(app), text[: text.index("old bot")])
    assert (good.line, good.item, good.status) == (2, 1, "imported")
    assert (cut.line, cut.status) == (text[: text.index("old bot")].count("\n") + 1, "refused")


async def test_of_two_records_with_one_id_the_first_wins_however_slow_its_save(engines):
    class SlowAtFirst(PlainStore):
        async def save(self, change, *, expected):
            for _ in range(50 if "first" in change.rows[0] else 0):
                await asyncio.sleep(0)
            return await super().save(change, expected=expected)

    text = lines(*[{"id": "a", "messages": [user(each)]} for each in ("first", "later")])
    results = await load(engines(app, store=SlowAtFirst()), text)
    assert [each.status for each in results] == ["imported", "refused"]


async def test_a_store_that_fails_ends_the_import_and_the_next_one_finishes_it(engines):
    class Failing(PlainStore):
        is_down = True

        async def save(self, change, *, expected):
            if self.is_down and change.head.id == "20":
                raise StoreUnavailable("It is down.")
            return await super().save(change, expected=expected)

    store, text = Failing(), lines(*[{"id": each, "messages": ORDER} for each in range(50)])
    with pytest.raises(StoreUnavailable):
        await load(engines(app, store=store), text)
    store.is_down = False
    results = await load(engine := engines(app, store=store), text)
    assert [results[at].status for at in (19, 20)] == ["already_there", "imported"]
    assert len(await engine.sessions(limit=100)) == 50


@pytest.mark.slow
async def test_the_command_imports_reports_and_leaves_sessions_that_replay(engines, sqlite_url):
    Path("chats.jsonl").write_text(lines(RECORDS[0], "{oops", RECORDS[1]), encoding="utf-8")
    command = ("sessions", "import", "--transcripts", "chats.jsonl", "--app", APP, "--store", sqlite_url)
    done = cli(*command, expect=1)
    assert done.stdout == "Imported 2, found 0 already there, and refused 1.\n"
    assert "chats.jsonl, line 2: This is not valid JSON" in done.stderr
    assert "In 1 of those imported: System and developer" in done.stderr
    again = json.loads(cli(*command, "--json", expect=1).stdout)
    assert [each["status"] for each in again] == ["already_there", "refused", "already_there"]
    await engines(app, store=sqlite_url).run("desk", "b", session_id="7")
    Path("7.json").write_text(cli("sessions", "export", "7", "--store", sqlite_url).stdout, encoding="utf-8")
    assert json.loads(cli("replay", "7.json", "--app", APP, "--json").stdout)["status"] == "same"


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ("", "Name either"),
        ("empty --transcripts empty", "Name either"),
        (f"empty --app {APP}", "go with --transcripts"),
        ("--transcripts empty", "needs --app"),
        (f"--transcripts empty --app {APP} --id a", "--id names one copy"),
        (f"--transcripts empty --app {APP} --flow desc", 'Did you mean "desk"'),
        (f"--transcripts empty --app {APP}", "holds no conversations"),
        (f"--transcripts absent --app {APP}", "cannot be read"),
    ],
)
def test_a_mistaken_command_says_what_is_wrong(arguments, error):
    Path("empty").touch()
    with pytest.raises(InvalidInput, match=error):
        CliRunner().invoke(command_line, f"sessions import {arguments}", catch_exceptions=False)


def test_the_help_names_both_ways_to_import():
    done = CliRunner().invoke(command_line, "sessions import --help")
    assert done.exit_code == 0
    for words in ("An exported session.", "--transcripts FILE", "--app", "--flow", "--id", "--json"):
        assert words in done.output
