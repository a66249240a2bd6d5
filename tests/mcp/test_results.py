"""What a model is told of a read, and what is stored of a write."""

import base64

import pytest

from picoflow.mcp import MCP
from tests.kit import replay_here
from tests.mcp.kit import FIND, REFUND, SHORT, careless_server, desk

pytestmark = pytest.mark.slow


def text(words):
    return {"type": "text", "text": words}


def encoded(content):
    return base64.b64encode(content).decode()


def blob(name, media_type, content):
    return {
        "type": "resource",
        "resource": {"uri": f"file:///{name}", "mimeType": media_type, "blob": content},
    }


PHOTO = {"type": "image", "mimeType": "image/png", "data": encoded(b"x" * 1_200_000)}


@pytest.mark.parametrize(
    ("content", "structured", "heard"),
    [
        ([], None, "The result is empty."),
        ([text("a"), text("b")], None, '["a","b"]'),
        ([], {"n": 1}, '{"n":1}'),
        ([text('{ "n": 1 }')], {"n": 1}, '{"n":1}'),
        ([text("Found one.")], {"n": 1}, '["Found one.",{"n":1}]'),
        ([text("Ann")], {"result": "Ann"}, "Ann"),
        ([text("1"), text("2")], {"result": [1, 2]}, "[1,2]"),
        (
            [{"type": "resource_link", "name": "a", "uri": "file:///a"}],
            None,
            '{"name":"a","uri":"file:///a","type":"resource_link"}',
        ),
        (
            [{"type": "resource", "resource": {"uri": "file:///a", "text": "hi"}}],
            None,
            '{"uri":"file:///a","text":"hi"}',
        ),
        ([blob("a", "text/csv; charset=utf-8", encoded(b"1,2"))], None, '{"uri":"file:///a","text":"1,2"}'),
        (
            [blob("a", "image/png", "%%")],
            None,
            "[file:///a (image/png) is left out, because it is not valid base64.]",
        ),
        (
            [{"type": "audio", "mimeType": "audio/wav", "data": encoded(b"abc")}],
            None,
            "[A file (audio/wav) of 3 bytes is left out, because models cannot read it.]",
        ),
    ],
)
async def test_the_model_hears_each_part_of_a_result_once(shop, serve, content, structured, heard):
    shop.plan(does={"find": {"content": content, "structuredContent": structured}})
    _, say = serve(desk(MCP(shop.url, read_only=["find"])))
    assert (await say("find")).text == heard


@pytest.mark.parametrize("legacy", [False, True])
async def test_files_are_attached_to_a_read_and_named_in_a_write(shop, serve, legacy):
    result = {"content": [text("Here."), PHOTO, blob("bill.pdf", "application/pdf", encoded(b"%PDF"))]}
    result = {**result, "structuredContent": result}  # As the reference filesystem server does.
    shop.plan(does={"find": result, "refund": result}, legacy=legacy)
    engine, say = serve(flow := desk(MCP(shop.url, read_only=["find"])))
    await say("find")
    await say("refund")
    session = await engine.get("s")
    [answer] = [message for message in session.messages if message.attachments]
    assert answer.content == "Here."
    assert [(each.media_type, each.name, each.data) for each in answer.attachments] == [
        ("image/png", None, PHOTO["data"]),
        ("application/pdf", "bill.pdf", encoded(b"%PDF")),
    ]
    assert "(image/png) of 1,200,000 bytes is left out" in session.actions[0].result[1]
    assert (await replay_here(flow, session)).status == "same"


@pytest.mark.parametrize(
    ("does", "heard"),
    [
        ({"content": [text("No such customer.")], "isError": True}, "No such customer."),
        ({"content": [], "isError": True}, "The server reported an error, and gave no reason."),
        ({"code": -32602, "message": "Bad name."}, "Bad name."),
        ("ask for ever", "The server asked for more input, which was declined."),
    ],
)
async def test_a_reads_error_goes_to_the_model_as_a_refusal(shop, serve, does, heard):
    shop.plan(does={"find": does})
    engine, say = serve(flow := desk(MCP(shop.url, read_only=["find"])))
    assert (await say("find")).text.startswith(f"Error: {heard}")
    assert (await replay_here(flow, await engine.get("s"))).status == "same"


@pytest.mark.parametrize("legacy", [False, True])
async def test_a_request_for_input_is_declined(shop, serve, legacy):
    shop.plan(does={"find": "ask"}, legacy=legacy)
    _, say = serve(desk(MCP(shop.url, read_only=["find"])))
    assert (await say("find")).text == "decline"


async def test_the_model_is_told_of_a_read_that_hangs_and_the_next_one_works(shop, serve):
    shop.plan(held=["find"])
    _, say = serve(desk(MCP(shop.url, read_only=["find"], timeout=SHORT)))
    assert (await say("find")).text == "Error: The server gave no answer in 2 s."
    shop.plan(held=[])
    assert (await say("find")).text == "find done"


async def test_a_result_that_is_not_valid_mcp_refuses_a_read_and_leaves_a_write_unknown(serve):
    _, say = serve(desk(MCP(careless_server(FIND, REFUND), read_only=["find"], errors="failed")))
    assert (await say("find")).text == "Error: its answer is not valid MCP, at content"
    assert "its outcome is unknown" in (await say("refund")).text
