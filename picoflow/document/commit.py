"""Turning a draft's head and records into the commit that a store saves. See `packing.py` for the form."""

from picoflow.document import attachments, keys, patch, prompts
from picoflow.document.action_index import ActionIndex, numbered
from picoflow.document.change import Change
from picoflow.document.head import COMMIT_FIELDS, OPTIONAL_FIELDS, Head
from picoflow.document.journal import Archive, CommitRecords, JournalEntry, Standing
from picoflow.document.json_values import size_of
from picoflow.document.outline import LISTS
from picoflow.document.packing import trim, with_entry
from picoflow.document.snapshot import Snapshot

_NOT_IN_FIRST_PATCH = {*COMMIT_FIELDS, *OPTIONAL_FIELDS, "outline"}


def head_patch(base: Snapshot, head: Head) -> patch.Patch:
    """Return the patch from the snapshot's head to this one, as if both were whole."""
    if not base.revision:
        return patch.diff({}, {name: value for name, value in head if name not in _NOT_IN_FIRST_PATCH})
    before = vars(base.head)
    assigned = {name: value for name, value in vars(head).items() if value is not before[name]}
    packed = () if base.head.outline is None else LISTS
    plain = [name for name in assigned if name not in packed and name != "outline"]
    changes = []
    for name in plain:
        changes += patch.diff(_as_stored(name, before[name]), _as_stored(name, assigned[name]))
    for name in filter(assigned.__contains__, packed):
        kept, count = numbered(base.head, name), getattr(base.outline, name).count
        for position, item in numbered(head, name).items():
            if position >= count:
                changes += [op | {"path": f"/{name}/{position}"} for op in patch.diff({}, {"new": item})]
            elif item is not kept.get(position):
                old = kept.get(position) or base.actions.get(item.id) or base.actions.approval(item.id)
                changes += patch.diff(old, item, f"/{name}/{position}")
    return changes


def _as_stored(name: str, value: object) -> dict[str, object]:
    return {name: value} if value or name not in OPTIONAL_FIELDS else {}


def new_prompts(base: Snapshot, used: dict[str, str]) -> dict[str, str] | None:
    """Return those of the prompts, by key, that no earlier commit holds."""
    chains = base.outline.prompts.values()
    unknown = [key for key in used if not any(key in chain.keys for chain in chains)]
    if unknown:  # One search finds these, and also the prompts that they may be stored as edits of.
        edited = any(len(used[key]) >= prompts.SHORTEST_EDITED for key in unknown)
        bases = [key for chain in chains for key in chain.keys] if edited else []
        base.require_keys(map(keys.for_prompt, [*unknown, *bases]))
    return {key: used[key] for key in unknown if base.stored_prompt(key) is None} or None


def pack_commit(base: Snapshot, head: Head, commit: CommitRecords, *, reads_actions: bool) -> Change:
    """Return the commit in the packed form. `head`, the head after it, is changed in place."""
    entry, chains = prompts.with_edits(commit.journal[0], base.outline.prompts, base.stored_prompt)
    messages = attachments.with_references(commit.messages, base.has_attachment)
    ends_call = entry.result == "answered" or (entry.result == "stored" and not head.unanswered)
    standing = _standing(base, head, entry) if entry.request_id and ends_call else None
    archived = _still_archived(base, head)
    # A reply shows its actions and approvals as they are now, so this version of each must be in an archive.
    shown = {*standing.actions, *standing.approvals} - archived if standing else set[str]()
    archive, fields = trim(head, also_archive=shown)
    archived |= shown
    if archive or standing:
        entry = entry.model_copy(update={"archive": Archive(**archive, standing=standing)})
    if entry is not commit.journal[0] or attachments.has_references(messages):
        commit = with_entry(commit, entry, messages=messages)
    change = Change(head, [commit])
    head.outline = base.outline.after(
        commit,
        size_of(change.rows[0]),
        **fields,
        archived=tuple(sorted(archived & ActionIndex(head).ids_to_keep())) if archived else (),
        prompts=chains,
        reads_actions=reads_actions or base.outline.reads_actions,
    )
    return change


def _standing(base: Snapshot, head: Head, entry: JournalEntry) -> Standing:
    earlier = base.records_of_call(entry.follows) if entry.follows else []
    revisions = {entry.revision, *[commit.journal[0].revision for commit in earlier]}
    index = ActionIndex(head, base)
    return Standing(
        step=head.step,
        status=head.status,
        actions=tuple([action.id for action in index.open_or_changed_in(revisions)]),
        approvals=tuple([approval.id for approval in index.pending_approvals()]),
    )


def _still_archived(base: Snapshot, head: Head) -> set[str]:
    """Return the ids of the actions and approvals whose archived version this commit leaves unchanged."""
    if not base.outline.archived:
        return set()
    before, after = (ActionIndex(each).kept() for each in (base.head, head))
    return {each for each in base.outline.archived if before.get(each) is after.get(each)}
