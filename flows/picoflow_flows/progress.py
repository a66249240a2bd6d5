"""How the demo flows stop their work, and say where it stands. They say only what the record shows."""

from collections.abc import Callable

from picoflow import Action, Context, Route, say

Label = Callable[[Action], str]
"""Names an effect as the subject of a sentence."""


def stop_work(ctx: Context, label: Label) -> Route:
    """Withdraw whatever has not been submitted, and say what came too late to be stopped.

    A job that has started runs on, so the caller must also clear the state that it depends on.
    """
    waited = any(action.unclaimed or _is_busy(action) for action in ctx.actions)
    ctx.cancel("the user asked to stop")
    effects = [action for action in ctx.actions if action.kind == "effect"]
    late = [each for each in effects if each.unsettled]
    if not waited and not late:
        late = [each for each in effects[-1:] if each.status == "succeeded"]
    first = "I have stopped it, and nothing was submitted for it." if waited else "There is nothing to stop."
    return say(" ".join([first, *(_standing(each, label) for each in late)]))


def tell_status(ctx: Context, label: Label) -> Route:
    """Say where the latest request stands, and any earlier one that is open or went through."""
    if not (actions := ctx.actions):
        return say("Nothing has been requested yet.")
    news = [
        _standing(each, label)
        for each in actions
        if each.kind == "effect" and (each.open or each.status == "succeeded" or each.id == actions[-1].id)
    ]
    if any(map(_is_busy, actions)):
        news.append("I am still working on your latest request.")
    elif actions[-1].kind == "job":
        news.append("Your latest request went no further, and nothing was submitted for it.")
    return say(" ".join(news))


def _is_busy(action: Action) -> bool:
    return action.kind == "job" and (action.open or action.deliver_at is not None)


def _standing(effect: Action, label: Label) -> str:
    if effect.status == "succeeded":
        words = f"has gone through, with the reference {effect.result}"
    elif effect.unsettled:
        words = "was already submitted, and its outcome is not known yet"
    elif effect.unclaimed:
        words = "is waiting for approval" if effect.status == "proposed" else "is about to be submitted"
    else:
        words = "failed" if effect.status == "failed" else f"was {effect.status}, and was never submitted"
    return f"{label(effect)} {words}."
