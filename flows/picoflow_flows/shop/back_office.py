"""A simulated back office. Its customers and orders are invented, and what changes is kept in SQLite."""

import asyncio
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, StringConstraints

from picoflow import EffectFailed

T = TypeVar("T")
OrderStatus = Literal["processing", "shipped", "delivered", "cancelled", "returned", "refunded"]
# A customer confirms a sentence that quotes the address, so it must not be able to hold another sentence.
_Line = Annotated[str, StringConstraints(strip_whitespace=True, max_length=60, pattern=r"^\w[\w .,'’/#-]*$")]


class Address(BaseModel):
    street: _Line
    city: _Line
    postcode: Annotated[str, StringConstraints(pattern=r"^[0-9]{5}$")]

    def __str__(self) -> str:
        return f"{self.street}, {self.city} {self.postcode}"


class Customer(BaseModel):
    id: str
    name: str


class Order(BaseModel):
    id: str
    item: str
    total: Decimal
    status: OrderStatus
    address: Address
    days_since_delivery: int = 0


_ACCOUNTS = {
    "ann@example.com": (
        Customer(id="C-1", name="Ann"),
        Address(street="4 Mill Lane", city="Northam", postcode="10115"),
    ),
    "bob@example.com": (
        Customer(id="C-2", name="Bob"),
        Address(street="9 Quay Road", city="Southby", postcode="20095"),
    ),
}
_ORDERS: dict[str, tuple[str, str, str, OrderStatus, int]] = {
    "A-1001": ("ann@example.com", "desk lamp", "35.00", "processing", 0),
    "A-1002": ("ann@example.com", "bookshelf", "120.00", "processing", 0),
    "A-1003": ("ann@example.com", "rain jacket", "89.00", "shipped", 0),
    "A-1004": ("ann@example.com", "kettle", "40.00", "delivered", 3),
    "A-1005": ("ann@example.com", "espresso machine", "480.00", "delivered", 12),
    "A-1006": ("ann@example.com", "headphones", "150.00", "delivered", 45),
    "A-1007": ("bob@example.com", "tent", "210.00", "processing", 0),
}
_TABLES = ["shop_writes (key UNIQUE, kind, order_id, paid, result)", "shop_voided (key UNIQUE)"]


@dataclass
class BackOffice:
    """The shop's order system. It carries out a write once for each key, and only if the order allows it."""

    path: str | os.PathLike[str] | None = None
    """Its SQLite file. The default is $PICOFLOW_VENDORS, or picoflow-vendors.db."""

    async def find_customer(self, email: str, postcode: str) -> Customer | None:
        account = _ACCOUNTS.get(email.strip().lower())
        return account[0] if account and account[1].postcode == postcode.strip() else None

    async def orders_of(self, customer: Customer) -> list[Order]:
        ids = [order_id for order_id, (email, *_) in _ORDERS.items() if _ACCOUNTS[email][0].id == customer.id]
        return await self._transaction(lambda database: [_read_order(database, each) for each in ids])

    async def order(self, order_id: str) -> Order:
        return await self._transaction(lambda database: _read_order(database, order_id))

    async def ship(self, key: str, order_id: str) -> Order:
        return await self._write(key, "ship", order_id, "processing", {"status": "shipped"})

    async def cancel(self, key: str, order_id: str) -> Order:
        return await self._write(key, "cancel", order_id, "processing", {"status": "cancelled"})

    async def redirect(self, key: str, order_id: str, address: Address) -> Order:
        return await self._write(key, "redirect", order_id, "processing", {"address": address})

    async def book_return(self, key: str, order_id: str) -> Order:
        return await self._write(key, "return", order_id, "delivered", {"status": "returned"})

    async def refund(self, key: str, order_id: str, amount: Decimal) -> Order:
        if not 0 < amount <= (await self.order(order_id)).total:
            raise EffectFailed(f"€{amount} is not an amount that was paid for order {order_id}")
        return await self._write(key, "refund", order_id, "returned", {"status": "refunded"}, paid=amount)

    async def find_or_void(self, key: str) -> Order:
        """Return the result of the write with this key. If there is none, refuse it should it still come."""

        def find(database: sqlite3.Connection) -> Order | None:
            database.execute("INSERT OR IGNORE INTO shop_voided VALUES (?)", [key])
            return _read_result(database, key)

        if order := await self._transaction(find):
            return order
        raise EffectFailed("the back office never got the request")

    async def writes(self) -> list[tuple[str, str, Decimal]]:
        """Return the kind, the order's id and the money paid out of each write so far, oldest first."""
        query = "SELECT kind, order_id, paid FROM shop_writes ORDER BY rowid"
        rows = await self._transaction(lambda database: database.execute(query).fetchall())
        return [(kind, order_id, Decimal(paid)) for kind, order_id, paid in rows]

    async def _write(
        self,
        key: str,
        kind: str,
        order_id: str,
        must_be: OrderStatus,
        changes: dict[str, Any],
        paid: Decimal = Decimal(0),
    ) -> Order:
        def write(database: sqlite3.Connection) -> Order:
            if done := _read_result(database, key):
                return done
            if database.execute("SELECT 1 FROM shop_voided WHERE key = ?", [key]).fetchone():
                raise EffectFailed("the request was voided")
            order = _read_order(database, order_id)
            if order.status != must_be:
                raise EffectFailed(f"order {order_id} is {order.status}")
            order = order.model_copy(update=changes)
            row = [key, kind, order_id, str(paid), order.model_dump_json()]
            database.execute("INSERT INTO shop_writes VALUES (?, ?, ?, ?, ?)", row)
            return order

        return await self._transaction(write)

    async def _transaction(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def run() -> T:
            path = self.path or os.environ.get("PICOFLOW_VENDORS", "picoflow-vendors.db")
            with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as database, database:
                database.execute("BEGIN IMMEDIATE")
                for table in _TABLES:
                    database.execute(f"CREATE TABLE IF NOT EXISTS {table}")
                return work(database)

        return await asyncio.to_thread(run)


def _read_result(database: sqlite3.Connection, key: str) -> Order | None:
    row = database.execute("SELECT result FROM shop_writes WHERE key = ?", [key]).fetchone()
    return Order.model_validate_json(row[0]) if row else None


def _read_order(database: sqlite3.Connection, order_id: str) -> Order:
    query = "SELECT result FROM shop_writes WHERE order_id = ? ORDER BY rowid DESC"
    if latest := database.execute(query, [order_id]).fetchone():
        return Order.model_validate_json(latest[0])
    if order_id not in _ORDERS:
        raise EffectFailed(f"there is no order {order_id}")
    email, item, total, status, days = _ORDERS[order_id]
    address = _ACCOUNTS[email][1]
    return Order(
        id=order_id, item=item, total=Decimal(total), status=status, address=address, days_since_delivery=days
    )
