"""What the drill's users say. Each function holds one conversation, from its start to its end."""

import asyncio
import random
from collections.abc import Awaitable, Callable

from benchmarks.drill.clients import Clients

LONG_PADDING = 60_000
"""Five messages of this size fill the 256 KB after which MongoDB's store seals a session."""


async def booking(
    clients: Clients, padding: int = 0, pause: Callable[[], Awaitable[object]] | None = None
) -> None:
    """Ten messages, one of which asks for a booking. `pause` is awaited while that waits for its approval."""
    conversation = clients.begin("booking", padding)
    for label in ("1", "2", "3", "4", "5", "book", "7", "8", "9", "10"):
        reply = await clients.say(conversation, label)
        if label == "book":
            conversation.orders.append(label)
            if pause:
                await pause()
            await clients.approve(conversation, reply["approvals"][0]["id"])
    await clients.repeat_first_message(conversation)


async def long_booking(clients: Clients) -> None:
    await booking(clients, LONG_PADDING)


async def timers(clients: Clients) -> None:
    """Three messages that each set a timer. The pauses let a timer race the next message."""
    conversation = clients.begin("timers")
    for label in ("1", "2", "3"):
        await clients.say(conversation, label)
        conversation.orders.append(label)
        await asyncio.sleep(random.uniform(0.2, 0.6))
    await clients.repeat_first_message(conversation)


async def bursts(clients: Clients) -> None:
    """A greeting, and then three times three messages, each sent without waiting for the one before."""
    conversation = clients.begin("merging")

    async def say_soon(label: str) -> None:
        await asyncio.sleep(random.uniform(0, 0.2))
        await clients.say(conversation, label)

    await clients.say(conversation, "hello")
    for burst in "123":
        await asyncio.gather(*[say_soon(burst + letter) for letter in "abc"])
    await clients.repeat_first_message(conversation)


IN_BOTH_RELEASES = (booking, long_booking, booking)
EVERY_SCRIPT = (booking, timers, bursts, long_booking)
