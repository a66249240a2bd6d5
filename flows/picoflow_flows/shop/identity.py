"""Who is the customer? This flow finishes with a `Customer`, or with None once their tries are used up.

It takes its model and its `deps` from the flow that uses it as a step.
"""

from pydantic import BaseModel

from picoflow import Context, Flow, Route, finish, hand_over
from picoflow_flows.shop.back_office import BackOffice

TRIES = 3


class SignIn(BaseModel):
    tries_left: int = TRIES


identify = Flow("identify", state=SignIn, sensitive=["postcode"])

ask = identify.step(
    "ask",
    prompt="You are a shop's support desk. Before anything else, ask for the email address and the postcode "
    "of the customer's account, and call sign_in. Never ask for a card number.",
)


@ask.tool(when=lambda ctx: ctx.state.tries_left > 0)
async def sign_in(ctx: Context[SignIn, BackOffice], email: str, postcode: str) -> Route | str:
    """Find the customer's account, with exactly the details that they gave."""
    ctx.state.tries_left -= 1
    if customer := await ctx.deps.find_customer(email, postcode):
        return finish(f"Hello, {customer.name}.", customer)
    if ctx.state.tries_left == 0:
        return finish("I could not find your account.")
    return "No account has that email address and postcode."


@ask.tool(pure=True)
def get_a_person(ctx: Context) -> Route:
    """Pass the chat to a colleague, if the customer asks for a person or needs what no other tool does."""
    return hand_over("A colleague will answer you here.")
