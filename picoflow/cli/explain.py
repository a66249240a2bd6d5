"""`picoflow explain`, which prints a session's timeline and the causes of its actions and errors."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from picoflow.cli.options import AsJson, StoreUrl, asynchronous, open_engine
from picoflow.cli.terminal import one_line, show, show_json
from picoflow.operations.explain import Explanation
from picoflow.operations.explain import explain as explain_session
from picoflow.operations.session_file import read_session
from picoflow.operations.timeline import Fact

_RESULT_LABELS = {
    "continuing": ", paused for an effect",
    "stored": ", stored",
    "failed": ", failed",
    "interrupted": ", interrupted",
}


@asynchronous
async def explain(
    source: Annotated[str, Argument(metavar="FILE_OR_ID")],
    text: Annotated[bool, Option("--text", help="Keep messages and arguments in the JSON.")] = False,
    store: StoreUrl = None,
    json: AsJson = False,
) -> None:
    """Tell what happened in a session, and what led to each action and error."""
    if source.endswith(".json") or Path(source).is_file():
        session = read_session(Path(source))
    else:
        async with open_engine(store) as engine:
            session = await engine.get(source)
    explanation = explain_session(session, text=text or not json)
    return show_json(explanation) if json else _show_explanation(explanation)


def _show_explanation(explanation: Explanation) -> None:
    show(f"{explanation.session_id}: {explanation.flow}, {explanation.status}, at step {explanation.step}")
    for line in explanation.standing:
        show(f"  {line}")
    for entry in explanation.timeline:
        result = _RESULT_LABELS.get(entry.result or "", "")
        show(f"\n{entry.revision:>3}  {entry.at:%F %T} UTC  {entry.kind}{result}")
        for fact in entry.facts:
            _show_fact(fact)
    for chain in explanation.chains:
        show(f"\nWhy {chain.subject}: {chain.verdict}")
        for cause in chain.causes:
            show(f"{cause.revision:>3}  {_with_excerpt(cause.what, cause.text)}")


def _show_fact(fact: Fact) -> None:
    measures = ((fact.tokens, "tokens"), (fact.latency_ms, "ms"))
    figures = [f"{number:g} {unit}" for number, unit in measures if number is not None]
    what = f"{fact.what} ({', '.join(figures)})" if figures else fact.what
    show(f"     {'  ' * fact.level}{_with_excerpt(what, fact.text)}")
    for retry in fact.retries:
        show(f"       retried after: {retry}")


def _with_excerpt(what: str, text: str | None) -> str:
    return f"{what}: {one_line(text, 160)}" if text else what
