"""Between a whole session and the *packed* form in which format 2 is stored.

In a whole session the head has every action, approval and stop, and each record holds its own values. In the
packed form the head keeps only what is in play and has an outline, the rest is in the commits' archives, and
a large value is stored once. The journal's patches are the same in both, and apply to the whole head.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from picoflow.document import attachments, prompts
from picoflow.document.action_index import ActionIndex, length_of, merged, numbered
from picoflow.document.change import Change
from picoflow.document.head import Head
from picoflow.document.journal import Archive, CommitRecords, JournalEntry, PromptEdit
from picoflow.document.json_values import size_of
from picoflow.document.outline import LISTS, Kept, Outline, PromptChain
from picoflow.errors import InvalidDocument


def trim(head: Head, also_archive: Collection[str] = ()) -> tuple[dict[str, Any], dict[str, object]]:
    """Take out of `head` all that is no longer in play.

    Return the fields of an `Archive` with what left and with the items whose ids are in `also_archive`, and
    the fields of the outline that describe what stayed.
    """
    left: dict[str, dict[int, Any]] = {}
    fields: dict[str, object] = {}
    if not (head.actions or head.approvals or head.stops):
        return left, fields
    stop_count, ids = head.stop_count, ActionIndex(head).ids_to_keep()
    for name in LISTS:
        count, items = length_of(head, name), numbered(head, name)
        # Of the stops, only the latest is needed.
        kept = {
            at: each for at, each in items.items() if (at == count - 1 if name == "stops" else each.id in ids)
        }
        fields[name] = Kept(count=count, positions=tuple(kept))
        if archived := {
            at: each
            for at, each in items.items()
            if at not in kept or getattr(each, "id", "") in also_archive
        }:
            left[name] = archived
        if len(kept) < len(items):
            setattr(head, name, list(kept.values()))
    return left, fields | {"earlier_stop_count": stop_count - sum(stop.times for stop in head.stops)}


def with_whole_lists(head: Head, archives: Sequence[Archive]) -> Head:
    """Undo `trim`, given every archive. Raises `InvalidDocument` if they lack an item."""
    if head.outline is None:
        return head
    lists: dict[str, Any] = {name: merged(head, name, archives) for name in LISTS}
    for name in LISTS:
        if len(lists[name]) != length_of(head, name):
            raise InvalidDocument(f'Stored session "{head.id}" is damaged: it lacks some of its {name}.')
    return head.model_copy(update={**lists, "outline": None})


def with_entry(commit: CommitRecords, entry: JournalEntry, **others: object) -> CommitRecords:
    return commit.model_copy(update={"journal": (entry,), **others})


def with_prompt_edits(journal: Iterable[JournalEntry]) -> tuple[list[JournalEntry], dict[str, PromptChain]]:
    """Return a whole journal with its prompts as edits where that saves space, and each step's chain."""
    packed, chains, stored = [], dict[str, PromptChain](), dict[str, str | PromptEdit]()
    for whole in journal:
        entry, chains = prompts.with_edits(whole, chains, stored.get)
        if whole.prompts:
            stored |= {**(entry.prompts or {}), **(entry.prompt_edits or {})}
        packed.append(entry)
    return packed, chains


def pack(whole: Change) -> Change:
    """Return a whole session in the packed form. One in format 1 has no such form, and is left as it is."""
    if whole.head.schema_version == 1:
        return whole
    journal, chains = with_prompt_edits(commit.journal[0] for commit in whole.commits)
    head, commits, contents = whole.head.model_copy(), [], set[str]()
    for commit, entry in zip(whole.commits, journal, strict=True):
        messages = attachments.with_references(commit.messages, contents.__contains__)
        contents.update(attachments.contents_of(messages))
        commits.append(with_entry(commit, entry, messages=messages))
    left, fields = trim(head)
    if left:
        last = commits[-1].journal[0].model_copy(update={"archive": Archive.model_validate(left)})
        commits[-1] = with_entry(commits[-1], last)
    change, outline = Change(head, commits), Outline.model_validate(fields | {"prompts": chains})
    for commit, row in zip(commits, change.rows, strict=True):
        outline = outline.after(commit, size_of(row))
    head.outline = outline
    return change


def unpack(stored: Change) -> Change:
    """Undo `pack`, for a change that starts at revision 1. Raises `InvalidDocument` if a part is missing."""
    commits, archives = [], []
    texts: dict[str, str | PromptEdit] = {}
    contents: dict[str, str] = {}
    for commit in stored.commits:
        contents |= attachments.contents_of(commit.messages)
        if attachments.has_references(commit.messages):
            filled = attachments.with_contents(commit.messages, contents.get)
            commit = commit.model_copy(update={"messages": tuple(filled)})
        for entry in commit.journal:
            texts |= {**(entry.prompts or {}), **(entry.prompt_edits or {})}
            rebuilt = {key: prompts.rebuild(key, texts.get) or "" for key in entry.prompt_edits or ()}
            texts |= rebuilt
            archives += [entry.archive] if entry.archive else []
            if rebuilt or entry.archive:
                whole = (entry.prompts or {}) | rebuilt or None
                plain = entry.model_copy(update={"prompts": whole, "prompt_edits": None, "archive": None})
                commit = with_entry(commit, plain)
        commits.append(commit)
    return Change(with_whole_lists(stored.head, archives), commits)
