"""An eval's HTML page, in real Chromium."""

import json
from pathlib import Path

import pytest
from playwright.async_api import expect

from picoflow.replay import EvalReport
from picoflow.testing import ScriptedModel, call
from tests.console.conftest import chromium, serve, visit  # noqa: F401
from tests.console.kit import shoot
from tests.evals.kit import CURRENT, RENT, SAVINGS, cases, recorded

pytestmark = pytest.mark.slow

MARKUP = '</td></style><script>alert(1)</script><img src="x.png"> &amp; "quoted"'


async def test_the_page_loads_nothing_and_what_users_and_models_wrote_stays_text(visit):  # noqa: F811
    session = await recorded(MARKUP, [CURRENT, RENT], "مرحبا، أين طلبي؟", "Thanks")
    model = ScriptedModel(call("close", account=MARKUP), MARKUP, CURRENT, "No.", SAVINGS, "You are welcome.")
    found = [case.model_copy(update={"runs": [case.verdict]}) for case in await cases(session, model)]
    report = EvalReport(cases=found, model=MARKUP, unusable={"a.json": MARKUP})
    Path("page.html").write_text(report.to_html(), encoding="utf-8")
    page = await visit(Path("page.html").absolute().as_uri())
    await expect(page.get_by_role("heading", level=2)).to_have_text(
        [
            "Differs in close: 1 case",
            "Differs in pay: 1 case",
            "Inconclusive. A call of balance was never recorded: 1 case",
            "Agrees: 1 case",
        ]
    )
    await expect(page.locator("blockquote").first).to_have_text(MARKUP)
    await expect(page.get_by_role("cell", name=json.dumps(MARKUP)).first).to_be_visible()
    assert await page.locator("script, img, link, [src], [href]").count() == 0
    await page.get_by_text("Calls and state").nth(1).click()
    await shoot(page, "eval")
    await page.set_viewport_size({"width": 320, "height": 640})
    assert await page.evaluate("document.documentElement.scrollWidth") <= 320
