"""Finds payment card numbers in what people type, and leaves order ids and phone numbers alone.

A *run* is groups of digits with only separators between them. It may hold other numbers beside a card's, so
each stretch of whole groups in it is tried. Where two stretches overlap and either could be the card, both
are masked.
"""

import re
from collections.abc import Callable
from functools import partial

MASK = "[card number]"

_SEPARATOR = r"(?:[\s._/·\-\u2010-\u2015\u2212\u00ad\u200b-\u200f\u2060\ufeff]{1,5}|,)"
_RUN = re.compile(rf"\+?\d+(?:{_SEPARATOR}\d+)*")
_LONGEST_CARD = 19
_LONGEST_PHONE = 15
_PRINTED_GROUPS = [(4, 4, 4, 4), (4, 6, 5), (4, 6, 4), (4, 4, 4, 4, 3), *((n,) for n in range(13, 20))]


def mask_card_numbers(text: str) -> str:
    """Return `text` with `MASK` in place of each card number."""
    # The surest sign goes first, so that the looser ones do not take in a card's neighbours.
    for is_card in (_is_typed_as_printed, _is_grouped_otherwise, _is_mistyped):
        text = _RUN.sub(partial(_mask_run, is_card), text)
    return text


def _is_typed_as_printed(groups: list[str]) -> bool:
    return tuple(map(len, groups)) in _PRINTED_GROUPS and _passes_luhn("".join(groups))


def _is_grouped_otherwise(groups: list[str]) -> bool:
    digits = "".join(groups)
    is_long_enough = len(digits) >= 16 or (len(digits) >= 14 and int(digits[0]) == 3)  # Amex and Diners
    return is_long_enough and _passes_luhn(digits)


def _is_mistyped(groups: list[str]) -> bool:
    """A number with one wrong digit, or with the expiry date joined on, still gives the card away."""
    lengths = tuple(map(len, groups))
    return lengths in [(4, 4, 4, 4), (4, 6, 5)] or (len(groups) == 1 and lengths[0] >= 15)


def _passes_luhn(digits: str) -> bool:
    """Say whether the last digit is the check digit that every card number ends with."""
    values = [int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(digits))]
    return sum(value // 10 + value % 10 for value in values) % 10 == 0


def _mask_run(is_card: Callable[[list[str]], bool], run: re.Match[str]) -> str:
    text, groups = run[0], list(re.finditer(r"\d+", run[0]))
    pieces, masked_to = list[str](), 0
    for place, first in enumerate(groups):
        if not 2 <= int(first[0][0]) <= 6:  # Every large card network's numbers begin so.
            continue
        stretch = list[str]()
        for last in groups[place : place + _LONGEST_CARD]:
            stretch.append(last[0])
            length = sum(map(len, stretch))
            if length > _LONGEST_CARD and last is not first:
                break
            is_phone = place == 0 and text.startswith("+") and length <= _LONGEST_PHONE
            if not is_phone and is_card(stretch):
                if first.start() >= masked_to:
                    pieces += [text[masked_to : first.start()], MASK]
                masked_to = max(masked_to, last.end())
                break
    return "".join([*pieces, text[masked_to:]])
