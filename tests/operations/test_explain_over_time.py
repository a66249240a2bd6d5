"""What `explain` tells of timers, handovers, merged messages, rewinds, sub-flows and profiles."""

import re
from contextlib import suppress

import pytest

from picoflow import TurnFailed
from picoflow.operations.explain import explain
from tests.helpdesk import helpdesk
from tests.kit import OPERATOR, Gate
from tests.over_time.kit import started

SECRETS = "Zelda adleZ Quentin Xavier usrica ACIRSU jasmin Yolanda alex Anyone mistake 7946"


def without_ids(line):
    return re.sub(r" \([0-9a-f]{8,16}\)", "", line)


def told(session):
    """Each fact, as the kind of its commit, what happened, and the details."""
    return [
        without_ids(f"{moment.kind}: {fact.what}{f' | {fact.text}' if fact.text else ''}")
        for moment in explain(session, text=True).timeline
        for fact in moment.facts
    ]


def standing(session):
    return [without_ids(line) for line in explain(session, text=True).standing]


@pytest.mark.parametrize(
    "lines",
    [
        (
            'answer: timer remind was set for 2030-01-02 10:00:00 UTC | key remind, data {"nickname"',
            'timer: timer remind fired | {"nickname":"Quentin"}',
            "answer: timer nudge was set for 2030-01-02 10:01:00 UTC, unless the user writes | key nudge",
            "message: timer nudge was removed",
            "timer: timer broken will be tried again at 2030-01-02 11:00:04 UTC",
            "timer: timer broken was parked for an operator, after 3 failures",
            "resolve: an operator dropped timer broken | by op, with the note: For Zelda",
        ),
        (
            "answer: the session was handed over to the role agent",
            "takeover: a person took the session over | by alex",
            "message: it was only stored, because a person has the session",
            "post: a person said | Hello Zelda.",
            'handback: the session was handed back to the flow | by alex, with the note: Call\nZelda on "+44',
        ),
        (
            "message: it was only stored, because a later turn answers all that are stored",
            "message: on_message returned say, which the answer will follow | Not for Xavier.",
            "answer: this turn answered the messages of revisions 29 and 30",
            "answer: a failure closed the message of revision 32 unanswered",
        ),
        (
            "answer: a later rewind took this back",
            "rewind: the session was rewound to revision 31 | by op",
            "rewind: the user's message of revision 34 was taken back | note a mistake",
            "rewind: it was forced, so the model is told what did happen | The conversation was taken back",
        ),
        (
            "answer: entered verify.ask",
            "answer: sub-flow verify (verify@44-0) was entered, from step desk",
            "answer: state of verify | pin = usrica",
            "answer: timer verify.hurry was set for",
            "answer: sub-flow verify (verify@44-0) was left",
            "answer: timer verify.hurry was removed",
        ),
        (
            'answer: a change to the profile was saved | {"nickname":"Zelda"}',
            "profile: the change of revision 3 reached the profile",
            'answer: the profile was read | {"nickname":"Zelda"}',
        ),
    ],
    ids=["timers", "handover", "merging", "rewind", "sub-flow", "profile"],
)
def test_the_timeline_tells_each_feature_in_order(everything, lines):
    rest = iter(told(everything))
    assert [line for line in lines if not any(each.startswith(line) for each in rest)] == []


def test_no_commit_but_the_first_goes_untold(everything):
    assert [moment.revision for moment in explain(everything).timeline if not moment.facts] == [1]


def test_without_text_it_holds_nothing_that_anyone_wrote(everything):
    plain, full = (explain(everything, text=text).model_dump_json() for text in (False, True))
    assert [word for word in SECRETS.split() if word in plain or word not in full] == []
    assert explain(everything).standing[0].startswith("with a person")


def test_an_effect_is_traced_through_its_timer_to_the_message_that_set_it(everything):
    causes = [without_ids(cause.what) for cause in explain(everything).chains[0].causes]
    assert [each for each in causes if "asked" not in each][:6] == [
        "the user wrote",
        "a turn began, to answer what was stored",
        "later returned",
        "timer reorder was set",
        "timer reorder fired",
        "effect ship queued",
    ]


@pytest.mark.parametrize(
    ("revision", "line"),
    [
        (3, "the change of revision 3 is yet to reach the profile"),
        (10, "timer remind: due at 2030-01-02 10:00:00 UTC"),
        (27, "timer broken: parked for an operator, after 3 failures"),
        (30, "no answer yet to the messages of revisions 29 and 30; a worker tries at"),
        (36, "waiting for the user"),
        (52, "waiting for a person with the role agent, since 2030-01-02 13:00:00 UTC"),
        (53, "with alex, handed over since"),
        (63, "timer remind: due at 2030-01-02 14:00:00 UTC, and waits while the session is handed over"),
    ],
)
def test_it_says_what_the_session_waits_for(everything, revision, line):
    lines = standing(everything.at(revision))
    assert any(each.startswith(line) for each in lines), lines
    assert not any("cancellation" in each for each in lines)


async def test_it_tells_what_a_rewind_brought_back_and_what_a_fork_left_behind(engines, clock):
    engine = engines(helpdesk(on_busy="queue"), clock=clock)
    for text in ("later nudge 5", "remind a", "remind b", "verify"):
        inside = await engine.run("helpdesk", text, session_id="s", owner="ann")
    await engine.rewind("s", 2)
    await engine.rewind("s", inside.revision)
    lines = told(await engine.fork("s"))
    for line in (
        "message: timer remind was replaced",
        "rewind: timer nudge was brought back for 2030-01-02 09:00:05 UTC, unless the user writes",
        "rewind: the session was rewound to revision 5, at step verify.ask",
        "rewind: the user's message of revision 5 was brought back | verify",
        "rewind: sub-flow verify (verify@5-0) is current again, from step desk",
        "copy: timer remind was removed",
    ):
        assert any(each.startswith(line) for each in lines), line


@pytest.mark.parametrize(
    ("interrupt", "line"),
    [
        (lambda engine: engine.cancel("s"), "cancel: a stop closed the message of revision 2 unanswered"),
        (
            lambda engine: engine.take_over("s", by=OPERATOR),
            "takeover: the message of revision 2 went to a person",
        ),
    ],
)
async def test_it_tells_what_became_of_a_message_that_was_never_answered(engines, interrupt, line):
    gate = Gate()
    engine = engines(helpdesk(during=lambda ctx: gate.passing()))
    slow = await started(engine.run("helpdesk", "slow", session_id="s"), gate)
    await interrupt(engine)
    with suppress(TurnFailed):
        await slow
    assert line in told(await engine.get("s"))
