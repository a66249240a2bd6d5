"""Comparing each stored session with what its user was told, and with the vendor's own records."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from benchmarks.drill.clients import Answer, Clients, Conversation
from benchmarks.drill.deployment import Deployment
from benchmarks.drill.mongo_cluster import sessions_with_parts
from picoflow import Engine, Session
from picoflow.store import Query

_SETTLE_SECONDS = 120


@dataclass
class Report:
    """A part of the drill passes if it has no fault, and each kind of event has happened."""

    events: dict[str, int] = field(default_factory=dict)
    """Each of these must be above zero."""
    faults: dict[str, list[str]] = field(default_factory=dict)
    """Each of these lists where a check failed, and must be empty."""
    figures: dict[str, object] = field(default_factory=dict)
    """These decide nothing."""

    @property
    def problems(self) -> list[str]:
        missing = [f"never happened: {name}" for name, count in self.events.items() if not count]
        found = [f"{name}: {len(cases)}, such as {cases[0]}" for name, cases in self.faults.items() if cases]
        return missing + found


@dataclass(frozen=True)
class Evidence:
    """Three accounts of one conversation: the user's, the store's and the vendor's."""

    user: Conversation
    session: Session
    orders: list[str]

    def said(self, role: str) -> list[Answer]:
        """Return what one side said. A message whose turn failed is hidden, and was sent again."""
        shown = [each for each in self.session.messages if each.role == role and not each.hidden]
        return [Answer(each.revision, each.content) for each in shown if each.content]

    def commits(self, kind: str) -> int:
        return sum(entry.kind == kind and not entry.failed for entry in self.session.journal)


def messages_are_stored_once(case: Evidence) -> bool:
    stored, sent = [text for _, text in case.said("user")], list(case.user.sent.values())
    if case.user.flow == "merging":  # Messages that are sent together may be stored in any order.
        return sorted(stored) == sorted(sent)
    return stored == sent and case.session.state.get("heard") == list(case.user.sent)


def messages_are_answered_once(case: Evidence) -> bool:
    answered = [label for _, text in case.said("assistant") for label in text.split()[1:]]
    return sorted(answered) == sorted(case.user.sent)


def replies_are_those_stored(case: Evidence) -> bool:
    """A reply has a second paragraph if its call also ran an effect, and reported the outcome."""
    stored = case.said("assistant")
    for label, reply in case.user.answers.items():
        first, *others = reply.text.split("\n\n")
        by_then = [each.text for each in stored if each.revision <= reply.revision]
        if label not in first.split() or first not in by_then or by_then[-1] != [first, *others][-1]:
            return False
    return True


def a_repeat_gets_the_same_reply(case: Evidence) -> bool:
    return case.user.repeated_answer in (None, next(iter(case.user.answers.values())))


def timers_commit_once(case: Evidence) -> bool:
    wanted = sorted(case.user.sent) if case.user.flow == "timers" else []
    fired = sorted(case.session.state.get("fired", []))
    return fired == wanted and case.commits("timer") == len(wanted) and not case.session.timers


def no_effect_ran_twice(case: Evidence) -> bool:
    return len(case.orders) == len(set(case.orders))


def effects_are_accounted_for(case: Evidence) -> bool:
    """An effect that never reached the vendor may have failed, but only after its claim was lost."""
    actions = case.session.actions
    done = [each.args["label"] for each in actions if each.status == "succeeded"]
    lost = [each for each in actions if "unknown" in [line.status for line in each.trail]]
    failed = [each.args["label"] for each in lost if each.status == "failed"]
    return (
        set(done) == set(case.orders)
        and sorted(done + failed) == sorted(case.user.orders)
        and len(actions) == len(case.user.orders)
    )


CHECKS: dict[str, Callable[[Evidence], bool]] = {
    "turns lost or doubled": messages_are_stored_once,
    "messages not answered exactly once": messages_are_answered_once,
    "replies that are not those stored": replies_are_those_stored,
    "repeated requests with another reply": a_repeat_gets_the_same_reply,
    "timers not committed exactly once": timers_commit_once,
    "effects run twice": no_effect_ran_twice,
    "effects unaccounted for": effects_are_accounted_for,
}


def checks_that_miss_a_planted_fault(case: Evidence) -> list[str]:
    """Falsify a sound conversation with timers, once for each check. Return those that do not notice."""
    user, session = case.user, case.session
    last_turn_lost = replace(case, session=session.at(max(user.answers.values()).revision - 1))
    fired_twice = session.state | {"fired": session.state["fired"] * 2}
    planted = {
        messages_are_stored_once: last_turn_lost,
        messages_are_answered_once: last_turn_lost,
        replies_are_those_stored: last_turn_lost,
        a_repeat_gets_the_same_reply: replace(case, user=replace(user, repeated_answer=Answer(99, "heard"))),
        timers_commit_once: replace(case, session=session.model_copy(update={"state": fired_twice})),
        no_effect_ran_twice: replace(case, orders=case.orders * 2),
        effects_are_accounted_for: replace(case, orders=case.orders[1:]),
    }
    return [name for name, check in CHECKS.items() if check(planted[check])]  # type: ignore[index]


async def audit(deployment: Deployment, clients: Clients) -> tuple[Report, list[Evidence]]:
    """Wait for the workers to finish all that is due, and then check every conversation."""
    report, orders = Report(), defaultdict(list)
    async with Engine([], store=deployment.url) as engine:
        report.faults["sessions whose work never ended"] = await _settle(engine)
        stored = {each.id for each in await engine.store.search(Query(limit=1_000_000))}
        known = {each.session_id: each for each in clients.conversations}
        for order in await deployment.vendor.orders():
            orders[order["session"]].append(order["label"])
        cases = [Evidence(known[name], await engine.get(name), orders[name]) for name in stored & set(known)]
    report.faults["sessions lost or doubled"] = sorted(
        (stored | set(orders)) ^ set(known) | set(known) - stored
    )
    for name, check in CHECKS.items():
        report.faults[name] = [case.session.id for case in cases if not check(case)]
    sound = []
    for case in cases:
        if all(check(case) for check in CHECKS.values()):
            sound.append(case)
        else:  # The database goes with the drill, so keep what will explain the fault.
            (deployment.folder / f"{case.session.id}.json").write_text(case.session.to_json())
            (deployment.folder / f"{case.session.id}.txt").write_text(f"{case.user}\nOrders: {case.orders}")
    if sample := next((case for case in sound if case.user.flow == "timers" and case.orders), None):
        report.faults["checks that missed a planted fault"] = checks_that_miss_a_planted_fault(sample)
    report.events = _count_events(cases) | {"faults planted": len(CHECKS) if sample else 0}
    hook_runs = len(await deployment.hook_runs.orders())
    report.events["runs of a timer's hook that were not saved"] = hook_runs - report.events["timers"]
    if deployment.url.startswith("mongodb"):
        sealed, long = sessions_with_parts(deployment.url), {n for n in known if known[n].padding}
        converted = {case.session.id for case in cases if case.session.schema_version > 1}
        report.events["sessions sealed"] = len(sealed)
        report.faults["long sessions with no parts"] = sorted(long & converted - sealed)
    report.figures = {"longest wait, in seconds": round(clients.longest_wait, 1)}
    return report, cases


def unknown_effects(cases: Sequence[Evidence]) -> list[str]:
    """Return the ids of the effects whose outcome was unknown for a time."""
    actions = [action for case in cases for action in case.session.actions]
    return [each.id for each in actions if any(line.status == "unknown" for line in each.trail)]


async def _settle(engine: Engine) -> list[str]:
    """Wait until no session has work that will be due within the hour. Return those that still have."""
    deadline, query = time.monotonic() + _SETTLE_SECONDS, Query(due_by=datetime.now(UTC) + timedelta(hours=1))
    while (due := await engine.store.search(query)) and time.monotonic() < deadline:
        await asyncio.sleep(0.5)
    return [each.id for each in due]


def _count_events(cases: Sequence[Evidence]) -> dict[str, int]:
    closed = [entry.closed for case in cases for entry in case.session.journal if entry.closed]
    sizes = Counter(len(each.revisions) for each in closed if each.how == "answered")
    return {
        "messages": sum(len(case.user.sent) for case in cases),
        "orders at the vendor": sum(len(case.orders) for case in cases),
        "timers": sum(case.commits("timer") for case in cases),
        "messages merged": sum(size * count for size, count in sizes.items() if size > 1),
    }
