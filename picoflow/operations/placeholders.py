"""Placeholders for personal values. Each has the type of its value, and equal values get equal ones."""

import json
import re
from collections.abc import Iterable
from datetime import date, timedelta
from typing import Any

_PATTERNS = (
    r"(?P<email>(?<![\w.%+-])[\w.%+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8})"
    # A date is matched only so that it is not taken for part of a number.
    r"|(?P<date>\d{4}-\d\d-\d\d)"
    r"|(?P<digits>(?<![\w+])(?<!\w[./-])(?<!\d:)"
    r"\+?\(?\d(?:(?!.?\d{4}-\d\d-\d\d)[ ().-]{0,2}\d){8,18}(?![\w]|[-:]\w))"
)
_JSON_SCALAR = re.compile(r'("(?:[^"\\]|\\.)*")(\s*:)?|-?\d[\d.eE+-]*')


class Placeholders:
    """Replaces the personal values of one session.

    `secrets` are the values of the fields that the flow named as sensitive. E-mail addresses, phone numbers
    and card numbers are recognised by their form.
    """

    def __init__(self, secrets: list[Any]) -> None:
        self._numbers: dict[str, int] = {}
        self._secrets = {_key(value): value for value in secrets}
        # A short value, such as 2 or "no", cannot be told from the same one used for something else.
        words = [
            key for key, value in self._secrets.items() if len(key) >= (3 if isinstance(value, str) else 4)
        ]
        self._words, self._generic, self._all = words, re.compile(_PATTERNS), _pattern(words)

    def text(self, text: str, *, made_from: Iterable[Any] = ()) -> str:
        """Return free text with each personal value in it replaced.

        `made_from` are secrets that the text is known to quote, which are replaced however short they are.
        """
        quoted = [_key(value) for value in made_from]
        return (_pattern([*self._words, *quoted]) if quoted else self._all).sub(self._replace, text)

    def identifier(self, text: str) -> str:
        """Do as `text` does to a name that code built, in which "_" or "-" may join a secret to a word."""
        parts = re.split(rf"(?<![^\W_])({_any_of(self._words)})(?![^\W_])", text, flags=re.IGNORECASE)
        return "".join(map(self.text, parts))

    def json_text(self, text: str) -> str:
        """Do as `text` does to the JSON that describes tools, and keep its layout and its fields' names.

        Its numbers are limits, however much they look like phone numbers, so only a known secret is replaced.
        """

        def replace(match: re.Match[str]) -> str:
            try:
                old = json.loads(match[1] or match[0])
                if not match[1] and _key(old) not in self._words:
                    return match[0]
                new = self.key(old) if match[2] else self.value(old, named=False)
            except ValueError:  # It is not JSON after all.
                return self.text(match[0])
            return match[0] if new == old else json.dumps(new, ensure_ascii=False) + (match[2] or "")

        return _JSON_SCALAR.sub(replace, text)

    def key(self, key: str) -> str:
        """Return a dict's key with only recognised forms replaced, so that the names of fields survive."""
        return self._generic.sub(self._replace, key)

    def value(self, value: Any, *, named: bool) -> Any:
        """Return a JSON scalar or its placeholder, which has the same type.

        `named` says that the value is in a sensitive field, where even a short secret is replaced.
        """
        if value is None or isinstance(value, bool) or value == "":
            return value
        if named and _key(value) in self._secrets:
            return type(value)(self._placeholder_for(str(value)))
        return type(value)(self.text(str(value)))

    def _replace(self, match: re.Match[str]) -> str:
        found = match[0]
        digits = re.sub(r"\D", "", found)
        if match.lastgroup == "date" or (match.lastgroup == "digits" and re.fullmatch(r"\d+\.\d+", found)):
            return found
        if match.lastgroup == "digits" and len(digits) > 15 and not _passes_luhn(digits):
            # This is too long for a phone and is not a card. It may be one of those, followed by another
            # number.
            head, space, tail = found.rpartition(" ")
            return f"{self.text(head)}{space}{tail}"
        return self._placeholder_for(found)

    def _placeholder_for(self, text: str) -> str:
        numeric = re.fullmatch(r"[-+(]*\d[\d ().-]*", text) and not re.match(r"\d{4}-\d\d-\d\d", text)
        digits = re.sub(r"\D", "", text)
        number = self._numbers.setdefault(digits if numeric else text.lower(), len(self._numbers) + 1)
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


def _pattern(secrets: list[str]) -> re.Pattern[str]:
    return re.compile(rf"(?P<secret>(?<!\w)(?:{_any_of(secrets)})(?![\w@]))|{_PATTERNS}", re.IGNORECASE)


def _any_of(words: list[str]) -> str:
    return "|".join(re.escape(word) for word in sorted(words, key=len, reverse=True)) or "(?!)"


def _key(value: Any) -> str:
    return str(value).lower()


def _digits_like(digits: str, number: int) -> str:
    """Return as many different digits, derived from `number`. A valid card number stays a valid one."""
    if len(digits) >= 13 and _passes_luhn(digits):
        stem = f"4{number:0{len(digits) - 2}}"
        return next(stem + last for last in "0123456789" if _passes_luhn(stem + last))
    new = (
        str(number).rjust(len(digits), "5")[-len(digits) :]
        if len(digits) < 7
        else f"555{number:0{len(digits) - 3}}"
    )
    return new if new != digits and new[0] != "0" else ("7" if digits[0] != "7" else "8") + new[1:]


def _passes_luhn(digits: str) -> bool:
    """Return whether the digits pass the Luhn checksum, as every card number does."""
    return (
        sum(sum(divmod(int(digit) << (index % 2), 10)) for index, digit in enumerate(reversed(digits))) % 10
        == 0
    )
