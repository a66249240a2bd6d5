"""`explain` tells a history apart from what the engine did."""

from picoflow.operations.explain import explain
from tests.history.kit import ORDER, desk, result, user


async def test_a_history_is_told_in_order_and_its_errors_are_not_the_engines_refusals(engines):
    engine = engines(desk()[0])
    history = [*ORDER[1:3], result("c1", "Error: too late."), user("Oh.")]
    await engine.run("desk", "a", session_id="s", history=history)
    facts = explain(await engine.get("s"), text=True).timeline[0].facts
    assert [(each.what, each.text) for each in facts] == [
        ("it began with a history, in which nothing ran", None),
        ("from the user", "Cancel A1, please."),
        ("from the assistant", '[calls cancel {"order":"A1"}]'),
        ("from a tool", "Error: too late."),
        ("from the user", "Oh."),
    ]
