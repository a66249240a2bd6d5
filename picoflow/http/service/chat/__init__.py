"""All that the chat protocols share. Each reads its input into a `ChatRequest`, and translates the events.

A chat client names its conversation and its messages, and sends its whole history with each request. The
stored session is the truth, so only the last message and the answers to approvals are taken from it.
"""

from picoflow.http.service.chat.conversation import Chat
from picoflow.http.service.chat.events import Asked, Began, ChatEvent, Closed, Decided, Ended, Saved
from picoflow.http.service.chat.history import ChatMessage
from picoflow.http.service.chat.requests import Answer, ChatRequest, ClientMessage, Intent, attachment_from

__all__ = [
    "Answer",
    "Asked",
    "Began",
    "Chat",
    "ChatEvent",
    "ChatMessage",
    "ChatRequest",
    "ClientMessage",
    "Closed",
    "Decided",
    "Ended",
    "Intent",
    "Saved",
    "attachment_from",
]
