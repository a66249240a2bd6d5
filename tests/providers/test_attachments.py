"""Attachments reach the provider, and nothing downloads a URL.

Every URL that LiteLLM could download is the mock's own, and the mock objects to being fetched from.
"""

import json

import pytest

from picoflow import Attachment, TurnFailed
from picoflow.models import LiteLLM
from picoflow.models.attachments import attachment_part
from picoflow.models.target import Target
from tests.providers import Says
from tests.providers.kit import THROUGH_LITELLM, flow_with, model_at
from tests.providers.script import objects_in

pytestmark = [*THROUGH_LITELLM, pytest.mark.slow]

PASSED_ON = {
    ("chat", "image/png"): "url",
    ("responses", "image/png"): "image_url",
    ("anthropic", "image/png"): "url",
    ("anthropic", "application/pdf"): "url",
}
"""Where a URL can be given to the provider, and the key that it has on the wire."""


@pytest.fixture(autouse=True)
async def _downloads_are_allowed(monkeypatch):
    """As when an application imports LiteLLM first, with its downloads on."""
    await LiteLLM.load()
    monkeypatch.setattr("litellm.user_url_allowed_hosts", ["127.0.0.1"])
    monkeypatch.setattr(
        "litellm.litellm_core_utils.prompt_templates.image_handling.MAX_IMAGE_URL_DOWNLOAD_SIZE_MB", 50
    )


async def test_bytes_reach_the_provider(engines, provider, kind, ask):
    provider.script.append(Says("Seen"))
    attachments = [
        Attachment.from_bytes(b"image", media_type="image/png"),
        Attachment.from_bytes(b"pdf", media_type="application/pdf"),
    ]
    await ask(engines(flow_with(model_at(provider, kind))[0]), "", attachments=attachments)
    assert all(each.data in json.dumps(provider.requests[0]) for each in attachments)


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("media_type", ["image/png", "application/pdf"])
async def test_a_url_is_passed_on_or_refused_by_name(engines, provider, kind, ask, scheme, media_type):
    provider.script.append(Says("Seen"))
    link = Attachment(url=f"{provider.url.replace('http', scheme)}/a", media_type=media_type)
    engine, key = engines(flow_with(model_at(provider, kind))[0]), PASSED_ON.get((kind, media_type))
    if key and (kind, media_type, scheme) != ("anthropic", "image/png", "http"):
        await ask(engine, attachments=[link])
        assert any(each.get(key) == link.url for each in objects_in(provider.requests))
    else:
        with pytest.raises(TurnFailed, match=r"Attachment\.from_bytes") as caught:
            await ask(engine, attachments=[link])
        assert (provider.requests, link.url in str(caught.value)) == ([], False)
        assert (await ask(engine, "Never mind")).text == "Seen"


@pytest.mark.parametrize(
    ("url", "passed_on"),
    [
        ("https://generativelanguage.googleapis.com/v1beta/files/a", True),
        ("https://www.youtube.com/watch?v=abcdefghijk", True),
        ("https://youtu.be/abcdefghijk", True),
        ("https://www.youtube.com/about", False),
    ],
)
def test_gemini_is_given_only_the_urls_that_litellm_leaves_to_it(url, passed_on):
    """These are not the mock's URLs, so no request is made."""
    from litellm.llms.vertex_ai.gemini.transformation import gemini_fetches_url_itself

    part = attachment_part(
        Attachment(url=url, media_type="video/mp4"), Target("gemini", "any", "gemini", True)
    )
    assert (part is not None) == gemini_fetches_url_itself(url) == passed_on


async def test_a_url_goes_to_the_fallback_and_does_not_fail_later_turns(engines, provider, ask):
    provider.script += [Says("Seen"), Says("Hello again")]
    engine = engines(flow_with(model_at(provider, "bedrock"), fallback=model_at(provider, "chat"))[0])
    await ask(engine, attachments=[Attachment(url=f"{provider.url}/a", media_type="image/png")])
    await ask(engine)
    assert ["claude" in request.model for request in provider.received] == [False, True]
    assert ("user", "(an attachment that you cannot be shown)") in provider.received[1].conversation.lines
