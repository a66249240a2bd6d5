"""Reading sessions for callers, who must never be handed what the cache holds."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import datetime

from picoflow.actions.approvals import may_decide
from picoflow.document.actions import ApprovalRequest
from picoflow.document.change import Change, Version
from picoflow.document.head import Head
from picoflow.document.records import Actor
from picoflow.document.session import Session
from picoflow.document.snapshot import Snapshot
from picoflow.errors import IncompatibleSession, InvalidDocument
from picoflow.exception_log import log_background_error
from picoflow.store import Query, Store, Summary, search_all


async def copy_of(snapshot: Snapshot) -> Session:
    commits = []
    for revision in range(1, snapshot.revision + 1):
        commits.append(snapshot.copy_of_records_at(revision))
        if revision % 50 == 0:
            await asyncio.sleep(0)  # let other sessions' streams through
    return Session.from_change(Change(Head.model_validate_json(snapshot.head.model_dump_json()), commits))


async def head_of(store: Store, summary: Summary) -> Head | None:
    """A fresh head for a search result, without its history. None if it is gone or cannot be read."""
    try:
        change = await store.load(summary.id, after=Version(summary.revision, summary.commit_id))
        if change and change.head.id != summary.id:
            raise InvalidDocument(f'Stored session "{summary.id}" is damaged: it holds another id.')
        return change.head if change else None
    except (IncompatibleSession, InvalidDocument) as error:
        log_background_error(summary.id, error)
        return None


async def pending_approvals(
    store: Store, now: datetime, by: Actor | None
) -> AsyncIterator[tuple[Head, ApprovalRequest]]:
    query = Query(pending_approval=True)
    if by:
        query = replace(query, tenant=by.tenant or "", owner=None if by.roles else by.id)
    async for summary in search_all(store, query):
        if head := await head_of(store, summary):
            for approval in head.approvals:
                waiting = approval.status == "pending" and now < approval.expires_at
                if waiting and (by is None or may_decide(head, approval, by)):
                    yield head, approval
