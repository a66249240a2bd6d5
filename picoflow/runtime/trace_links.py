"""Tying an action's spans to the turn that proposed it, which may be another process's and days old."""

from collections.abc import Iterator

from picoflow.document.draft import Draft
from picoflow.document.snapshot import Snapshot
from picoflow.sessions.repository import SessionRepository
from picoflow.tracing import SpanId, is_tracing


def remember_span(draft: Draft, span: SpanId | None) -> None:
    """Store with a commit the span that made it, so that later spans can link to it."""
    if span:
        draft.trace_id, draft.input = span.trace_id, {**(draft.input or {}), "span_id": span.span_id}


async def spans_behind(
    repository: SessionRepository, snapshot: Snapshot, action_id: str | None
) -> list[SpanId]:
    """The spans in which an action was proposed and run. A reviewer's correction inherits its original's."""
    if not is_tracing():  # Finding them may read old commits.
        return []
    return await repository.read(snapshot, lambda _: list(_recorded_spans(snapshot, action_id)))


def _recorded_spans(snapshot: Snapshot, action_id: str | None) -> Iterator[SpanId]:
    action = snapshot.actions.get(action_id)
    revisions = {line.revision for line in action.trail} if action else set()
    while action and (proposal := snapshot.entry_at(action.trail[0].revision)).kind == "decision":
        approval = snapshot.actions.approval(proposal.input["approval_id"])
        action = snapshot.actions.get(approval.action_id) if approval else None
        if action is None or action.trail[0].revision >= proposal.revision:
            break
        revisions.add(action.trail[0].revision)
    for entry in map(snapshot.entry_at, sorted(revisions)):
        if entry.trace_id and (span_id := (entry.input or {}).get("span_id")):
            yield SpanId(entry.trace_id, span_id)
