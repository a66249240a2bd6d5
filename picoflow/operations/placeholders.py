"""Stand-ins for personal values: of the same type, and the same for the same value."""

import re
from datetime import date, timedelta
from typing import Any

_PATTERNS = (
    r"(?P<email>(?<![\w.%+-])[\w.%+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8})"
    r"|(?P<date>\d{4}-\d\d-\d\d)"  # matched only so that it is not taken for part of a number
    r"|(?P<digits>(?<![\w+])(?<!\w[./-])(?<!\d:)"
    r"\+?\(?\d(?:(?!.?\d{4}-\d\d-\d\d)[ ().-]{0,2}\d){8,18}(?![\w]|[-:]\w))"
)


class Placeholders:
    """`secrets` are the values that the flow named. Addresses, phones and cards are found by their look."""

    def __init__(self, secrets: list[Any]) -> None:
        self._given: dict[str, int] = {}
        self._secrets = {_key(value): value for value in secrets}
        # A short value, such as 2 or "no", cannot be told from the same one used for something else.
        words = [
            key for key, value in self._secrets.items() if len(key) >= (3 if isinstance(value, str) else 4)
        ]
        named = "|".join(re.escape(word) for word in sorted(words, key=len, reverse=True)) or "(?!)"
        self._generic = re.compile(_PATTERNS)
        self._all = re.compile(rf"(?P<secret>(?<!\w)(?:{named})(?![\w@]))|{_PATTERNS}", re.IGNORECASE)

    def text(self, text: str) -> str:
        return self._all.sub(self._replace, text)

    def key(self, key: str) -> str:
        """Field names are kept, so only what looks personal goes."""
        return self._generic.sub(self._replace, key)

    def value(self, value: Any, *, named: bool) -> Any:
        """A JSON scalar. `named` says that it is somewhere that a secret may be, however short."""
        if value is None or isinstance(value, bool) or value == "":
            return value
        if named and _key(value) in self._secrets:
            return type(value)(self._stand_in(str(value)))
        return type(value)(self.text(str(value)))

    def _replace(self, match: re.Match[str]) -> str:
        found = match[0]
        digits = re.sub(r"\D", "", found)
        if match.lastgroup == "date" or (match.lastgroup == "digits" and re.fullmatch(r"\d+\.\d+", found)):
            return found
        if match.lastgroup == "digits" and len(digits) > 15 and not _luhn(digits):
            # Too long for a phone, and no card: perhaps one of those with another number after it.
            head, space, tail = found.rpartition(" ")
            return f"{self.text(head)}{space}{tail}"
        return self._stand_in(found)

    def _stand_in(self, text: str) -> str:
        numeric = re.fullmatch(r"[-+(]*\d[\d ().-]*", text) and not re.match(r"\d{4}-\d\d-\d\d", text)
        digits = re.sub(r"\D", "", text)
        number = self._given.setdefault(digits if numeric else text.lower(), len(self._given) + 1)
        if numeric:
            new = iter(_digits_like(digits, number))
            return re.sub(r"\d", lambda _: next(new), text)
        if re.fullmatch(r"\S+@\S+\.\S+", text):
            return f"person{number}@example.com"
        if re.match(r"\d{4}-\d\d-\d\d($|T)", text):
            return f"{date(2000, 1, 1) + timedelta(number)}{'T00:00:00Z' if 'T' in text else ''}"
        if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", text):
            return f"00000000-0000-4000-8000-{number:012}"
        return f"https://example.com/{number}" if re.match("https?://", text) else f"redacted-{number}"


def _key(value: Any) -> str:
    return str(value).lower()


def _digits_like(digits: str, number: int) -> str:
    if len(digits) >= 13 and _luhn(digits):
        stem = f"4{number:0{len(digits) - 2}}"
        return next(stem + last for last in "0123456789" if _luhn(stem + last))
    new = (
        str(number).rjust(len(digits), "5")[-len(digits) :]
        if len(digits) < 7
        else f"555{number:0{len(digits) - 3}}"
    )
    return new if new != digits and new[0] != "0" else ("7" if digits[0] != "7" else "8") + new[1:]


def _luhn(digits: str) -> bool:
    return (
        sum(sum(divmod(int(digit) << (index % 2), 10)) for index, digit in enumerate(reversed(digits))) % 10
        == 0
    )
