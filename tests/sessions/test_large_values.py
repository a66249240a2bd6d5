"""A large value is stored once, in a store and in an export, and code still sees it whole."""

import itertools
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from picoflow import Attachment, Flow, Limits, Session, TurnFailed, say
from picoflow.document import prompts
from picoflow.document.journal import PromptEdit
from picoflow.errors import InvalidDocument, InvalidInput, LimitExceeded, SessionFull
from picoflow.replay import redact
from picoflow.sessions.copies import save_copy
from picoflow.testing import FunctionModel
from picoflow_stores.memory import MemoryStore
from tests.kit import replay_here
from tests.sessions.kit import COLD, Metered, shop


def photo(size, seed=0):
    return Attachment.from_bytes(random.Random(seed).randbytes(size), media_type="image/png", name="a.png")


async def test_a_photo_is_stored_once_however_often_it_is_tried(engines, store, clock):
    engine, sent = engines(flow := shop(), store=(meter := Metered(store)), limits=COLD), photo(30_000)
    for _ in range(5):
        with pytest.raises(TurnFailed):
            await engine.run("shop", "fail", session_id="s", attachments=[sent], request_id="r")
    first = await engine.run("shop", "look", session_id="s", attachments=[sent, sent], request_id="again")
    assert (
        await engine.run("shop", "look", session_id="s", attachments=[sent, sent], request_id="again")
        == first
    )
    await engine.run("shop", "and now", session_id="s")
    assert flow.requests[-1].messages[0].attachments == (sent, sent)
    session = await engine.get("s")
    assert [each for message in session.messages for each in message.attachments] == [sent] * 7
    assert meter.moved["written"] < 2 * len(sent.data)
    assert session.to_json().count(sent.data) == 1
    assert Session.from_json(session.to_json()) == session
    copy = await save_copy(store, session, "fork", "copy", clock())
    assert await engine.get("copy") == copy
    await engine.run("shop", "in the copy", session_id="copy")
    assert flow.requests[-1].messages[0].attachments == (sent, sent)


@pytest.mark.slow
async def test_by_default_a_message_carries_a_photo_of_five_megabytes(engines, store):
    engine, sent = engines(flow := shop(), store=store, limits=COLD), photo(5 * 2**20)
    await engine.run("shop", "x" * 1_000_000, session_id="s", attachments=[sent])
    await engine.run("shop", "and now", session_id="s")
    assert flow.requests[-1].messages[0].attachments == (sent,)
    with pytest.raises(LimitExceeded, match="The message"):
        await engine.run("shop", "x" * 1_000_001, attachments=[photo(10)])
    with pytest.raises(LimitExceeded, match="attachment_bytes"):
        await engine.run("shop", "two", attachments=[sent, sent])


@pytest.mark.parametrize(
    ("limits", "name"),
    [(Limits(message_bytes=2_000), "message_bytes"), (Limits(attachment_bytes=2_000), "attachment_bytes")],
)
async def test_either_limit_bounds_attachments(engines, limits, name):
    engine = engines(shop(), limits=limits)
    assert (await engine.run("shop", "hi", attachments=[photo(1_000)])).text
    with pytest.raises(LimitExceeded, match=name):
        await engine.run("shop", "hi", attachments=[photo(2_000)])


async def test_no_model_is_paid_for_a_photo_that_cannot_fit_but_a_repeat_takes_no_room(engines):
    engine = engines(flow := shop(), limits=Limits(document_bytes=100_000))
    for _ in range(2):
        await engine.run("shop", "hi", session_id="s", attachments=[photo(45_000)])
    with pytest.raises(SessionFull):
        await engine.run("shop", "hi", session_id="s", attachments=[photo(45_000, seed=1)])
    assert len(flow.requests) == 2


async def test_a_caller_cannot_refer_to_a_stored_attachment(engines):
    with pytest.raises(InvalidInput, match="same_as"):
        await engines(shop()).run(
            "shop", "hi", attachments=[Attachment(media_type="a/b", data="", same_as="0")]
        )


RULES = " ".join(f"Rule {number}: be kind to {number * 7919 % 1000} people." for number in range(600))
CHANGING = {
    "the time at the top": lambda n: f"It is {n * 977}. {RULES}",
    "both ends and the middle": lambda n: f"{n} {RULES[:9000]} é😀{n * n} {RULES[9000:]} {-n}",
    "a text that repeats itself": lambda n: f"{n} {'Be kind. ' * 2200} {n}",
    "notes that grow": lambda n: RULES + "".join(f"\nNote {i * 31337}." for i in range(n)),
}


@pytest.mark.parametrize("write", CHANGING.values(), ids=CHANGING)
async def test_of_a_prompt_that_changes_a_little_only_the_change_is_stored(engines, write):
    turns = itertools.count()
    engine = engines(flow := shop(lambda ctx: write(next(turns))), limits=COLD)
    for _ in range(34):
        await engine.run("shop", "hi", session_id="s")
    cold = engines(flow, store=(meter := Metered(engine.store)), limits=COLD)
    moved = await meter.during(cold.run("shop", "hi", session_id="s"))
    assert (moved["written"] < 3_000, moved["commits_read"] <= 6, moved["reads"]) == (True, True, 2)
    session = await engine.get("s")
    assert [e.prompts[e.model_calls[0].prompt] for e in session.journal[1:]] == [*map(write, range(35))]
    assert len(session.to_json()) < len(write(0)) + 35 * 2_500
    assert (
        Session.from_json(json.dumps(json.loads(session.to_json()), sort_keys=True)).journal
        == session.journal
    )


async def test_prompts_that_take_turns_are_each_stored_once(engines, store):
    texts = itertools.cycle([RULES, RULES[::-1], f"{RULES} More."])
    engine = engines(shop(lambda ctx: next(texts)), store=store, limits=COLD)
    for _ in range(7):
        await engine.run("shop", "hi", session_id="s")
    assert [len(entry.prompts or ()) for entry in (await engine.get("s")).journal] == [0, 1, 1, 1, 0, 0, 0, 0]


async def test_edited_prompts_are_redacted_and_replayed_and_a_changed_base_is_named(engines):
    flow = shop(lambda ctx: f"{RULES} Serving {ctx.context['email']} at {ctx.now()}.")
    flow.sensitive = ["email"]
    engine = engines(flow)
    for text in ("hi", "buy tea", "count all"):
        await engine.run("shop", text, session_id="s", context={"email": "ann@example.org"})
    session = await engine.get("s")
    report = await replay_here(flow, session)
    assert (report.status, report.changed_prompts) == ("same", [])
    redacted = redact(session).to_json()
    assert ("ann@example" in redacted, redacted.count("Rule 7:")) == (False, 1)
    with pytest.raises(InvalidDocument, match="missing or was changed"):
        Session.from_json(session.to_json().replace("Rule 7:", "Rule seven:"))


@given(st.lists(st.sampled_from([RULES[:200], RULES[200:500], "é" * 90, "x", "\0😀"]), max_size=8), st.data())
def test_any_edit_gives_back_its_text(parts, data):
    base, text = "".join(parts), "".join(data.draw(st.permutations(parts * data.draw(st.integers(1, 2)))))
    if pieces := prompts._pieces(base, text):
        assert prompts._applied(PromptEdit(base="", pieces=pieces), base) == text
    assert pieces or text != base or len(text) < 40


def test_edits_that_rest_on_each_other_or_multiply_a_text_are_refused():
    stored = {"a": PromptEdit(base="b", pieces=("x",)), "b": PromptEdit(base="a", pieces=("x",)), "t": "text"}
    stored[doubled := prompts.prompt_key("texttext")] = PromptEdit(base="t", pieces=((0, 4), (0, 4)))
    for key in ("a", doubled):
        with pytest.raises(InvalidDocument):
            prompts.rebuild(key, stored.get)


@pytest.mark.parametrize("revisits", [False, True], ids=["shared", "an old one comes back"])
async def test_prompts_that_steps_share_or_return_to_are_rebuilt_from_a_few_commits(engines, revisits):
    def prompt(ctx):
        number = int(ctx.message)
        return f"It is {number - 5 if revisits and number % 2 else number}. {RULES}"

    flow = Flow("shop", model=FunctionModel(lambda request: "ok"))

    @flow.logic
    async def both(ctx):
        for step in steps[:: 1 if int(ctx.message) % 2 else -1]:
            await ctx.run(step, ctx.message)
        return say("done")

    steps = [flow.step(name, prompt=prompt) for name in ("one", "other")]
    engine = engines(flow, store=(meter := Metered(MemoryStore())), limits=COLD)
    costs = [await meter.during(engine.run("shop", str(number), session_id="s")) for number in range(70)]
    assert max(cost["reads"] for cost in costs) <= 9
    assert max(cost["written"] for cost in costs[4:]) < 4_000
    session = await engine.get("s")
    assert Session.from_json(session.to_json()) == session


@pytest.mark.parametrize("edit", [{"data": "AAAA"}, {"data": None, "url": "https://example.org/a.png"}])
async def test_a_repeat_that_was_given_content_by_hand_is_refused(engines, edit):
    engine = engines(shop())
    await engine.run("shop", "look", session_id="s", attachments=[photo(1_000)] * 2)
    document = json.loads((await engine.get("s")).to_json())
    document["memories"]["main"]["messages"][0]["attachments"][1] |= edit
    with pytest.raises(InvalidDocument, match=r"attachments\.1"):
        Session.from_json(json.dumps(document))


async def test_a_session_whose_journal_was_emptied_can_still_be_printed(engines):
    await (engine := engines(shop())).run("shop", "hi", session_id="s")
    session = await engine.get("s")
    session.journal.clear()
    assert json.loads(session.to_json())["memories"]["main"]["messages"][0]["content"] == "hi"
