"""`picoflow explain`, which prints a session's timeline and the causes of its actions and errors."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from picoflow.cli.options import AsJson, StoreUrl, asynchronous, open_engine
from picoflow.cli.terminal import one_line, show, show_json
from picoflow.operations import explain as explaining
from picoflow.operations.copies import read_session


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
    story = explaining.explain(session, text=text or not json)
    if json:
        return show_json(story)
    show(f"{story.session_id}: {story.flow}, {story.status}, at step {story.step}")
    for line in story.standing:
        show(f"  {line}")
    for moment in story.timeline:
        how = {"continuing": ", paused for an effect", "failed": ", failed", "interrupted": ", interrupted"}
        show(
            f"\n{moment.revision:>3}  {moment.at:%F %T} UTC  {moment.kind}{how.get(moment.result or '', '')}"
        )
        for fact in moment.facts:
            figures = [
                f"{n:g} {unit}"
                for n, unit in ((fact.tokens, "tokens"), (fact.latency_ms, "ms"))
                if n is not None
            ]
            what = f"{fact.what} ({', '.join(figures)})" if figures else fact.what
            show(f"     {'  ' * fact.level}{_line(what, fact.text)}")
            for retry in fact.retries:
                show(f"       retried after: {retry}")
    for chain in story.chains:
        show(f"\nWhy {chain.subject}: {chain.verdict}")
        for cause in chain.causes:
            show(f"{cause.revision:>3}  {_line(cause.what, cause.text)}")
    return None


def _line(what: str, text: str | None) -> str:
    return f"{what}: {one_line(text, 160)}" if text else what
