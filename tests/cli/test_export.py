"""`sessions export --to`, which fills a folder."""

import asyncio
import json
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest
import typer

from picoflow import Engine, Flow, Session, TurnFailed
from picoflow.cli import app
from picoflow.operations.export import file_name, find_ids
from picoflow.store import Query, open_store
from picoflow.testing import FunctionModel
from tests.kit import cli

ODD_IDS = ["../up", "a/b", "A", "a", "a.json", "é", "è", "x" * 120, "x" * 121, "-"]


def echo():
    return Flow(
        "echo", model=FunctionModel(lambda r: ValueError() if r.messages[-1].content == "fail" else "Hi")
    )


async def fill(store, texts):
    (flow := echo()).step("only")
    async with Engine([flow], store=store) as engine:
        for session_id, text in texts.items():
            with suppress(TurnFailed):
                await engine.run("echo", text, session_id=session_id, owner=text[:3])


def ids_in(folder):
    return sorted(Session.from_json(path.read_bytes()).id for path in Path(folder).iterdir())


def test_every_id_gets_a_file_of_its_own_inside_the_folder():
    names = [file_name(each) for each in ODD_IDS]
    assert len({name.lower() for name in names}) == len(ODD_IDS)
    assert all(Path(name).name == name and name.isascii() and name[0] not in ".-" for name in names)


def test_export_has_every_filter_of_list():
    commands = typer.main.get_command(app).commands["sessions"].commands
    listing, exporting = (
        {flag for p in commands[name].params for flag in p.opts} for name in ("list", "export")
    )
    assert listing - exporting == {"--json"}


async def test_more_sessions_than_a_page_are_all_found():
    store = open_store("memory://")
    await fill(store, {f"s{number}": "fail" if number == 3 else "hello" for number in range(205)})
    assert len(await find_ids(store, Query(), None, {})) == 205
    assert await find_ids(store, Query(), 2, {}) == ["s204", "s203"]
    assert await find_ids(store, Query(last_turn_failed=True), None, {}) == ["s3"]


def test_filters_choose_and_files_are_redacted_unless_raw():
    asyncio.run(fill("sqlite:///picoflow.db", {"../up": "ann@mail.test", "A": "bob", "a": "fail"}))
    assert "3." in cli("sessions", "export", "--to", "new/all", "--newer-than", "7d").stdout
    assert ids_in("new/all") == ["../up", "A", "a"]
    assert not any("ann@mail.test" in path.read_text() for path in Path("new/all").iterdir())
    again = cli("sessions", "export", "--to", "new/all", "--owner", "ann", "--raw")
    assert "also has 2 .json files" in again.stderr
    assert "ann@mail.test" in Path("new/all", file_name("../up")).read_text()
    assert "No sessions match" in cli("sessions", "export", "--to", "none", "--pending").stdout


@pytest.mark.damages_the_store
def test_a_damaged_session_is_named_and_the_rest_are_exported():
    asyncio.run(fill("sqlite:///picoflow.db", {"good": "hello", "bad": "hello"}))
    with closing(sqlite3.connect("picoflow.db")) as database, database:
        database.execute("UPDATE picoflow_sessions SET head = ? WHERE id = 'bad'", [json.dumps({})])
    assert "bad" in cli("sessions", "export", "--to", "all", expect=1).stderr
    assert ids_in("all") == ["good"]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ([], "--to FOLDER"),
        (["s", "--errors"], "either"),
        (["--to", "picoflow.db"], "cannot be written"),
        (["", "--to", "all"], "is empty"),
    ],
)
def test_a_mistake_gets_advice(arguments, advice):
    asyncio.run(fill("sqlite:///picoflow.db", {"s": "hello"}))
    assert advice in cli("sessions", "export", *arguments, expect=2).stderr
