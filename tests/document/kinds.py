"""The types that applications put in state, arguments and results."""

import dataclasses
import enum
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

import pydantic
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, computed_field, field_serializer
from typing_extensions import TypedDict

T = TypeVar("T")
NUMBER = "4242424242421234"
MASKED = "****1234"


def mask(number):
    return f"****{number[-4:]}"


CardNumber = Annotated[str, PlainSerializer(mask, when_used="json")]


class Card(BaseModel):
    number: str

    @field_serializer("number", when_used="json")
    def _mask(self, number):
        return mask(number)

    @computed_field
    def brand(self) -> str:
        return "visa"


@dataclasses.dataclass
class Wallet:
    card: Card


@dataclasses.dataclass
class Slip:
    number: CardNumber


@pydantic.dataclasses.dataclass
class Stub:
    number: CardNumber


class Row(TypedDict):
    number: CardNumber


class Charge(BaseModel, frozen=True):
    amount: int


class Refund(BaseModel, frozen=True):
    amount: int


class Tip(Charge, frozen=True):
    waiter: str = "kim"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Aliased(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True)
    first_name: str = Field(alias="firstName")


class Rounded(BaseModel):
    price: Annotated[float, PlainSerializer(lambda price: round(price, 1))]


class Hidden(BaseModel):
    note: str = Field("", exclude=True)


class Private(BaseModel):
    _account: str = ""

    @classmethod
    def of(cls, account):
        made = cls()
        made._account = account
        return made


class Blob(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    data: bytes
    tags: set[str] = set()


class Open(BaseModel, extra="allow"):
    loose: Any = None


class Page(BaseModel, Generic[T]):
    items: list[T]


@dataclasses.dataclass
class Point:
    x: int


@dataclasses.dataclass
class Spot(Point):
    name: str = ""


class Pair(NamedTuple):
    left: int
    right: str


class Line(TypedDict):
    entry: Charge | Refund


class Size(enum.Enum):
    SMALL = 1
    LARGE = 2


class Colour(enum.StrEnum):
    RED = "red"
