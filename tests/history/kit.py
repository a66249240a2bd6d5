"""Messages in OpenAI's chat format, and a flow to carry them on."""

import json

from picoflow import Flow
from picoflow.testing import FunctionModel

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def user(content):
    return {"role": "user", "content": content}


def assistant(content, *calls):
    return {"role": "assistant", "content": content} | ({"tool_calls": list(calls)} if calls else {})


def calling(call_id, name, arguments="{}"):
    arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def image(url=f"data:image/png;base64,{PIXEL}"):
    return {"type": "image_url", "image_url": {"url": url, "detail": "low"}}


ORDER = [
    {"role": "system", "content": "You are the old bot."},
    user("Cancel A1, please."),
    assistant(None, calling("c1", "cancel", {"order": "A1"})),
    result("c1", '{"refund": 5}'),
    assistant("It is cancelled."),
]


def desk(model=None, name="desk", **options):
    """A flow whose model repeats all that it is shown, and the list of the calls that really ran."""
    model = model or FunctionModel(lambda request: "|".join(each.content for each in request.messages))
    flow, ran = Flow(name, model=model, **options), []

    @flow.step("only", prompt="Help.").effect
    def cancel(ctx, order: str):
        ran.append(order)

    return flow, ran


app, _ = desk()
