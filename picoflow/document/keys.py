"""The keys by which a commit of any age is found. A store may index them, and never needs to parse one."""

from picoflow.document.attachments import contents_of
from picoflow.document.skim import AnyCommit

_MESSAGES_TO_A_KEY = 32

ARCHIVES = "archives"
"""It finds every commit that archived an action, an approval or a stop."""


def for_request(request_id: str) -> str:
    """It finds every commit that was made under a request id."""
    return f"request/{request_id}"


def for_archived(record_id: str) -> str:
    """It finds every commit that archived a version of an action or an approval."""
    return f"archived/{record_id}"


def for_closing(revision: int) -> str:
    """It finds the commit that answered, or otherwise closed, the message that this revision stored."""
    return f"closing/{revision}"


def for_prompt(prompt_key: str) -> str:
    return f"prompt/{prompt_key}"


def for_attachment(content_key: str) -> str:
    return f"attachment/{content_key}"


def for_message(number: int) -> str:
    """It finds the commit that holds the message with this number, or one a few messages before it."""
    return f"message/{number - number % _MESSAGES_TO_A_KEY}"


def keys_of(commit: AnyCommit) -> set[str]:
    """Return the keys that find this commit. Most commits have none."""
    entry = commit.journal[0]
    keys = {for_request(entry.request_id)} if entry.request_id else set()
    if entry.prompts or entry.prompt_edits:
        keys.update(map(for_prompt, [*(entry.prompts or ()), *(entry.prompt_edits or ())]))
    if entry.closed:
        keys.update(map(for_closing, entry.closed.revisions))
    if (archive := entry.archive) and (archive.actions or archive.approvals or archive.stops):
        keys.add(ARCHIVES)
        keys.update(for_archived(action.id) for action in archive.actions.values())
        keys.update(for_archived(approval.id) for approval in archive.approvals.values())
    for message in commit.messages:
        if message.number and message.number % _MESSAGES_TO_A_KEY == 0:
            keys.add(for_message(message.number))
        if message.attachments:
            keys.update(map(for_attachment, contents_of([message])))
    return keys
