"""An eval's results as one HTML page, which has no script and loads nothing.

It is built as a tree of elements, whose text is escaped when the tree is written. So no text can be markup.
"""

import json
from collections.abc import Iterable
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from picoflow.document.json_values import as_text, replace_surrogates
from picoflow.document.records import Call
from picoflow.replay.evals import outline
from picoflow.replay.evals.case import Case, Side
from picoflow.replay.evals.results import Results
from picoflow.replay.report import counted

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def page_of(results: Results) -> str:
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        _text("title", "picoflow eval"),
        _text("style", files(__package__).joinpath("page.css").read_text(encoding="utf-8")),
    )
    body = _tag("body", _text("h1", "Eval"))
    body.extend(_text("p", line, role="alert") for line in outline.warnings(results))
    body.append(_tag("ul", *[_text("li", line) for line in outline.figures(results)]))
    for group in outline.groups(results):
        body.append(_tag("section", _text("h2", group.title), *map(_case, group.cases)))
    if quiet := [case for case in results.agreed if not case.failed_checks]:
        title = _tag("summary", _text("h2", f"Agrees: {counted(len(quiet), 'case')}"))
        body.append(_tag("details", title, *map(_case, quiet)))
    page = tostring(_tag("html", head, body, lang="en"), encoding="unicode", method="html")
    return replace_surrogates(f"<!doctype html>\n{page}\n")


def _case(case: Case) -> Element:
    before, after = case.recorded, case.replayed
    rows = [*map(outline.both_sides, case.findings), ("Reply", before.text, after.text)]
    details = [
        ("Calls", _calls(before.calls), _calls(after.calls)),
        ("Timers", _calls(before.timers), _calls(after.timers)),
        ("Step", _standing(before), _standing(after)),
        ("State, where it differs", _state(before, after), _state(after, before)),
    ]
    results = [f"Check {name}: {result}" for name, result in case.checks.items()]
    refused = [f"Refused by the sandbox: {violation}" for violation in case.violations]
    return _tag(
        "article",
        _text("h3", outline.heading(case)),
        _text("blockquote", case.message, dir="auto"),
        _table(rows),
        *[_text("p", line) for line in (*refused, *case.notes, *results)],
        _tag("details", _text("summary", "Calls and state"), _table(details), _text("p", case.source)),
    )


def _table(rows: Iterable[tuple[str, str, str]]) -> Element:
    table = _tag("table", _tag("tr", _text("th", "Recorded"), _text("th", "Now")))
    for title, before, after in rows:
        if before or after:
            table.append(_tag("tr", _text("th", title, colspan="2")))
            table.append(_tag("tr", _text("td", before, dir="auto"), _text("td", after, dir="auto")))
    return table


def _calls(calls: list[Call]) -> str:
    return "\n".join(f"{call.name} {as_text(call.args)}" for call in calls)


def _standing(side: Side) -> str:
    return f"{side.step}, {side.status}" if side.step else ""


def _state(side: Side, other: Side) -> str:
    own = {name: value for name, value in side.state.items() if other.state.get(name, ...) != value}
    return json.dumps(own, indent=1, ensure_ascii=False) if own else ""


def _tag(tag: str, /, *children: Element, **attributes: str) -> Element:
    element = Element(tag, attributes)
    element.extend(children)
    return element


def _text(tag: str, text: str, /, **attributes: str) -> Element:
    element = Element(tag, attributes)
    element.text = text
    return element
