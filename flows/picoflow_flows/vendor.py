"""A simulated vendor, with durable records of its own. It can be made to misbehave."""

import asyncio
import json
import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from picoflow import EffectFailed

_SCHEMA = """
    CREATE TABLE IF NOT EXISTS orders (number INTEGER PRIMARY KEY, vendor, key, slot, details);
    CREATE TABLE IF NOT EXISTS voided (key PRIMARY KEY);
"""


@dataclass
class Vendor:
    """It does not notice a repeated key, so an effect that ran twice shows as two orders."""

    name: str
    path: str | os.PathLike[str] | None = None
    """Its SQLite file. The default is $PICOFLOW_VENDORS, or picoflow-vendors.db."""
    slots: int = 1_000
    """How many orders each slot can take."""
    delay: float = 0
    """Seconds that research, and an order on its way here, take."""
    lose_responses: int = 0
    """How many of the next orders are taken and then not acknowledged."""

    async def wait(self) -> None:
        await asyncio.sleep(self.delay)

    async def order(self, key: str, slot: str, **details: Any) -> str:
        """Take an order, and return its reference."""
        await self.wait()
        taken = await self._run(
            """INSERT INTO orders (vendor, key, slot, details) SELECT ?1, ?2, ?3, ?4
               WHERE (SELECT count(*) FROM orders WHERE vendor = ?1 AND slot = ?3) < ?5
               AND ?2 NOT IN voided RETURNING number""",
            *(self.name, key, slot, json.dumps(details, default=str), self.slots),
        )
        if not taken:
            raise EffectFailed("there is no slot left")
        if self.lose_responses:
            self.lose_responses -= 1
            raise ConnectionError("the response was lost")
        return self._reference(taken[0][0])

    async def find(self, key: str) -> str:
        """The reference of the order with this key. Not finding it proves nothing: it may be on its way."""
        if found := await self._run("SELECT number FROM orders WHERE key = ?", key):
            return self._reference(found[0][0])
        raise LookupError("the vendor has no such order yet")

    async def find_or_void(self, key: str) -> str:
        """Like `find`, but first makes sure that an order still on its way will be refused."""
        await self._run("INSERT OR IGNORE INTO voided VALUES (?)", key)
        try:
            return await self.find(key)
        except LookupError:
            raise EffectFailed("the vendor never got it, and will now refuse it") from None

    async def free(self, slots: list[str]) -> list[str]:
        """Those of these slots that can take another order."""
        used = dict(
            await self._run("SELECT slot, count(*) FROM orders WHERE vendor = ? GROUP BY 1", self.name)
        )
        return [slot for slot in slots if used.get(slot, 0) < self.slots]

    async def orders(self) -> list[dict[str, Any]]:
        rows = await self._run("SELECT number, key, details FROM orders WHERE vendor = ?", self.name)
        return [
            {"reference": self._reference(n), "key": key, **json.loads(details)} for n, key, details in rows
        ]

    def _reference(self, number: int) -> str:
        return f"{self.name[0].upper()}-{1000 + number}"

    async def _run(self, sql: str, *values: Any) -> list[Any]:
        def run() -> list[Any]:
            path = self.path or os.environ.get("PICOFLOW_VENDORS", "picoflow-vendors.db")
            with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as connection:
                connection.executescript(_SCHEMA)
                return connection.execute(sql, values).fetchall()

        return await asyncio.to_thread(run)
