"""Storing a prompt that changes a little from turn to turn as only its change.

Such a prompt is stored as an *edit* of an earlier one, which may itself be an edit. A step's edit number n is
made against edit n with its lowest binary digit cleared, so 7 rests on 6, 6 on 4, and 4 on the whole text.
Rebuilding any prompt then reads only a few commits, however long the session is.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping

from picoflow.document.journal import JournalEntry, PromptEdit, prompt_key
from picoflow.document.outline import PromptChain
from picoflow.errors import InvalidDocument

SHORTEST_EDITED = 256
"""A shorter prompt is always stored whole."""
_BLOCK = 32
"""The shortest stretch of text that is worth a reference."""

Stored = Callable[[str], str | PromptEdit | None]
"""Gives the prompt with a key as the journal holds it."""


def with_edits(
    entry: JournalEntry, chains: Mapping[str, PromptChain], earlier: Stored
) -> tuple[JournalEntry, dict[str, PromptChain]]:
    """Return the entry with its prompts as edits where that saves space, and each step's chain afterwards."""
    chains, texts = dict(chains), entry.prompts or {}
    undecided, edits = dict(texts), dict[str, PromptEdit]()

    def stored(key: str) -> str | PromptEdit | None:
        return edits.get(key) or texts.get(key) or earlier(key)

    for call in entry.model_calls:
        chain, key = chains.get(call.step), call.prompt
        if chain and key in chain.keys:
            continue
        if (text := undecided.pop(key, None)) is None:
            chains[call.step] = _chain_holding(key, chains, stored)
            continue
        chains[call.step] = PromptChain(keys=(key,))
        # An edit is checked against its key when it is read, which a prompt changed by hand would fail.
        if chain and len(text) >= SHORTEST_EDITED and prompt_key(text) == key:
            bases = chain.keys[: (chain.edits + 1).bit_count()]
            if pieces := _pieces(rebuild(bases[-1], stored) or "", text):
                edits[key] = PromptEdit(base=bases[-1], pieces=pieces)
                chains[call.step] = PromptChain(keys=(*bases, key), edits=chain.edits + 1)
    if edits:
        whole = {key: text for key, text in texts.items() if key not in edits}
        entry = entry.model_copy(update={"prompts": whole or None, "prompt_edits": edits})
    return entry, chains


def _chain_holding(key: str, chains: Mapping[str, PromptChain], stored: Stored) -> PromptChain:
    """Return the chain for a step that uses a stored prompt. Like every chain, it starts at a whole text."""
    if shared := next((chain for chain in chains.values() if key in chain.keys), None):
        return shared
    keys = [key]
    while isinstance(found := stored(keys[0]), PromptEdit) and found.base not in keys:
        keys.insert(0, found.base)
    # This is the lowest number of an edit that rests on that many prompts.
    return PromptChain(keys=tuple(keys), edits=2 ** (len(keys) - 1) - 1)


def rebuild(key: str, stored: Stored) -> str | None:
    """Return the text of the prompt with this key, or None if there is none.

    Raises `InvalidDocument` if the edits do not add up.
    """
    edits: dict[str, PromptEdit] = {}
    while key not in edits and isinstance(found := stored(key), PromptEdit):
        edits[key], key = found, found.base
    text = found if isinstance(found, str) else None
    for key, edit in reversed(edits.items()):
        text = None if text is None else _applied(edit, text)
        if text is None or prompt_key(text) != key:
            raise InvalidDocument(
                f'journal: prompt "{key}" is stored as an edit of prompt "{edit.base}", '
                "which is missing or was changed."
            )
    return text


def _applied(edit: PromptEdit, base: str) -> str | None:
    # Without this bound, a few crafted edits could double a text again and again.
    if sum(max(piece[1] - piece[0], 0) for piece in edit.pieces if not isinstance(piece, str)) > len(base):
        return None
    return "".join(piece if isinstance(piece, str) else base[piece[0] : piece[1]] for piece in edit.pieces)


def _pieces(base: str, text: str) -> tuple[str | tuple[int, int], ...]:
    """Spell `text` as stretches of `base` and new text between them, or give () if that saves too little.

    Each block of `text` is looked for in `base`, and a match is then grown forwards and backwards. In all, no
    more is copied than `base` holds, which `_applied` checks. `difflib` would take seconds over a long
    prompt, and finds nothing in one that repeats itself.
    """
    pieces: list[str | tuple[int, int]] = []
    spelled = position = 0  # How much of `text` the pieces cover, and where the next block starts.
    resume = copied = 0  # Where the last match ended in `base`, and how much has been copied from it.
    while position + _BLOCK <= len(text):
        block = text[position : position + _BLOCK]
        start = base.find(block, resume)
        start = base.find(block) if start < 0 else start
        length = 0 if start < 0 else min(_common(base[start:], text[position:]), len(base) - copied)
        if length < _BLOCK:
            position += max(_BLOCK, (position - spelled) // 2)  # The steps grow, so unlike texts end quickly.
            continue
        back = min(_common(base[:start][::-1], text[spelled:position][::-1]), len(base) - copied - length)
        pieces += [text[spelled : position - back], (start - back, start + length)]
        spelled = position = position + length
        resume, copied = start + length, copied + back + length
    pieces = [piece for piece in (*pieces, text[spelled:]) if piece]
    size = sum(len(piece) if isinstance(piece, str) else 16 for piece in pieces)
    return tuple(pieces) if size < len(text) // 2 else ()


def _common(one: str, other: str) -> int:
    """Return how many characters two texts have in common at their start."""
    return bisect_left(range(1, len(other) + 1), True, key=lambda length: not one.startswith(other[:length]))
