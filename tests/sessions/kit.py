"""A small shop, and a store that counts what moves."""

from collections import Counter

from pydantic import BaseModel

from picoflow import Approval, Flow, Limits
from picoflow.testing import FunctionModel, call
from tests.kit import Tampered

COLD = Limits(cache_bytes=0)


class Basket(BaseModel):
    item: str = ""


def shop(prompt="Sell.", window=8, **options):
    """A message such as "buy tea" calls the function that it names. Anything else is just answered."""

    def reply(request):
        requests.append(request)
        verb, _, item = request.messages[-1].content.partition(" ")
        if request.messages[-1].role == "user" and verb == "fail":
            return RuntimeError("down")
        wanted = request.messages[-1].role == "user" and verb in ("buy", "refund", "quote", "count")
        return call(verb, item=item) if wanted else f"answer {len(requests)}"

    flow, requests = Flow("shop", state=Basket, **{"model": FunctionModel(reply)} | options), []
    flow.requests = requests
    if window:
        flow.memory("main", window=window)
    step = flow.step("desk", prompt=prompt)
    step.effect(name="buy")(lambda ctx, item: f"bought {item}")
    step.effect(name="refund", approval=Approval(role="supervisor"), depends_on=None)(
        lambda ctx, item: f"refunded {item}"
    )
    flow.quote = step.job(name="quote")(lambda ctx, item: f"price of {item}")
    step.tool(name="count")(lambda ctx, item: len(ctx.actions))
    return flow


class Metered(Tampered):
    def __init__(self, store):
        super().__init__(store, None)
        self.moved = Counter()
        self.load_excerpt = self._load_excerpt

    async def load(self, session_id, *, after=None):
        change = await self._store.load(session_id, after=after)
        self.moved.update(reads=1, commits_read=len(change.rows) if change else 0)
        return change

    async def _load_excerpt(self, session_id, selection):
        excerpt = await self._store.load_excerpt(session_id, selection)
        self.moved.update(reads=1)
        if excerpt:
            self.moved.update(commits_read=len(excerpt.rows), heads_read=excerpt.head_json is not None)
            self.moved.update(messages_read=sum(text.count('"role"') for text in excerpt.messages))
        return excerpt

    async def save(self, change, *, expected):
        self.moved.update(saves=1, written=len(change.head_json) + sum(map(len, change.rows)))
        return await self._store.save(change, expected=expected)

    async def during(self, work):
        self.moved = Counter()
        self.result = await work
        return self.moved.copy()
