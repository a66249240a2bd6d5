"""The queue of conversations that wait for a person, as an agent and an operator work in it."""

import pytest
from playwright.async_api import expect

from picoflow import Actor, Flow, hand_over, say
from tests.console.kit import MARKUP, shoot
from tests.kit import said

pytestmark = pytest.mark.slow

SAM = Actor("sam", roles=["agent"])


@pytest.fixture
async def desk(engines, serve, visit, clock):
    """Ann and then Bob wait for an agent, and Cy for a lawyer. Gives the engine, and Alex's page."""
    flow = Flow("desk")

    @flow.logic
    def only(ctx):
        return (
            hand_over("One moment.", role=ctx.message) if ctx.message in ("agent", "law") else say("Hello.")
        )

    engine = engines(flow, clock=clock)
    for owner, role in ("ann", "agent"), ("bob", "agent"), ("cy", "law"):
        clock.advance(minutes=1)
        await engine.run("desk", role, session_id=f"{owner} #1?", owner=owner)
    client = await serve(engine, console=True)
    url = client.base_url.join("/console/#handovers")
    return engine, await visit(url, extra_http_headers={"who": "alex/agent"})


async def take_ann(page):
    await page.get_by_role("link", name="ann").click()
    await page.get_by_role("button", name="Take over").dblclick()
    await expect(page.get_by_label("Reply")).to_be_visible()


async def lose_answers(page, pattern):
    async def lose(route):
        await route.fetch()
        await route.abort()

    await page.route(pattern, lose)


async def test_an_agent_takes_the_longest_waiting_writes_and_hands_back(desk, clock):
    engine, page = desk
    rows, log = page.get_by_label("Queue").get_by_role("link"), page.get_by_role("log")
    await expect(rows.locator("strong")).to_have_text(["ann", "bob"])
    await expect(page.get_by_role("link", name="Handovers")).to_contain_text("2")
    await shoot(page, "handovers-queue")
    await take_ann(page)
    await expect(rows.first).to_contain_text("with you")
    clock.advance(minutes=1)
    await engine.run("desk", f"{MARKUP} مرحبا", session_id="ann #1?")
    await page.get_by_label("Reply").fill(f"I am Alex.\n{MARKUP}")
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Reply")).to_have_value("")
    await page.reload()
    await expect(log.locator(".bubble").last).to_contain_text(f"alex I am Alex. {MARKUP}")
    await expect(rows.locator("strong")).to_have_text(["ann", "bob"])
    assert await page.locator("main img, main b").count() == 0
    await page.get_by_text("Hand back…").click()
    await page.get_by_label("Note for the assistant").fill("Refunded by hand")
    await shoot(page, "handovers-conversation")
    await page.get_by_role("button", name="Hand back").dblclick()
    await expect(page.get_by_text("has been handed back")).to_be_visible()
    await expect(rows.locator("strong")).to_have_text(["bob"])
    await expect(log).to_be_empty()
    await expect(page.locator(".handovers").get_by_role("alert")).to_have_count(0)
    session = await engine.get("ann #1?")
    assert (session.handover, said(session, "assistant")[-1]) == (None, f"I am Alex.\n{MARKUP}")
    assert "Refunded by hand" in session.messages[-1].content


async def test_someone_who_comes_second_is_told_who_has_it_and_cannot_write(desk):
    engine, page = desk

    async def sam_comes_first(route):
        await engine.take_over("ann #1?", by=SAM)
        await route.continue_()

    await page.route("**/takeover", sam_comes_first)
    await page.get_by_role("link", name="ann").click()
    await page.get_by_role("button", name="Take over").click()
    await expect(page.locator(".handovers").get_by_role("alert")).to_contain_text("already taken over")
    await expect(page.get_by_text("sam has this conversation")).to_be_visible()
    await expect(page.get_by_label("Reply")).to_have_count(0)
    await shoot(page, "handovers-taken")


async def test_a_lost_answer_neither_loses_nor_repeats_a_post(desk):
    engine, page = desk
    reply, alert = page.get_by_label("Reply"), page.locator(".handovers").get_by_role("alert")
    await lose_answers(page, "**/takeover")
    await take_ann(page)
    await page.route("**/posts", lambda route: route.abort())
    await reply.fill("Hello, Ann")
    await reply.press("Enter")
    await expect(alert).to_contain_text("Your text is kept")
    await page.get_by_role("link", name="bob").click()
    await page.go_back()
    await expect(reply).to_have_value("Hello, Ann")
    await page.unroute("**/posts")
    await lose_answers(page, "**/posts")
    await reply.press("Enter")
    await expect(reply).to_have_value("")
    await expect(page.locator(".handovers").get_by_role("button", name="Send")).to_be_enabled()
    await expect(alert).to_have_count(0)
    assert said(await engine.get("ann #1?"), "assistant") == ["One moment.", "Hello, Ann"]


async def test_after_signing_out_the_queue_and_the_conversation_are_gone(desk):
    _, page = desk
    await take_ann(page)
    await page.context.set_extra_http_headers({"who": ""})
    await expect(page.get_by_label("Queue").get_by_role("alert")).to_contain_text("Sign in")
    await expect(page.get_by_label("Queue").get_by_role("link")).to_have_count(0)
    await expect(page.get_by_text("One moment.")).to_have_count(0)
