"""Bringing a loaded session up to date, before any of the application's code sees it."""

from functools import partial

from picoflow.actions.expiry import expire
from picoflow.document.schedule import EXPIRIES, due_work
from picoflow.document.snapshot import Snapshot
from picoflow.document.tracked_state import UnusedStates
from picoflow.flow.flow import Flow
from picoflow.sessions.compatibility import check_compatible, migrate, needs_migration
from picoflow.sessions.profiles import apply_profile_change
from picoflow.sessions.repository import SessionRepository


async def upgrade_and_expire(
    repository: SessionRepository, flow: Flow, snapshot: Snapshot, states: UnusedStates | None = None
) -> Snapshot:
    """The session, migrated to the flow's version and with whatever has run out of time expired.

    Each of the two is a commit of its own, made only when it is needed. Raises `IncompatibleSession` if the
    session does not fit the flow. The states that were read to find that out are put in `states`.
    """
    if snapshot.head.profile_change:  # The process that made it has not applied it, and may be gone.
        snapshot = await apply_profile_change(repository, snapshot)
    if needs_migration(snapshot.head, flow):
        snapshot, _ = await repository.commit_with_retry(snapshot, "migration", partial(migrate, flow=flow))
    read = check_compatible(snapshot.head, flow)
    if states is not None:
        states.update(read)
    if due_work(snapshot.head, repository.now(), *EXPIRIES):
        snapshot, _ = await repository.commit_with_retry(snapshot, "expiry", expire)
    # Either commit may have lost its race to a turn, whose change the next one must not carry into its own.
    return await apply_profile_change(repository, snapshot)
