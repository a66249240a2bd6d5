"""Validates the plain values that declarations take as options.

Each function raises `FlowError`. Its `what` is the words that name the option in the message.
"""

import inspect
import re
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any

from picoflow.errors import FlowError

_MAX_DURATION = timedelta(days=5_000 * 365)
"""A longer duration, added to today, may be past the last date that Python can hold."""


def validate_names(what: str, names: Sequence[Any]) -> None:
    for name in names:
        if name == "<lambda>":
            raise FlowError(f"a lambda has no name to use as a {what} name. Pass name=.")
        if not (isinstance(name, str) and re.fullmatch(r"[\w-]{1,64}", name, re.ASCII)):
            raise FlowError(f'the {what} name "{name}" must be 1 to 64 letters, digits, "_" or "-".')
    for name, count in Counter(names).items():
        if count > 1:
            raise FlowError(f'the {what} name "{name}" is declared {count} times. Rename all but one.')


def validate_flag(value: Any, what: str) -> None:
    if value not in (True, False, None):
        raise FlowError(f"{what} must be True or False.")


def validate_whole_number(value: Any, what: str, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise FlowError(f"{what} must be a whole number, and at least {least}.")


def validate_amount(value: Any, what: str) -> None:
    is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
    if value is not None and not (is_number and float(value) >= 0):
        raise FlowError(f"{what} must be a number that is not negative, or None.")


def validate_duration(value: Any, what: str) -> None:
    if not (isinstance(value, timedelta) and timedelta(0) < value <= _MAX_DURATION):
        raise FlowError(f"{what} must be a positive timedelta, of 5,000 years at most.")


def validate_list_of_names(value: Any, what: str) -> None:
    if isinstance(value, str):
        raise FlowError(f'{what} must be a list of names: ["{value}"].')
    if not (isinstance(value, Collection) and all(isinstance(each, str) for each in value)):
        raise FlowError(f"{what} must be a list of names.")


def validate_model(model: Any, what: str) -> None:
    if model is None or isinstance(model, str):
        return
    if inspect.isclass(model):
        raise FlowError(f"{what} is the class {model.__name__}. Pass an instance of it.")
    if not (callable(getattr(model, "reply", None)) and isinstance(getattr(model, "name", None), str)):
        raise FlowError(
            f"{what} must be a model's name, or a Model: an object with a name and a reply method. "
            f"It is a {type(model).__name__}."
        )
