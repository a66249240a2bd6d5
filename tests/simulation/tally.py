"""What a run did, and what it must have done for its silence to mean anything."""

from tests.simulation.app import APPROVALS
from tests.simulation.models import FAILURES

REQUIRED = {
    "operations": [
        *["run", "stream", "send", "post", "take_over", "hand_back", "decide", "resolve", "cancel"],
        *["rewind", "fork", "delete", "forget", "work", "serve", "close"],
        *["get", "profile", "sessions", "approvals"],
    ],
    "faults": [
        *["crash", "stall", "clock skew", "store outage", "request refused in an outage", "slow store"],
        *["lost acknowledgement from the store", "write that lands after its error"],
        *["lost acknowledgement to a caller", "caller that stops waiting", "request sent twice"],
        *["slow vendor", "lost answer from the vendor", "order that the vendor never gets"],
        *["order that the vendor declines", "reconcile that learns nothing", "failing check", "failing job"],
        *FAILURES,
    ],
    "outcomes": [
        *[f"booked: {name}" for name in APPROVALS],
        *[f"commit: {kind}" for kind in ("message", "answer", "event", "timer", "delivery", "profile")],
        *[f"commit: {kind}" for kind in ("reconcile", "resolve", "expiry", "migration", "retry", "rewind")],
        *[f"commit: {kind}" for kind in ("takeover", "post", "handback", "copy", "spend")],
        *[f"effect {status}" for status in ("unknown", "failed", "rejected", "revoked", "expired")],
        *[f"effect {status}" for status in ("superseded", "cancelled", "blocked")],
        *[f"job {status}" for status in ("succeeded", "failed", "cancelled")],
        *[f"stop: {status}" for status in ("confirmed", "requested", "outcome_unknown", "already_submitted")],
        *[f"commit to a session that is {status}" for status in ("completed", "cancelled", "expired")],
        *[f"reply from the {model}" for model in ("fallback", "judge", "summariser")],
        *[f"raised {error}" for error in ("BudgetExceeded", "SessionFull", "TurnCancelled", "RewindRefused")],
        *["claim in a sub-flow", "claim of a correction", "claim within bounds"],
        *["idempotent effect called again", "parked outcome", "parked timer", "messages merged"],
        *["history imported", "attachment", "card", "session deleted", "profile deleted"],
        *["session replayed", "lost revision check", "operation that overlaps another"],
    ],
}


def never_reached(tally):
    return [name for group, names in REQUIRED.items() for name in names if not tally[group, name]]


def total(tally, group):
    return sum(count for (its_group, _), count in tally.items() if its_group == group)


def table(tally):
    lines = []
    for group in REQUIRED:
        lines.append(group if group == "outcomes" else f"{group}: {total(tally, group):,}")
        lines += [f"{count:>12,}  {name}" for (its, name), count in sorted(tally.items()) if its == group]
    return "\n".join(lines)
