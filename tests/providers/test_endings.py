"""Every way that a reply or a request can end, on every wire format."""

import asyncio
import time
from email.utils import formatdate

import pytest

from picoflow import Limits, Message, TurnFailed
from picoflow.errors import ModelError, ModelRefused, ReplyCutShort, ReplyMalformed
from picoflow.models import ModelRequest
from tests.providers import Fails, Says
from tests.providers.kit import THROUGH_LITELLM, flow_with, model_at

pytestmark = [*THROUGH_LITELLM, pytest.mark.slow]

CALL = [("a", "double", '{"number": 1}')]
ENDINGS = {
    "chat": {ReplyCutShort: "length model_length", ModelRefused: "content_filter", ReplyMalformed: "error"},
    "responses": {
        ReplyCutShort: "max_output_tokens max_messages steered reasoning_deadline_exceeded",
        ModelRefused: "content_filter",
    },
    "anthropic": {
        ReplyCutShort: "max_tokens model_context_window_exceeded pause_turn",
        ModelRefused: "refusal",
        ReplyMalformed: "schema_enforcement_failed",
    },
    "gemini": {
        ReplyCutShort: "MAX_TOKENS CONTINUATION",
        ModelRefused: "SAFETY RECITATION LANGUAGE OTHER BLOCKLIST PROHIBITED_CONTENT SPII IMAGE_SAFETY "
        "IMAGE_PROHIBITED_CONTENT IMAGE_OTHER NO_IMAGE IMAGE_RECITATION ESCALATION PUP_LIMITED_DISABLED "
        "MODEL_ARMOR PROMPT_BLOCKED",
        ReplyMalformed: "MALFORMED_FUNCTION_CALL MALFORMED_RESPONSE UNEXPECTED_TOOL_CALL TOO_MANY_TOOL_CALLS "
        "MISSING_THOUGHT_SIGNATURE FINISH_REASON_UNSPECIFIED",
    },
    "bedrock": {
        ReplyCutShort: "max_tokens model_context_window_exceeded",
        ModelRefused: "guardrail_intervened content_filtered",
        ReplyMalformed: "malformed_tool_use malformed_model_output",
    },
}
"""Each provider's words for a reply that is no answer, from the types in its SDK."""
EACH = [(kind, error, stops.split()) for kind, table in ENDINGS.items() for error, stops in table.items()]


def question(streamed):
    on_text = (lambda piece: None) if streamed else None
    messages = [Message(role="user", content="go")]
    return ModelRequest(session_id="s", step="only", prompt="", messages=messages, on_text=on_text)


def meanings(reply):
    flags = {ModelRefused: reply.refused, ReplyCutShort: reply.cut_short, ReplyMalformed: reply.malformed}
    return [error for error, is_set in flags.items() if is_set]


@pytest.mark.parametrize(("kind", "error", "stop"), [(k, e, stop) for k, e, stops in EACH for stop in stops])
async def test_an_ending_means_the_same_whatever_came_before_it(provider, kind, streamed, error, stop):
    for content in ({"thinking": "Let me see"}, {"text": "Your total is 1"}, {"calls": CALL}):
        provider.script.append(Says(stop=stop, **content))
        reply = await model_at(provider, kind).reply(question(streamed))
        assert meanings(reply) == [error], content
        if (kind, stop, streamed) != ("chat", "error", True):  # that stream breaks off before its usage
            assert (reply.usage.input_tokens, reply.usage.output_tokens) == (100, 20), content
            assert reply.usage.cost > 0


@pytest.mark.parametrize("fallback", [False, True])
@pytest.mark.parametrize(("kind", "error", "stop"), [(kind, error, stops[0]) for kind, error, stops in EACH])
async def test_only_a_complete_reply_is_delivered(engines, provider, kind, ask, error, stop, fallback):
    tries = 3 if error is ReplyMalformed else 1
    provider.script += [Says("Your total is 1", CALL, stop=stop)] * tries + [Says("Rescued")]
    spare = model_at(provider, "openai/gpt-4o") if fallback else None
    flow, ran = flow_with(model_at(provider, kind), fallback=spare)
    engine = engines(flow)
    if fallback:
        assert (await ask(engine)).text == "Rescued"
    else:
        with pytest.raises(error):
            await ask(engine)
    session = await engine.get("s")
    assert [request.model == "gpt-4o" for request in provider.received] == [False] * tries + [True] * fallback
    assert (ran, "Your total" in session.to_json()) == ([], False)
    assert session.usage.calls == tries + fallback
    assert len(session.journal[-1].model_calls[0].retries) == tries - 1 + fallback
    if stop != "error":
        assert session.usage.total_tokens == 120 * (tries + fallback)


async def test_a_refusal_in_words_is_not_an_answer(engines, provider, ask):
    provider.script.append(Says(refusal="I cannot help with that."))
    with pytest.raises(ModelRefused):
        await ask(engine := engines(flow_with(model_at(provider, "chat"))[0]))
    assert (await engine.get("s")).usage.total_tokens == 120


async def test_litellms_responses_bridge_still_hides_a_refusal_as_the_docs_say(provider, streamed):
    provider.script.append(Says(refusal="No."))
    reply = await model_at(provider, "responses").reply(question(streamed))
    assert (reply.text, meanings(reply)) == ("No." if streamed else "", [])


@pytest.mark.parametrize("kind", ["chat", "responses"])
async def test_a_request_that_a_content_policy_turns_away_is_a_free_refusal(engines, provider, kind, ask):
    words = "Your request was rejected as a result of our safety system."
    provider.script.append(Fails(400, message=words, code="content_policy_violation"))
    with pytest.raises(ModelRefused):
        await ask(engine := engines(flow_with(model_at(provider, kind))[0]))
    assert (await engine.get("s")).usage.cost == 0


async def test_a_malformed_gemini_reply_with_no_output_at_all_is_counted(provider, streamed):
    provider.script.append(Says(stop="MALFORMED_FUNCTION_CALL"))
    reply = await model_at(provider, "gemini").reply(question(streamed))
    assert (meanings(reply), reply.usage.total_tokens, reply.usage.cached_tokens) == (
        [ReplyMalformed],
        120,
        40,
    )
    assert reply.usage.cost > 0


async def test_a_reply_with_no_text_is_complete_if_its_provider_says_so(provider, kind, streamed):
    provider.script.append(Says(""))
    reply = await model_at(provider, kind).reply(question(streamed))
    assert (reply.text, meanings(reply)) == ("", [])


async def test_an_argument_is_not_taken_for_an_ending(provider, kind, streamed):
    arguments = '{"stop_reason": "error", "stopReason": "error", "finishReason": "SAFETY", "refusal": "No"}'
    provider.script.append(Says(arguments, [("a", "note", arguments)]))
    assert meanings(await model_at(provider, kind).reply(question(streamed))) == []


async def test_replies_that_overlap_keep_their_own_endings(provider, streamed):
    def by_model(request):
        return Says("Some text", stop="malformed_tool_use" if "opus" in request.model else None)

    names = ["bedrock", "bedrock/us.anthropic.claude-opus-5-5"] * 2
    provider.script += [by_model] * 4
    replies = await asyncio.gather(*[model_at(provider, name).reply(question(streamed)) for name in names])
    assert [reply.malformed for reply in replies] == [False, True] * 2


async def test_a_cut_stream_runs_no_partial_call_and_is_asked_again(engines, provider, kind):
    calls = [("a", "double", '{"number": 111}'), ("b", "double", '{"number": 222}')]
    provider.script += [Says("Let me", calls, cut=True), Says("Working.", calls), Says("Done")]
    flow, ran = flow_with(model_at(provider, kind))
    events = [event async for event in engines(flow).stream("f", "go")]
    assert (ran, len(provider.requests), events[-1].reply.text) == ([111, 222], 3, "Working.\n\nDone")
    assert [event.text for event in events if event.type == "restart"] == [""]


@pytest.mark.parametrize("fallback", [False, True])
@pytest.mark.parametrize(
    ("trouble", "requests", "error"),
    [
        (Fails(429, {"Retry-After": "0"}), 3, "429"),
        (Fails(429, {"Retry-After": "3600"}), 1, "429"),
        (Fails(500, {"Retry-After": "0"}), 3, "status 50[03]"),
        (Fails(401), 1, "Check the API key"),
    ],
)
async def test_trouble_costs_an_exact_number_of_requests(
    engines, provider, kind, ask, trouble, requests, error, fallback
):
    provider.script += [trouble] * requests + [Says("Rescued")]
    spare = model_at(provider, "openai/spare") if fallback else None
    engine = engines(flow_with(model_at(provider, kind), fallback=spare)[0])
    if fallback:
        assert (await ask(engine)).text == "Rescued"
    else:
        with pytest.raises(TurnFailed, match=error):
            await ask(engine)
    session = await engine.get("s")
    assert [each.model == "spare" for each in provider.received] == [False] * requests + [True] * fallback
    assert len(session.journal[-1].model_calls[0].retries) == requests - 1 + fallback
    assert "sk-test" not in session.to_json()


async def wait_after(provider, kind, streamed, failure):
    provider.script.append(failure)
    with pytest.raises(ModelError) as caught:
        await model_at(provider, kind).reply(question(streamed))
    assert caught.value.retryable
    return caught.value.retry_after


async def test_a_wait_is_read_from_each_form_of_header(provider, kind, streamed):
    for headers, seconds in [
        ({"Retry-After": "7"}, 7),
        ({"retry-after-ms": "1500", "Retry-After": "2"}, 1.5),
        ({"Retry-After": formatdate(time.time() + 600, usegmt=True)}, pytest.approx(600, abs=60)),
        ({"Retry-After": formatdate(0, usegmt=True)}, 0),
        ({"Retry-After": "-3"}, 0),
        ({"Retry-After": "soon", "retry-after-ms": "nan"}, None),
    ]:
        assert await wait_after(provider, kind, streamed, Fails(429, headers)) == seconds, headers


async def test_a_wait_is_read_from_geminis_retry_info(provider, streamed):
    assert await wait_after(provider, "gemini", streamed, Fails(429, retry_delay="7.5s")) == 7.5


async def test_a_hang_meets_the_deadline(engines, provider, kind, ask):
    retries = int(kind == "chat")  # the retry is the engine's, so one format is enough to show it
    provider.script += [Says("Warm"), Says(hangs=True), Says(hangs=True)]
    flow, _ = flow_with(model_at(provider, kind))
    await ask(engines(flow))
    with pytest.raises(TurnFailed, match="model_seconds"):
        await ask(engines(flow, limits=Limits(model_seconds=0.5, model_retries=retries)))
    assert len(provider.requests) == 2 + retries
