"""An order desk with a timer, a handover and a sub-flow, whose effects are counted at a vendor."""

from datetime import timedelta
from operator import methodcaller

from picoflow import Approval, Flow, finish, goto, hand_over, say
from picoflow.testing import FunctionModel, call
from picoflow_flows.vendor import Vendor
from tests.kit import replay_here
from tests.turn.kit import Case

VENDOR = Vendor("orders")
"""It keeps its orders in the test's folder, and takes the same one as often as it is sent."""
CANCEL_1, SORRY_3 = "cancel order 1", "sorry, order 3"
CALLS = {
    CANCEL_1: call("cancel", order="1"),
    SORRY_3: call("cancel", order="3"),
    "remind me": call("remind"),
    "a person, please": call("transfer"),
    "a refund": call("start_refund"),
    "pay me": call("pay"),
}


def obey(request):
    last = request.messages[-1]
    return CALLS.get(last.content, f"Heard: {last.content}") if last.role == "user" else "Noted."


def at_the_vendor(effect):
    effect.reconcile(lambda ctx, **args: VENDOR.find_or_void(ctx.idempotency_key))
    return effect


def refunding():
    flow = Flow("refunds", state=Case)

    @at_the_vendor
    @flow.step("ask").effect(approval=Approval(role="supervisor"), depends_on=None)
    async def pay(ctx) -> str:
        return await VENDOR.order(ctx.idempotency_key, "any", what="pay")

    pay.on_outcome(lambda ctx, outcome: finish(f"The refund {outcome.status}.", outcome.status))
    return flow


def order_desk(name, **options):
    flow = Flow(name, state=Case, model=FunctionModel(obey), **options)
    desk, refund = flow.step("desk"), flow.subflow("refund", refunding())
    desk.tool(name="remind", pure=True)(
        lambda ctx: ctx.schedule("nudge", after=timedelta(hours=1), unless_user_writes=True)
    )
    desk.tool(name="transfer", pure=True)(lambda ctx: hand_over("One moment."))
    desk.tool(name="start_refund", pure=True)(lambda ctx: goto(refund))
    refund.on_finish(lambda ctx, status: ctx.state.notes.append(status))
    flow.on_message(lambda ctx, text: goto(desk) if text == "never mind" else None)

    @at_the_vendor
    @desk.effect(exclusive=True)
    async def cancel(ctx, order: str) -> str:
        return await VENDOR.order(ctx.idempotency_key, "any", what=f"cancel {order}")

    @at_the_vendor
    @desk.effect
    async def send_email(ctx) -> str:
        return await VENDOR.order(ctx.idempotency_key, "any", what="email")

    @flow.on_event("nudge")
    def nudge(ctx, data):
        ctx.propose(send_email)
        return say("Still there?")

    cancel.on_outcome(
        lambda ctx, outcome: say(f"Cancelling {outcome.action.args['order']} {outcome.status}.")
    )
    send_email.on_outcome(lambda ctx, outcome: say(f"The email {outcome.status}."))
    return flow


FLOWS = {on_busy: order_desk(on_busy, on_busy=on_busy) for on_busy in ("queue", "merge")}
WORK = methodcaller("work")


def message(text, flow="queue"):
    """A call that any process can make on its engine. Making it again is a retry of the same request."""
    return methodcaller("run", flow, text, session_id="s", owner="guest", request_id=text)


def command(name, *args, **options):
    return methodcaller(name, "s", *args, **options)


class Desk:
    """The test's own process. `engine` runs effects at once, and `deferring` leaves them queued."""

    def __init__(self, engines, url, clock):
        self.clock = clock
        self.engine = engines(*FLOWS.values(), store=url, clock=clock)
        self.deferring = engines(*FLOWS.values(), store=self.engine.store, clock=clock, dispatch="worker")

    async def hears(self, *texts, flow="queue"):
        return [await message(text, flow)(self.deferring) for text in texts][-1]

    async def settle(self):
        """Work until no deadline is left, check that every session replays, and return the session "s"."""
        for _ in range(3):
            await self.engine.work()
            self.clock.advance(hours=1)
        sessions = {each.id: await self.engine.get(each.id) for each in await self.engine.sessions()}
        for session in sessions.values():
            assert (session.due_at, session.unanswered, session.errors) == (None, None, 0), session.logs
            report = await replay_here(FLOWS[session.flow], session)
            assert report.status == "same", str(report)
        return sessions["s"]


async def orders():
    return [each["what"] for each in await VENDOR.orders()]


def texts(session):
    return [each.content for each in session.transcript]
