"""The flow that the corpus of format 1 was made with. It must go on meaning what it means.

The first release wrote the files, with: python -m tests.release.corpus FOLDER MONGODB_URL POSTGRESQL_URL
"""

import asyncio
import json
import sys
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

from picoflow import Actor, Approval, Attachment, Context, Engine, Flow, TurnFailed, goto, say
from picoflow.testing import FunctionModel, call

SESSIONS = ("running", "paused", "unknown", "cancelled")
REVIEWER = Actor("kim", roles=["supervisor"], tenant="acme")


class Basket(BaseModel):
    item: str = ""
    total: Decimal = Decimal(0)
    notes: dict[str, int] = {}


def reply(request):
    last = request.messages[-1]
    if request.step in ("summary", "judge") or last.role != "user":
        return f"{request.step} ok"
    verb, _, item = last.content.partition(" ")
    return OSError("down") if verb == "fail" else call(verb, item=item)


flow = Flow("corpus", state=Basket, model=FunctionModel(reply), sensitive=["item"])
browse = flow.step("browse", prompt=lambda ctx: f"Today is {ctx.now():%F}.", params={"temperature": 0})
judge = flow.step("judge", state=Basket)
flow.memory(window=6, summarize=True)
research = flow.job(name="research")(lambda ctx, item: {"a.b": item})
flow.on_event("paid")(lambda ctx, data: say("Paid", data=data))


@browse.tool
def pick(ctx: Context[Basket], item: str):
    ctx.state.item, ctx.state.total, ctx.state.notes = item, Decimal("9.50"), {"$a.b\0": 2**70}
    ctx.log.info("picked", item=item)
    ctx.propose(research, item)
    return goto(browse, {"id": ctx.new_id()})


@browse.tool(pure=True)
async def consider(ctx: Context[Basket], item: str):
    ctx.state_of(judge).item = item
    return await ctx.gather(ctx.run(judge, item), ctx.run(judge, "again"))


@browse.effect(
    approval=Approval(role="supervisor", editable=["item"]),
    depends_on=lambda basket: basket.item,
    exclusive=True,
)
def buy(ctx, item: str) -> str:
    ctx.deps.append(item)
    if item == "lost":
        raise ConnectionError("no answer")
    return f"bought {item}"


buy.reconcile(lambda ctx, item: "found")
buy.on_outcome(lambda ctx, outcome: say(outcome.action.result or outcome.status))


async def converse(engine, name):
    async def send(text, **options):
        return await engine.run(
            "corpus", text, session_id=name, owner="ann", tenant="acme", context={"plan": "pro"}, **options
        )

    await send(
        "pick tea 😀", request_id="first", attachments=[Attachment.from_bytes(b"x", media_type="image/png")]
    )
    await engine.work()
    with suppress(TurnFailed):
        await send("fail")
    await send("consider cake")
    await engine.send(name, "paid", {"amount": 3})
    await engine.post(name, "A person writes.", by=REVIEWER)
    if name != "running":
        (approval,) = (await send("buy tea")).approvals
    if name == "unknown":
        await engine.decide(
            name,
            approval.id,
            "approve",
            by=REVIEWER,
            args={"item": "lost"},
            bounds={"item": {"in": ["lost"]}},
        )
        await engine.work()
    if name == "cancelled":
        await engine.cancel(name, reason="left", by=REVIEWER, end=True)


async def record(folder, mongo, postgres):
    import asyncpg
    import pymongo
    from bson import json_util

    from picoflow.operations.migrate import migrate
    from tests.kit import ROOT, Clock

    folder.mkdir()
    async with Engine(
        [flow], store=f"sqlite:///{folder}/sessions.sqlite", deps=[], dispatch="worker", clock=Clock()
    ) as engine:
        for name in ("running", "paused", "cancelled", "unknown"):  # last, or work() would reconcile it
            await converse(engine, name)
            (folder / f"{name}.json").write_text((await engine.get(name)).to_json() + "\n", encoding="utf-8")
        for url in (mongo, postgres):
            async with Engine([], store=url) as other:
                await migrate(engine.store, other.store, lambda *_: None)
    with pymongo.MongoClient(mongo) as client:
        documents = client.get_default_database().sessions.find()
        lines = [json_util.dumps(each, json_options=json_util.CANONICAL_JSON_OPTIONS) for each in documents]
    (folder / "mongodb.jsonl").write_text("\n".join(lines) + "\n")
    connection = await asyncpg.connect(postgres)
    tables = {
        name: [dict(row) for row in await connection.fetch(f"SELECT * FROM {name}")]
        for name in ("picoflow_sessions", "picoflow_commits")
    }
    await connection.close()
    tables["schema"] = (ROOT / "stores/picoflow_stores/postgres.sql").read_text()
    (folder / "postgresql.rows").write_text(json.dumps(tables) + "\n")


if __name__ == "__main__":
    asyncio.run(record(Path(sys.argv[1]), *sys.argv[2:]))
