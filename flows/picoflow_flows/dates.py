"""How the demo flows write dates, and how their offline models read them in everyday English."""

import re
from datetime import date, timedelta

from picoflow_flows.phrases import Phrase, Unclear

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
WEEKDAY = f"(?:{'|'.join(WEEKDAYS)})"
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b"
)
_NUMBER = r"(?:the )?\d\d?(?:st|nd|rd|th)?\b(?! nights?)"
_YEAR = r"(?:,? \d{4})?"
_UNTIL = r"(?: ?[-–] ?| (?:to|until|till) )"
_DATE = rf"\d{{4}}-\d\d-\d\d|(?:{_NUMBER}(?: of)? {_MONTH}|{_MONTH} {_NUMBER}){_YEAR}"
DAY = rf"(?:(?:{WEEKDAY},? )?(?:{_DATE})|today|tonight|tomorrow|(?:this )?{WEEKDAY})"


def today_in(prompt: str) -> date:
    """The date that a prompt gives as today's, which is how a real model would know it too."""
    return date.fromisoformat(prompt.partition("Today is ")[2][:10])


def take_days(phrase: Phrase, today: date) -> list[date]:
    """Take each single day out of a message."""
    return [_read(found[0], today, today) for found in phrase.take(DAY)]


def take_stays(phrase: Phrase, today: date) -> list[tuple[date, date]]:
    """Take each range, such as "3 to 6 June" or "Friday until Monday", out of a message."""
    ranges = [(each[1], each[2]) for each in phrase.take(rf"({DAY}){_UNTIL}({DAY})")]
    for each in phrase.take(rf"({_NUMBER}){_UNTIL}({_NUMBER})(?: of)? ({_MONTH}{_YEAR})"):
        ranges.append((f"{each[1]} {each[3]}", f"{each[2]} {each[3]}"))
    for each in phrase.take(rf"({_MONTH}) ({_NUMBER}){_UNTIL}({_NUMBER})({_YEAR})"):
        ranges.append((f"{each[1]} {each[2]}{each[4]}", f"{each[1]} {each[3]}{each[4]}"))
    arrivals = [_read(first, today, today) for first, _ in ranges]
    return [(day, _read(last, today, day)) for day, (_, last) in zip(arrivals, ranges, strict=True)]


def _read(text: str, today: date, since: date) -> date:
    """Read one `DAY`. A weekday, or a date with no year, is the next such day from `since`."""
    if text in ("today", "tonight", "tomorrow"):
        return today + timedelta(text == "tomorrow")
    weekday = next((number for number, name in enumerate(WEEKDAYS) if name in text), None)
    written = re.search(_DATE, text)
    try:
        day = _on_calendar(written[0], since) if written else since
        if weekday is not None and not written:
            day += timedelta((weekday - since.weekday()) % 7 or (0 if text.startswith("this") else 7))
    except (ValueError, OverflowError):
        raise Unclear(f'There is no such date as "{text}", so I have changed nothing.') from None
    if weekday not in (None, day.weekday()):
        raise Unclear(f"That date is {spell(day)}, so I have changed nothing.")
    return day


def _on_calendar(text: str, since: date) -> date:
    if not (name := re.search(_MONTH, text)):
        return date.fromisoformat(text)
    month, (day, *year) = _MONTHS.index(name[0][:3]) + 1, map(int, re.findall(r"\d+", text))
    return date(year[0] if year else since.year + ((month, day) < (since.month, since.day)), month, day)


def spell(day: date) -> str:
    return f"{day:%A} {day.day} {day:%B %Y}"
