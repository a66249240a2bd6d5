"""How the offline demo models read dates in everyday English."""

import calendar
import re
from contextlib import suppress
from datetime import date, timedelta

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_WEEKDAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_MONTH = (
    r"(jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_DAY = r"(\d{1,2})(?:st|nd|rd|th)?\b(?!\s*(?:night|day|guest|people|euro))"
_UNTIL = r"\s*(?:-|–|to|until|till|through|and)\s*(?:the )?"
_YEAR = r"(?:,? (20\d\d))?"
_DATE = re.compile(
    rf"\b(?:(\d{{4}}-\d\d-\d\d)"
    rf"|{_DAY}(?:{_UNTIL}{_DAY})?(?: of)? {_MONTH}{_YEAR}"
    rf"|{_MONTH} (?:the )?{_DAY}(?:{_UNTIL}{_DAY}(?! (?:of )?(?:{'|'.join(_MONTHS)})))?{_YEAR}"
    r"|(today|tonight|tomorrow|weekend|next week|(?:mon|tues|wednes|thurs|fri|satur|sun)day)\b)"
)


def today_in(prompt: str) -> date:
    """The date that a prompt gives as today's, which is how a real model would know it too."""
    return date.fromisoformat(prompt.partition("Today is ")[2][:10])


def dates_in(text: str, today: date) -> list[date]:
    """The dates in lower-case text, in order. One with no year is the next such date."""
    found: list[date] = []
    for match in _DATE.finditer(text):
        iso, first, last, month, year, month2, first2, last2, year2, word = match.groups()
        since = found[-1] if found else today
        with suppress(ValueError):  # such as 31 June
            if iso:
                found.append(date.fromisoformat(iso))
            elif word:
                found += _named(word, today, since)
            else:
                number = _MONTHS.index((month or month2)[:3]) + 1
                days = [int(day) for day in (first or first2, last or last2) if day]
                passed = (number, days[0]) < (since.month, since.day)
                found += [date(int(year or year2 or since.year + passed), number, day) for day in days]
    return found


def _named(word: str, today: date, since: date) -> list[date]:
    def following(weekday: int) -> date:
        return since + timedelta((weekday - since.weekday() - 1) % 7 + 1)

    if word == "weekend":
        return [following(calendar.FRIDAY), following(calendar.FRIDAY) + timedelta(2)]
    if word.startswith("to"):
        return [today + timedelta(word == "tomorrow")]
    return [following(calendar.MONDAY if word == "next week" else _WEEKDAYS.index(word[:3]))]


def spell(day: date) -> str:
    return f"{day:%A} {day.day} {day:%B %Y}"
