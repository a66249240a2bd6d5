"""Taking a message's earlier text out of the records that the `on_message` hooks made while they had it."""

import json
import re
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from picoflow.document.draft import Draft
from picoflow.document.journal import prompt_key

_SHORTEST_SOUGHT = 8
"""A shorter text, such as "no", is replaced only in logs and where it was passed on alone. Anywhere else it
may be a word of a prompt or a judge's own verdict.
"""
_CONTENT_FIELDS = frozenset(
    {
        "content",
        "data",
        "card",
        "cards",
        "calls",
        "args",
        "result",
        "route",
        "text",
        "error",
        "message",
        "retries",
    }
)
"""The fields of a record, and of the records within it, that can quote the user."""


def drop_traces(draft: Draft, first: int, texts: Sequence[str]) -> None:
    """Keep of the hooks' work only what their model calls cost. Their messages start at `first`."""
    del draft.messages[first:]
    draft.tool_calls.clear()
    draft.logs.clear()
    draft.model_calls[:] = [
        call.model_copy(update={"error": call.error and call.error.model_copy(update={"message": ""})})
        for call in draft.model_calls
    ]
    TextReplacer(texts, "").replace_in(draft, first)


class TextReplacer:
    """Puts `text` in place of its `earlier` forms, whether they are quoted as they are or inside JSON."""

    def __init__(self, earlier: Sequence[str], text: str) -> None:
        self._earlier, self._text = [each for each in earlier if each], text
        # The new text is sought too, so that an earlier form which is a part of it stays as it is there.
        long = [each for each in (*self._earlier, text) if len(each) >= _SHORTEST_SOUGHT]
        self._forms = {_escaped(each): _escaped(text) for each in long} | dict.fromkeys(long, text)

    def replace_in(self, draft: Draft, first: int) -> None:
        """Replace them in the draft's calls, logs and prompts, and in its messages from the index `first`."""
        draft.messages[first:] = [
            self.within(each, alone=each.role == "user") for each in draft.messages[first:]
        ]
        draft.tool_calls[:] = [
            self.within(each).model_copy(update={"args": self.within(each.args, alone=True)})
            for each in draft.tool_calls
        ]
        draft.logs[:] = self.within(draft.logs, alone=True, words=True)
        draft.model_calls[:] = self.within(draft.model_calls)
        for key, prompt in list(draft.prompts.items()):
            if (new := prompt_key(self.within(prompt))) != key:
                draft.prompts[new] = self.within(draft.prompts.pop(key))
                draft.model_calls[:] = [
                    call.model_copy(update={"prompt": new}) if call.prompt == key else call
                    for call in draft.model_calls
                ]

    def within(self, value: Any, *, alone: bool = False, words: bool = False) -> Any:
        """Return the value with the text replaced.

        With `alone`, a short text is replaced where it is a whole string, and with `words` also where it is
        a whole word.
        """

        def each_of(item: Any) -> Any:
            return self.within(item, alone=alone, words=words)

        if isinstance(value, BaseModel):
            return value.model_copy(update={n: each_of(v) for n, v in value if n in _CONTENT_FIELDS})
        if isinstance(value, dict):
            return {key: each_of(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return (tuple if isinstance(value, tuple) else list)(map(each_of, value))
        if not isinstance(value, str):
            return value
        if alone and value in self._earlier:
            return self._text
        present = sorted((each for each in self._forms if each in value), key=len, reverse=True)
        patterns = list(map(re.escape, present))
        if words:
            patterns += [rf"(?<!\w){re.escape(each)}(?!\w)" for each in self._earlier if each in value]
        if not patterns:
            return value
        return re.sub("|".join(patterns), lambda found: self._forms.get(found[0], self._text), value)


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]
