"""A first flow. It needs no key: a script stands in for the model."""

import asyncio

from picoflow import Context, Engine, Flow, Route, finish
from picoflow.testing import ScriptedModel, call

cafe = Flow("cafe", model="openai/gpt-5-mini")
order = cafe.step("order", prompt="Take one coffee order. Ask for the size if it is missing.")


@order.tool
def price(ctx: Context, drink: str, large: bool) -> Route:
    """Price the drink and close the order."""
    return finish(f"One {drink}. That is {4 if large else 3} euros.")


async def main() -> None:
    script = ScriptedModel("Small or large?", call("price", drink="latte", large=True))
    async with Engine([cafe], store="memory://", model=script) as engine:  # drop model= for the real one
        for message in ("A latte, please", "Large"):
            print((await engine.run("cafe", message, session_id="table-4")).text)


if __name__ == "__main__":
    asyncio.run(main())
