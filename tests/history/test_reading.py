"""What people really have as a list of messages becomes a history that any provider takes."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from picoflow import Attachment, Limits
from picoflow.errors import InvalidInput, LimitExceeded
from picoflow.models.transcript import NO_RESULT
from picoflow.runtime import validation
from tests.history.kit import PIXEL, assistant, calling, image, result, user


def read(*messages, **limits):
    return validation.history(messages, "history", Limits(**limits))


def shown(transcript):
    return [(each.role, each.content) for each in transcript.messages if not each.hidden]


def warned(transcript, words):
    return [list(positions) for text, positions in transcript.warnings.items() if words in text]


@pytest.mark.parametrize("role", ["system", "developer"])
def test_an_old_prompt_is_kept_from_models_wherever_it_is(role):
    found = read({"role": role, "content": "a"}, user("b"), {"role": role, "content": "c"})
    assert shown(found) == [("user", "b")] and [each.content for each in found.messages] == ["a", "b", "c"]
    assert warned(found, "System and developer") == [[0, 2]]


def test_parts_become_text_and_attachments():
    pdf = {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERg=="}}
    parts = [{"type": "text", "text": "a"}, image(), "b", image("HTTPS://example.com/a.PNG?x=.gif"), pdf]
    [message] = read(user([*parts, {"type": "image_url", "image_url": "https://example.com/7"}])).messages
    assert message.content == "a\nb"
    assert message.attachments == (
        Attachment(media_type="image/png", data=PIXEL),
        Attachment(media_type="image/png", url="https://example.com/a.PNG?x=.gif"),
        Attachment(media_type="application/pdf", data="JVBERg==", name="a.pdf"),
        Attachment(media_type="image/jpeg", url="https://example.com/7"),
    )


@pytest.mark.parametrize(
    "rest",
    [";base64,+/8=", ";base64,+/8", ";base64,-_8=", ";base64,+/\r\n8=", ";a=b;base64,%2B/8%3D", ",%FB%FF"],
)
def test_each_spelling_of_a_data_url_gives_the_same_bytes(rest):
    assert read(user([image(f"data:image/png{rest}")])).messages[0].attachments[0].data == "+/8="


@pytest.mark.parametrize(
    "fields",
    [
        {"content": None, "refusal": "No."},
        {"content": "No.", "refusal": "No."},
        {"content": [{"type": "refusal", "refusal": "No."}]},
    ],
)
def test_a_refusal_is_what_the_assistant_said(fields):
    assert shown(read({"role": "assistant", **fields})) == [("assistant", "No.")]


def test_an_sdk_object_and_its_dump_with_null_fields_read_as_the_plain_message():
    class Function(BaseModel):
        name: str = "f"
        arguments: str = '{"a": 1}'

    class ToolCall(BaseModel):
        id: str = "c"
        type: str = "function"
        function: Function = Function()

    class Reply(BaseModel):
        role: str = "assistant"
        content: None = None
        refusal: None = None
        audio: None = None
        function_call: None = None
        annotations: list[str] = []
        tool_calls: list[ToolCall] = [ToolCall()]

    plain = read(assistant(None, calling("c", "f", {"a": 1})), result("c", "r"))
    assert read(Reply(), result("c", "r")) == read(Reply().model_dump(), result("c", "r")) == plain
    assert not plain.warnings


@pytest.mark.parametrize("name", ["name", "x-trace-id", "gpt4.score"])
def test_a_field_that_is_not_kept_is_named(name):
    assert warned(read(user("a"), user("b") | {name: "kim"}), f'"{name}"') == [[1]]


def test_a_legacy_function_call_is_answered_by_name():
    asked = {"role": "assistant", "function_call": {"name": "f", "arguments": '{"a": 1}'}}
    reply, answer = read(asked, {"role": "function", "name": "f", "content": "r"}).messages
    assert (reply.calls[0].name, reply.calls[0].args) == ("f", {"a": 1})
    assert (answer.role, answer.author, answer.content) == ("tool", "f", "r")
    assert answer.call_id == reply.calls[0].id != ""


@pytest.mark.parametrize(("arguments", "args"), [("", {}), (None, {}), ("null", {}), ({"a": 1}, {"a": 1})])
def test_arguments_may_be_empty_or_parsed_already(arguments, args):
    made = {"id": "c", "function": {"name": "f", "arguments": arguments}}
    assert read(assistant(None, made)).messages[0].calls[0].args == args


@pytest.mark.parametrize("text", ['{"a": ', "[1]", '{"a": NaN}', "{'a': 1}", "[" * 9999], ids=lambda t: t[:9])
def test_arguments_that_are_no_json_object_are_kept_as_text(text):
    found = read(assistant(None, calling("c", "f", text)))
    assert (found.messages[0].calls[0].args, warned(found, "arguments")) == (text, [[0]])


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (None, ""),
        (0, "0"),
        ({"a": 1}, '{"a":1}'),
        ([{"type": "file", "size": 1}], '[{"type":"file","size":1}]'),
        ([{"type": "text", "text": "r"}], "r"),
    ],
)
def test_a_result_may_be_any_json(content, text):
    assert shown(read(assistant(None, calling("c", "f")), result("c", content)))[1] == ("tool", text)


def test_a_missing_result_is_said_to_be_missing_and_a_stray_one_is_hidden():
    found = read(result("gone", "stray"), assistant(None, calling("c", "f")), user("hello?"))
    assert shown(found) == [("assistant", ""), ("tool", NO_RESULT), ("user", "hello?")]
    assert (warned(found, "no call"), warned(found, "no result")) == ([[0]], [[1]])


def test_results_that_are_late_or_out_of_order_follow_their_calls():
    found = read(
        assistant("", calling("a", "f"), calling("b", "g")), result("b", "B"), user("u"), result("a", "A")
    )
    assert shown(found) == [("assistant", ""), ("tool", "A"), ("tool", "B"), ("user", "u")]


def test_a_repeated_id_means_the_latest_call_that_has_it():
    twice = assistant(None, calling("c", "g"), calling("c", "h"))
    found = read(
        assistant(None, calling("c", "f")), twice, result("c", "G"), result("c", "H"), result("c", "X")
    )
    answers = [(each.author, each.content) for each in found.messages if each.role == "tool"]
    assert answers == [("f", NO_RESULT), ("g", "G"), ("h", "H"), ("", "X")]


IDS = st.sampled_from(["a", "a_1_0", "call_1_0", "", None, 7])
MESSAGES = st.one_of(
    st.just(user("u")),
    st.builds(result, IDS, st.just("r")),
    st.lists(IDS, max_size=3).map(lambda ids: assistant("t", *[calling(each, "f") for each in ids])),
)


@given(st.lists(MESSAGES, max_size=10))
def test_in_any_order_each_call_has_its_own_id_and_one_result_and_no_result_is_lost(messages):
    found, waiting = read(*messages).messages, []
    for message in found:
        if message.role != "tool":
            assert not waiting
            waiting = [each.id for each in message.calls]
        elif not message.hidden:
            assert message.call_id == waiting.pop(0)
    ids = [each.id for message in found for each in message.calls]
    assert not waiting and all(ids) and len(set(ids)) == len(ids)
    assert sum(each.content == "r" for each in found) == sum(each["role"] == "tool" for each in messages)


@pytest.mark.parametrize(
    ("message", "error"),
    [
        ("SECRET", "history[1] must be an object, not str"),
        ({"content": "SECRET"}, "history[1].role must be one of"),
        ({"role": "SECRET 1"}, "not a text of 8 characters"),
        ({"role": 7}, "not int"),
        ({"role": "user "}, 'not "user "'),
        ({"role": "us\u00e9r"}, 'not "us\\u00e9r"'),
        ({"role": "human"}, 'not "human"'),
        (user({"text": "SECRET"}), "history[1].content must be a string, a list of parts or null"),
        (user([{"type": "text"}]), "history[1].content[0].text must be a string, not null"),
        (user([{"type": "input_audio"}]), 'not "input_audio"'),
        (assistant([{"type": "tool_use"}]), 'not "tool_use"'),
        (assistant([image()]), "only a user or a tool"),
        (user([image("SECRET.png")]), "image_url.url must be an HTTP or HTTPS address"),
        (user([image("data:image/png;base64,SECRET...")]), "not valid base64"),
        (user([image("data:image/png;base64,")]), "holds no data"),
        (user([{"type": "file", "file": {"file_id": "SECRET"}}]), "needs file_data"),
        ({"role": "assistant", "tool_calls": "SECRET"}, "tool_calls must be a list"),
        (assistant(None, {"name": "f", "args": {}}), "tool_calls[0].function must be an object"),
        (assistant(None, calling("c", "")), "function.name is empty"),
    ],
)
def test_a_mistake_is_refused_by_its_place_and_no_text_is_quoted(message, error):
    with pytest.raises(InvalidInput, match=re.escape(error)) as raised:
        read(user("fine"), message)
    assert "SECRET" not in str(raised.value)


def test_a_lone_surrogate_is_replaced():
    assert shown(read(user("a\ud83d"))) == [("user", "a\ufffd")]


def test_too_many_messages_are_refused_before_any_is_read():
    with pytest.raises(LimitExceeded, match="document_bytes"):
        validation.history(range(10**9), "history", Limits())


def test_reading_stops_where_the_room_runs_out():
    with pytest.raises(LimitExceeded, match="document_bytes"):
        read(*[user("x" * 900)] * 20, "never reached", document_bytes=10_000)


@pytest.mark.parametrize(
    "message", [user("é" * 60), assistant(["x" * 60] * 2), user([image()]), result("c", [image()])]
)
def test_each_message_is_held_to_the_limits_of_a_new_one(message):
    with pytest.raises(LimitExceeded, match="100 bytes"):
        read(message, message_bytes=100)


def test_a_long_result_is_cut_as_a_tools_is():
    found = read(
        assistant(None, calling("c", "f")), result("c", "x" * 900), result_bytes=100, message_bytes=50
    )
    assert found.messages[1].content.endswith("[cut: the whole was 900 bytes]")
    assert warned(found, "result_bytes") == [[1]]
