"""Deciding whether a case differs. Only effects, the step and the status count, and never the wording."""

from collections.abc import Iterator

from picoflow.replay.evals.case import Finding
from picoflow.replay.evals.sides import LEFT_WAITING, Decisions, Proposal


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


def _in_proposals(recorded: Decisions, replayed: Decisions, finished: bool) -> list[Finding]:
    found = list(_compare(recorded.proposals, replayed.proposals, recorded.attempted, finished))
    if found or not finished:
        return found
    # The same proposals lead to other effects if only one side withdrew one of them again.
    before, after = ([each for each in side.proposals if not each.withdrawn] for side in (recorded, replayed))
    return list(_compare(before, after, recorded.attempted, finished))


def _compare(
    before: list[Proposal], after: list[Proposal], attempted: list[Proposal], finished: bool
) -> Iterator[Finding]:
    dropped = _without(before, after)
    for added in _without(after, [*before, *attempted]):
        name, args = added.name, added.call.args
        if instead_of := next((each for each in dropped if each.name == name), None):
            dropped.remove(instead_of)
            yield Finding(kind="changed", effect=name, recorded=instead_of.call.args, replayed=args)
        else:
            yield Finding(kind="added", effect=name, replayed=args)
    if finished:
        yield from (Finding(kind="dropped", effect=each.name, recorded=each.call.args) for each in dropped)


def _without(proposals: list[Proposal], others: list[Proposal]) -> list[Proposal]:
    """Return what is left when each of `others` has cancelled out one proposal that equals it."""
    left = list(proposals)
    for other in others:
        if other in left:
            left.remove(other)
    return left


def _in_answers(recorded: Decisions, replayed: Decisions, finished: bool) -> Iterator[Finding]:
    """Taking "yes" for consent proposes nothing, and yet it decides whether an effect runs."""
    for action_id, (name, after) in replayed.answers.items():
        _, before = recorded.answers.get(action_id, (name, LEFT_WAITING))
        if before != after and (finished or after != LEFT_WAITING):
            yield Finding(kind="answered", effect=name, recorded=before, replayed=after)
