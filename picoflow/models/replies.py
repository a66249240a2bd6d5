"""Converts LiteLLM's response to a `ModelReply`, whatever word the provider has for how it ended."""

import json
from contextlib import suppress

from picoflow.document.records import Call, Usage
from picoflow.models.chat_format import WireRequest
from picoflow.models.protocol import ModelReply
from picoflow.models.raw import RawResponse
from picoflow.models.target import Target, Wire
from picoflow.models.thinking import provider_data

# LiteLLM's own words are "length" and "content_filter". The others are providers' words that it can report as
# an ordinary end: always, or when the reply has a call.
_CUT_SHORT = {"length", "MAX_TOKENS", "CONTINUATION"}
MALFORMED = {
    *("error", "malformed_tool_use", "malformed_model_output", "schema_enforcement_failed"),
    *("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS"),
    *("MISSING_THOUGHT_SIGNATURE", "FINISH_REASON_UNSPECIFIED"),
}


def model_reply(
    response: Wire, raw: RawResponse, sent: WireRequest, target: Target, cost: float | None
) -> ModelReply:
    choice, counts = response["choices"][0], response.get("usage") or {}
    message = choice["message"]
    own_reason = raw.stop_reason or (choice.get("provider_specific_fields") or {}).get("native_finish_reason")
    reasons = {choice["finish_reason"], own_reason}
    # Gemini has a dozen words for a blocked reply and keeps adding more, so any other word counts as one.
    blocked = target.format == "gemini" and own_reason not in {None, "STOP", *_CUT_SHORT, *MALFORMED}
    refused = blocked or "content_filter" in reasons or raw.refusal_streamed or bool(message.get("refusal"))
    return ModelReply(
        text=sent.output.unwrap(message.get("content") or ""),
        calls=[_call(call) for call in message.get("tool_calls") or ()],
        refused=refused,
        cut_short=bool(reasons & _CUT_SHORT),
        malformed=bool(reasons & MALFORMED),
        provider_data=provider_data(message, target, sent.prefix, raw.thinking_first),
        usage=Usage(
            input_tokens=counts.get("prompt_tokens") or 0,
            output_tokens=counts.get("completion_tokens") or 0,
            cached_tokens=(counts.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
            reasoning_tokens=(counts.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0,
            calls=1,
            cost=cost,
        ),
    )


def _call(call: Wire) -> Call:
    args = call["function"].get("arguments") or "{}"
    with suppress(ValueError, RecursionError):  # Broken JSON stays as text, and the model is told so later.
        args = json.loads(args)
    name = call["function"].get("name") or ""
    return Call(
        name=name, args=args, id=call.get("id") or "", provider_data=call.get("provider_specific_fields")
    )
