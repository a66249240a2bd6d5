"""What the console's tests do in a page."""

import os
from pathlib import Path

from playwright.async_api import expect

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


async def shoot(page, name):
    """Leave four pictures of the page: light and dark, at desk and at phone size."""
    if folder := os.environ.get("PICOFLOW_SCREENSHOTS"):
        before = page.viewport_size
        for size, (width, height) in {"desk": (1180, 760), "phone": (380, 740)}.items():
            await page.set_viewport_size({"width": width, "height": height})
            for scheme in ("dark", "light"):
                await page.emulate_media(color_scheme=scheme)
                await page.screenshot(path=Path(folder, f"{name}-{size}-{scheme}.png"))
        await page.set_viewport_size(before)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def write(page, text):
    await expect(button(page, "Send")).to_be_enabled()
    await page.get_by_label("Message").fill(text)
    await page.keyboard.press("Enter")


async def go(page, view):
    await page.get_by_role("navigation").get_by_role("link", name=view).press("Enter")
