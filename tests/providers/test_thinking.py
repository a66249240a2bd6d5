"""Reasoning goes back to the model that made it, and Claude's only under the prefix that it was made under.

The mocks refuse a signature that is out of place, so each test also asserts that no request was refused.
"""

import json

import pytest

from picoflow import Flow, goto
from picoflow.models import Call, ModelReply
from picoflow.testing import ScriptedModel
from tests.providers import Fails, Says
from tests.providers.kit import NAMES, THROUGH_LITELLM, flow_with, model_at
from tests.providers.script import objects_in, sign

pytestmark = [*THROUGH_LITELLM, pytest.mark.slow]
on_claude = pytest.mark.parametrize("kind", ["anthropic", "bedrock"])

PING = [("a", "ping", "{}")]
SIBLINGS = {
    "responses": "openai/responses/gpt-5",
    "anthropic": "anthropic/claude-opus-5-5",
    "gemini": "gemini/gemini-3.1-pro-preview",
    "bedrock": "bedrock/us.anthropic.claude-opus-5-5",
}


def thoughts(provider):
    """The text of Claude's thinking blocks in each request."""
    return [
        [each["thinking"] for each in objects_in(request.conversation.items) if "signature" in each]
        for request in provider.received
    ]


def signatures(request):
    """How many signatures of the mocks' making the request has. They all begin alike."""
    return json.dumps(request.body).count(sign()[:4])


@pytest.mark.parametrize("kind", SIBLINGS)
async def test_reasoning_survives_a_restart_and_stays_with_its_model(
    engines, provider, kind, ask, sqlite_url
):
    provider.script.append(Says(calls=PING, thinking="Let me see"))
    others = [SIBLINGS[kind], *(name for name in NAMES if name != kind)]
    for name in (kind, kind, *others):
        provider.script.append(Says(""))
        await ask(engines(flow_with(model_at(provider, name))[0], store=sqlite_url))
    assert [signatures(request) > 0 for request in provider.received] == [False, True, True] + [False] * 5
    assert "Let me see" not in json.dumps(provider.requests[3:])


@pytest.mark.parametrize("kind", SIBLINGS)
async def test_a_fallback_takes_over_in_mid_turn_and_hands_back(engines, provider, kind, ask):
    provider.script += [Says(calls=PING, thinking="One"), Fails(401)]
    provider.script += [Says(calls=[("b", "ping", "{}")], thinking="Two"), Says("Done", thinking="Three")]
    flow, ran = flow_with(model_at(provider, kind), fallback=model_at(provider, SIBLINGS[kind]))
    assert ((await ask(engines(flow))).text, ran) == ("Done", ["ping", "ping"])
    assert [signatures(request) > 0 for request in provider.received] == [False, True, False, True]


@on_claude
@pytest.mark.parametrize("change", ["prompt", "tools"])
async def test_thinking_from_before_a_move_is_left_out_and_later_thinking_is_not(
    engines, provider, kind, ask, change
):
    flow = Flow("f", model=model_at(provider, kind))
    first = flow.step("first", prompt="Help.")
    move = first.tool(name="move")(lambda ctx: goto("second"))
    second = flow.step("second", prompt="Help more." if change == "prompt" else "Help.", tools=[move])
    if change == "tools":
        second.tool(name="ping")(lambda ctx: "pong")
    provider.script += [Says(calls=[("a", "move", "{}")], thinking="One"), Says("Here", thinking="Two")]
    provider.script.append(Says("Still here"))
    await ask(engine := engines(flow))
    await ask(engine)
    assert thoughts(provider) == [[], [], ["Two"]]


@on_claude
async def test_a_prompt_that_changes_and_changes_back(engines, provider, kind, ask):
    flow, prompts = Flow("f", model=model_at(provider, kind)), iter("AABBAA")
    flow.step("only", prompt=lambda ctx: next(prompts))
    engine = engines(flow)
    for number in "123456":
        provider.script.append(Says("Yes", thinking=number))
        await ask(engine)
    assert thoughts(provider) == [[], ["1"], [], ["3"], ["1", "2"], ["1", "2", "5"]]


@on_claude
async def test_a_window_that_moves_leaves_out_the_thinking_from_before(engines, provider, kind, ask):
    flow = Flow("f", model=model_at(provider, kind))
    flow.memory("main", window=8)
    flow.step("only", prompt="Help.")
    engine = engines(flow)
    for number in "123456":
        provider.script.append(Says("Yes", thinking=number))
        await ask(engine, f"Message {number}")
    assert thoughts(provider) == [[], ["1"], ["1", "2"], ["1", "2", "3"], [], ["5"]]


@on_claude
@pytest.mark.parametrize(
    ("layout", "returned"),
    [
        ("thinking thinking text call call", ["One", "One"]),
        ("thinking text thinking call call", []),
        ("text thinking call call", []),
        ("call thinking call", []),
        ("thinking call text call", ["One"]),
    ],
)
async def test_thinking_that_litellm_would_reorder_is_left_out(
    engines, provider, kind, ask, layout, returned
):
    provider.script.append(Says("On it.", [*PING, ("b", "ping", "{}")], thinking="One", layout=layout))
    provider.script += [Says("Done", thinking="Two"), Says("Bye")]
    await ask(engine := engines(flow_with(model_at(provider, kind))[0]))
    await ask(engine)
    assert thoughts(provider) == [[], returned, [*returned, "Two"]]


async def store_as_the_first_release_did(engines, url, provider_data, call_data=None):
    reply = ModelReply(
        calls=[Call(name="ping", id="a", provider_data=call_data)], provider_data=provider_data
    )
    await engines(flow_with(ScriptedModel(reply, "Pong"))[0], store=url).run("f", "go", session_id="s")


@on_claude
async def test_stored_thinking_with_no_record_of_its_prefix_is_left_out(
    engines, provider, kind, ask, sqlite_url
):
    blocks = [{"type": "thinking", "thinking": "Old", "signature": sign("another prompt")}]
    fields = {"thinking_blocks": blocks, "reasoning_content": "Old"}
    fields["provider_specific_fields"] = {"thinking_blocks": blocks}
    await store_as_the_first_release_did(engines, sqlite_url, {"provider": kind, "fields": fields})
    provider.script += [Says("One", thinking="New"), Says("Two")]
    await ask(engine := engines(flow_with(model_at(provider, kind))[0], store=sqlite_url))
    await ask(engine)
    assert thoughts(provider) == [[], ["New"]]
    assert "Old" not in json.dumps(provider.requests)


async def test_a_stored_gemini_signature_with_no_record_of_its_model_goes_back(engines, provider, sqlite_url):
    data, signed = {"provider": "gemini", "fields": {}}, {"thought_signature": sign("gemini-3.5-flash")}
    await store_as_the_first_release_did(engines, sqlite_url, data, signed)
    provider.script.append(Says("Hi"))
    await engines(flow_with(model_at(provider, "gemini"))[0], store=sqlite_url).run("f", "go", session_id="s")
    assert signatures(provider.received[0]) == 1


@pytest.mark.parametrize("kind", ["chat", "responses"])
async def test_stored_reasoning_items_go_back_only_to_the_responses_api(engines, provider, kind, sqlite_url):
    item = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": sign("gpt-5-mini", "rs_1")}
    data = {"provider": "openai", "fields": {"reasoning_items": [item]}}
    await store_as_the_first_release_did(engines, sqlite_url, data)
    provider.script.append(Says("Hi"))
    await engines(flow_with(model_at(provider, kind))[0], store=sqlite_url).run("f", "go", session_id="s")
    assert signatures(provider.received[0]) == (kind == "responses")
