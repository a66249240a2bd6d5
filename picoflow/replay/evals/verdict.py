"""Deciding whether a case differs. Only effects, the step and the status count, and never the wording."""

from collections.abc import Iterator

from picoflow.replay.evals.arguments import without
from picoflow.replay.evals.case import Finding
from picoflow.replay.evals.sides import LEFT_WAITING, Decisions


def findings(recorded: Decisions, replayed: Decisions, *, finished: bool) -> list[Finding]:
    """List the differences. A run that has not `finished` is judged only on what it has done so far."""
    found = [*_in_proposals(recorded, replayed, finished), *_in_answers(recorded, replayed, finished)]
    before, after = recorded.side, replayed.side
    if finished and before.step is not None:
        if before.step != after.step:
            found.append(Finding(kind="step", recorded=before.step, replayed=after.step))
        if before.status != after.status:
            found.append(Finding(kind="status", recorded=before.status, replayed=after.status))
    return found


def _in_proposals(recorded: Decisions, replayed: Decisions, finished: bool) -> Iterator[Finding]:
    before, after = recorded.side.proposals, replayed.side.proposals
    dropped = without(before, after)
    for added in without(without(after, before), recorded.attempted):
        if instead_of := next((call for call in dropped if call.name == added.name), None):
            dropped.remove(instead_of)
            yield Finding(kind="changed", effect=added.name, recorded=instead_of.args, replayed=added.args)
        else:
            yield Finding(kind="added", effect=added.name, replayed=added.args)
    if finished:
        yield from (Finding(kind="dropped", effect=call.name, recorded=call.args) for call in dropped)


def _in_answers(recorded: Decisions, replayed: Decisions, finished: bool) -> Iterator[Finding]:
    """Taking "yes" for consent proposes nothing, and yet it decides whether an effect runs."""
    for action_id, (call, after) in replayed.answers.items():
        _, before = recorded.answers.get(action_id, (call, LEFT_WAITING))
        if before != after and (finished or after != LEFT_WAITING):
            yield Finding(kind="answered", effect=call.name, recorded=before, replayed=after)
