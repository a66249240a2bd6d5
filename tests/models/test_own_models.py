"""What the engine makes of any model's endings and chunks, here and over HTTP."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from picoflow import Flow, Usage
from picoflow.document.json_values import replace_surrogates
from picoflow.errors import ModelError, ModelRefused, ReplyCutShort, ReplyMalformed
from picoflow.models import ModelReply
from picoflow.testing import ScriptedModel, call
from picoflow.turn.reply_stream import ReplyStream, join_texts
from tests.http.conftest import events_of, serve  # noqa: F401

ENDINGS = [
    ("refused", ModelRefused, 1, 422),
    ("cut_short", ReplyCutShort, 1, 502),
    ("malformed", ReplyMalformed, 3, 502),
]


def flow_with(model, **options):
    flow = Flow("f", model=model, **options)
    flow.step("only").effect(name="book")(lambda ctx: "B-1")
    return flow


def ended(ending):
    usage = Usage(input_tokens=7, calls=1)
    return ModelReply(text="Your total is 1", calls=[call("book")], usage=usage, **{ending: True})


@pytest.mark.parametrize(("ending", "error", "tries", "status"), ENDINGS)
async def test_an_incomplete_reply_fails_by_name_and_is_counted(engines, serve, ending, error, tries, status):  # noqa: F811
    engine = engines(flow_with(ScriptedModel(*[ended(ending)] * tries * 2)))
    with pytest.raises(error):
        await engine.run("f", "go", session_id="s")
    session = await engine.get("s")
    assert (session.usage.input_tokens, list(session.actions)) == (7 * tries, [])
    response = await (await serve(engine)).post("/sessions", json={"flow": "f", "message": "go"})
    assert (response.status_code, response.json()["code"]) == (status, error.code)


async def test_a_malformed_reply_is_asked_for_again_and_a_cut_one_goes_to_the_fallback(engines):
    model = ScriptedModel(ended("malformed"), ended("cut_short"))
    spare = ScriptedModel(ModelReply(text="Your total is 100", usage=Usage(input_tokens=1, calls=1)))
    *events, done = [event async for event in engines(flow_with(model, fallback=spare)).stream("f", "go")]
    assert (done.reply.text, done.reply.usage.input_tokens) == ("Your total is 100", 15)
    assert [event.text for event in events if event.type == "restart"] == ["", ""]


class Chunks:
    """Streams each list of pieces in turn. All but the last then fail."""

    name = "chunks"

    def __init__(self, *attempts):
        self._attempts = list(attempts)

    async def reply(self, request):
        pieces = self._attempts.pop(0)
        for piece in pieces:
            request.on_text(piece)
        if self._attempts:
            raise ModelError("The stream broke.", retryable=True, retry_after=0)
        return ModelReply(text="".join(pieces))


@pytest.mark.parametrize(
    ("attempts", "text"),
    [
        ([["a \ud83d"]], "a \ufffd"),
        ([["a \ud83d", "", "\ude00", " \udc00b"]], "a 😀 \ufffdb"),
        ([["\ud83d"], ["\ude00a"]], "\ufffda"),
    ],
)
@pytest.mark.parametrize("protocol", ["http", "ag-ui"])
async def test_chunks_with_surrogates_add_up_to_the_stored_text(engines, serve, protocol, attempts, text):  # noqa: F811
    client = await serve(engine := engines(flow_with(Chunks(*attempts))))
    if protocol == "http":
        body, headers = {"flow": "f", "message": "go"}, {"accept": "text/event-stream"}
        *events, last = [
            each async for each in events_of(await client.post("/sessions", json=body, headers=headers))
        ]
        assert ("".join(data["text"] for _, data, _ in events), last[0]) == (text, "done")
    else:
        body = {"threadId": "t", "runId": "r", "messages": [{"id": "1", "role": "user", "content": "go"}]}
        events = [data async for _, data, _ in events_of(await client.post("/ag-ui/f", json=body))]
        assert ("".join(each.get("delta", "") for each in events), events[-1]["type"]) == (
            text,
            "RUN_FINISHED",
        )
    (found,) = await engine.sessions()
    assert (await engine.get(found.id)).messages[-1].content == text


@given(st.sampled_from(["", "Before"]), st.lists(st.lists(st.sampled_from("a😀\ud83d \ude00")).map("".join)))
async def test_any_pieces_add_up_to_the_cleaned_text_with_no_restart(before, pieces):
    stream = ReplyStream((events := []).append)
    write = stream.text_callback(before)
    for piece in pieces:
        write(piece)
    stream.mark_saved(text := join_texts(before, replace_surrogates("".join(pieces))))
    assert all(event.type == "text" and event.text for event in events)
    assert "".join(event.text for event in events) == text
