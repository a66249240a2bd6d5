"""What a tool returns as an `Attachment` reaches the model, in a place where its provider takes one."""

import json
from itertools import pairwise

import pytest

from picoflow import Attachment, Flow, goto
from tests.providers import Says
from tests.providers.kit import NAMES, THROUGH_LITELLM, extends, model_at
from tests.providers.script import objects_in

pytestmark = [*THROUGH_LITELLM, pytest.mark.slow]

OLDER = ["gemini/gemini-2.5-flash", "bedrock/us.meta.llama4-maverick-17b-instruct-v1:0"]
PNG = Attachment.from_bytes(b"the first image", media_type="image/png")
GIF = Attachment.from_bytes(b"a moving image", media_type="image/gif")
PDF = Attachment.from_bytes(b"an invoice", media_type="application/pdf", name="invoice.pdf")


def calls(*names, turn=0):
    return Says(calls=[(f"c{turn}{n}", name, "{}") for n, name in enumerate(names)], thinking="Hm")


def returning(result):
    return lambda ctx: result


def archive(model, **results):
    flow = Flow("f", model=model)
    step = flow.step("first", prompt="Help.")
    flow.step("bare", prompt="No tools here.")
    step.effect(name="book")(lambda ctx: "B-1")
    step.tool(name="leave")(lambda ctx: goto("bare"))
    for name, result in (
        {"text": "plain", "png": PNG, "gif": GIF, "pdf": ["Found it", PDF]} | results
    ).items():
        step.tool(name=name)(returning(result))
    return flow


def times_sent(request, attachment):
    """How often the attachment is in the request as an image or a file, and not as text."""
    keys = ("data", "bytes", "url", "image_url", "file_data")
    return sum(
        str(each.get(key)).endswith(attachment.data) for each in objects_in(request.body) for key in keys
    )


@pytest.mark.parametrize("name", [*NAMES, *OLDER])
async def test_each_attachment_of_several_calls_is_sent_once_and_requests_extend(
    engines, provider, name, ask
):
    provider.script += [
        calls("png", "text", "pdf"),
        calls("gif", "book", "pdf", turn=1),
        Says("Seen", thinking="Ah"),
    ]
    provider.script += [Says("Again")]
    engine = engines(archive(model_at(provider, name)))
    assert [(await ask(engine)).text for _ in range(2)] == ["Seen", "Again"]
    assert [[times_sent(request, each) for each in (PNG, GIF, PDF)] for request in provider.received] == [
        [0, 0, 0],
        [1, 0, 1],
        [1, 1, 2],
        [1, 1, 2],
    ]
    results = [line[1] for line in provider.received[-1].conversation.lines if line[0] == "result"]
    assert results == [
        "The result is attached.",
        "plain",
        "Found it",
        "The result is attached.",
        "B-1",
        "Found it",
    ]
    assert all(extends(*pair) for pair in pairwise(provider.received))


async def test_an_attachment_stays_in_its_result_where_the_provider_allows_that(engines, provider, kind):
    provider.script += [calls("text", "png"), Says("Seen")]
    await engines(archive(model_at(provider, kind))).run("f", "go")
    notices = [line[1] for line in provider.received[1].conversation.lines[1:] if line[0] == "user"]
    assert ["Your call to png, number 2 of those above" in each for each in notices] == [True] * (
        kind == "chat"
    )
    if kind == "anthropic":
        assert "cache_control" in provider.requests[1]["messages"][-1]["content"][-1]


async def test_a_step_with_no_tools_still_gets_the_attachments(engines, provider, kind, ask):
    provider.script += [calls("png", "pdf", "leave"), Says("Seen")]
    await ask(engines(archive(model_at(provider, kind))))
    last = provider.received[-1]
    assert (last.conversation.tools, times_sent(last, PNG), times_sent(last, PDF)) == ([], 1, 1)


@pytest.mark.parametrize(
    ("media_type", "takers"),
    [("image/png", ["chat", "responses"]), ("application/pdf", ["anthropic"])],
)
async def test_a_url_is_passed_on_or_else_the_model_is_told(engines, provider, kind, media_type, takers):
    link = Attachment(url=f"{provider.url}/a", media_type=media_type)
    provider.script += [calls("link"), Says("Seen")]
    await engines(archive(model_at(provider, kind), link=link)).run("f", "go")
    sent = json.dumps(provider.requests[1])
    assert (link.url in sent, "cannot be shown" in sent) == (kind in takers, kind not in takers)
