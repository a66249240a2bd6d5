"""Each provider's own SDK can talk to its mock, and reads from it what the script said."""

import json
from contextlib import closing

import pytest

from tests.providers import Fails, Says

pytestmark = [pytest.mark.xdist_group("sdks"), pytest.mark.slow]  # One worker pays for importing them.

SAYS = Says("Hello there", [("c1", "double", '{"number": 21}')], thinking="Let me see")
SAID = ("Hello there", "double", {"number": 21})
SLOW_DOWN = Fails(429, message="Slow down")
HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def openai_client(provider):
    import openai

    options = {"max_retries": 0, "_strict_response_validation": True}
    with openai.OpenAI(base_url=provider.url, api_key="sk-test", **options) as client:
        yield client


def test_openai_chat(provider, streamed, openai_client):
    import openai

    def ask():
        if not streamed:
            return openai_client.chat.completions.create(model="m", messages=HI)
        usage = {"include_usage": True}
        with openai_client.chat.completions.stream(model="m", messages=HI, stream_options=usage) as stream:
            return stream.get_final_completion()

    provider.script += [SAYS, Says(refusal="I cannot"), SLOW_DOWN]
    reply = ask()
    message = reply.choices[0].message
    (call,) = message.tool_calls
    assert (message.content, call.function.name, json.loads(call.function.arguments)) == SAID
    assert (reply.choices[0].finish_reason, reply.usage.total_tokens) == ("tool_calls", 120)
    assert ask().choices[0].message.refusal == "I cannot"
    with pytest.raises(openai.RateLimitError, match="Slow down"):
        ask()


def test_openai_responses(provider, streamed, openai_client):
    import openai

    def ask():
        if not streamed:
            return openai_client.responses.create(model="m", input=HI)
        with openai_client.responses.stream(model="m", input=HI) as stream:
            return list(stream)[-1].response

    provider.script += [SAYS, Says(refusal="I cannot"), Says("Your", stop="max_output_tokens"), SLOW_DOWN]
    reply = ask()
    reasoning, _, call = reply.output
    assert (reply.output_text, call.name, json.loads(call.arguments)) == SAID
    assert (reasoning.summary[0].text, reply.usage.total_tokens) == ("Let me see", 120)
    assert ask().output[0].content[0].refusal == "I cannot"
    assert ask().incomplete_details.reason == "max_output_tokens"
    with pytest.raises(openai.RateLimitError, match="Slow down"):
        ask()


def test_anthropic(provider, streamed):
    import anthropic

    def ask(messages):
        options = {"max_retries": 0, "_strict_response_validation": True}
        with anthropic.Anthropic(base_url=provider.url, api_key="sk-test", **options) as client:
            request = {"model": "m", "max_tokens": 99, "messages": messages}
            if not streamed:
                return client.messages.create(**request)
            with client.messages.stream(**request) as stream:
                return stream.get_final_message()

    provider.script += [SAYS, SLOW_DOWN]
    reply = ask(HI)
    thinking, text, call = reply.content
    assert (text.text, call.name, call.input) == SAID
    assert (thinking.thinking, bool(thinking.signature)) == ("Let me see", True)
    assert (reply.stop_reason, reply.usage.output_tokens) == ("tool_use", 20)
    with pytest.raises(anthropic.RateLimitError, match="Slow down"):
        ask(HI)


def test_gemini(provider, streamed):
    from google import genai

    def ask():
        with genai.Client(
            api_key="sk-test", vertexai=False, http_options={"base_url": provider.url}
        ) as client:
            request = {"model": "gemini-3.5-flash", "contents": "Hi"}
            if streamed:
                return list(client.models.generate_content_stream(**request))
            return [client.models.generate_content(**request)]

    provider.script += [SAYS, Says(stop="PROMPT_BLOCKED"), SLOW_DOWN]
    chunks = ask()
    thought, *texts, call = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
    assert ("".join(part.text for part in texts), call.function_call.name, call.function_call.args) == SAID
    assert (thought.thought, bool(call.thought_signature)) == (True, True)
    assert (chunks[-1].candidates[0].finish_reason, chunks[-1].usage_metadata.total_token_count) == (
        "STOP",
        120,
    )
    assert ask()[0].prompt_feedback.block_reason == "PROHIBITED_CONTENT"
    with pytest.raises(genai.errors.ClientError, match="Slow down"):
        ask()


def test_bedrock(provider, streamed):
    import botocore.config
    import botocore.session

    client = botocore.session.get_session().create_client(
        "bedrock-runtime",
        region_name="us-east-1",
        endpoint_url=provider.url,
        aws_access_key_id="id",
        aws_secret_access_key="key",
        config=botocore.config.Config(retries={"total_max_attempts": 1}, defaults_mode="standard"),
    )
    request = {"modelId": "claude", "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
    provider.script += [SAYS, SLOW_DOWN]
    with closing(client):
        if streamed:
            events = list(client.converse_stream(**request)["stream"])
            deltas = [each["contentBlockDelta"]["delta"] for each in events if "contentBlockDelta" in each]
            (start,) = [each["contentBlockStart"]["start"] for each in events if "contentBlockStart" in each]
            arguments = json.loads("".join(each["toolUse"]["input"] for each in deltas if "toolUse" in each))
            said = ("".join(each.get("text", "") for each in deltas), start["toolUse"]["name"], arguments)
            reply = events[-2]["messageStop"] | events[-1]["metadata"]
            assert any(each.get("reasoningContent", {}).get("signature") for each in deltas)
        else:
            reply = client.converse(**request)
            thinking, text, call = reply["output"]["message"]["content"]
            said = (text["text"], call["toolUse"]["name"], call["toolUse"]["input"])
            assert thinking["reasoningContent"]["reasoningText"]["signature"]
        assert (said, reply["stopReason"], reply["usage"]["totalTokens"]) == (SAID, "tool_use", 120)
        with pytest.raises(client.exceptions.ClientError, match="Slow down"):
            client.converse(**request)
