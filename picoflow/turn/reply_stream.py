"""Streaming a reply's text while the turn that makes it may still be run again."""

import asyncio
import copy
import threading
from collections.abc import Callable, Sequence
from typing import Any

from picoflow.document.json_values import replace_surrogates
from picoflow.events import Card, Progress, Restart, TextDelta


def join_texts(*texts: str) -> str:
    """A reply's text, from the texts of its messages."""
    return "\n\n".join(filter(None, texts))


class ReplyStream:
    """Sends events so that the text they add up to is always the start of the reply."""

    def __init__(self, send: Callable[[Progress], None]) -> None:
        self.send = send
        self.committed = ""
        self._sent = ""
        self._half = ""
        """The first half of a surrogate pair, held back because the next piece may have the second."""
        self._saved_cards: tuple[Any, ...] = ()
        self._sent_cards: tuple[Any, ...] = ()
        self._loop, self._thread = asyncio.get_running_loop(), threading.current_thread()

    def text_callback(self, uncommitted: str) -> Callable[[str], None]:
        """A function for the pieces of a model's text, which follows what the turn has said so far."""
        before = join_texts(self.committed, uncommitted)
        self._show(before)

        def write(piece: str) -> None:
            piece, self._half = self._half + piece, ""
            if "\ud800" <= piece[-1:] <= "\udbff":
                piece, self._half = piece[:-1], piece[-1]
            if not piece:
                return
            piece = replace_surrogates(piece)  # The stored text gets the same treatment.
            if before and len(self._sent) == len(before):
                piece = f"\n\n{piece}"
            self._sent += piece
            self.send(TextDelta(piece))

        return write

    def show_card(self, data: Any) -> None:
        """Send a card. A sync tool calls this from its own thread."""
        if threading.current_thread() is not self._thread:
            self._loop.call_soon_threadsafe(self.show_card, data)
            return
        self._sent_cards += (data,)
        self.send(Card(copy.deepcopy(data)))

    def retract(self, uncommitted: str) -> None:
        """Take back what a failed model call streamed, leaving what the turn had said before it."""
        self._show(join_texts(self.committed, uncommitted))

    def restart(self) -> None:
        """Take back all that is not yet saved, because the turn is about to run again."""
        self._sent_cards = self._saved_cards
        self._replace_with(self.committed)

    def mark_saved(self, text: str, cards: Sequence[Any] = ()) -> None:
        """Note that the reply so far is saved, and send whatever of it has not been streamed."""
        self.committed, self._saved_cards = text, tuple(cards)
        if self._saved_cards[: len(self._sent_cards)] != self._sent_cards:
            self.restart()
        for card in self._saved_cards[len(self._sent_cards) :]:
            self.show_card(card)
        self._show(text)

    def _replace_with(self, text: str) -> None:
        self._sent, self._half = text, ""
        self.send(Restart(text, cards=copy.deepcopy(self._sent_cards)))

    def _show(self, text: str) -> None:
        if not text.startswith(self._sent):
            self._replace_with(text)
        elif text != self._sent:
            self.send(TextDelta(text[len(self._sent) :]))
        self._sent, self._half = text, ""
