"""Every `python` and `sh` block in the docs is run, a page at a time."""

import ast
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from picoflow import Session
from tests.kit import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(
        r"^```(python|sh)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
@pytest.mark.slow
async def test_the_examples_run(page):
    names, path = {"__name__": "docs"}, f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for language, code in blocks(page):
        if language == "sh":
            done = subprocess.run(
                ["sh", "-ec", code], env={**os.environ, "PATH": path}, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stdout + done.stderr
        elif inspect.iscoroutine(
            result := eval(compile(code, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        ):
            await result


def test_the_first_flow_is_short_and_is_the_one_in_the_readme():
    example = ROOT / "examples/first_flow.py"
    assert (
        subprocess.check_output([sys.executable, example], text=True)
        == "Small or large?\nOne latte. That is 4 euros.\n"
    )
    assert len(example.read_text().splitlines()) < 30
    assert blocks(PAGES[0])[0][1] in example.read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text(encoding="utf-8"))
    ):
        found = page.parent / target if target else page
        assert found.exists(), target
        if anchor:
            assert anchor in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
                for title in re.findall(r"^#+ (.*)", found.read_text(encoding="utf-8"), re.MULTILINE)
            ]


def test_the_published_schema_is_the_models():
    def fields(schema):
        return {name: list(part["properties"]) for name, part in (schema["$defs"] | {"": schema}).items()}

    assert fields(json.loads((ROOT / "docs/session.schema.json").read_text())) == fields(
        Session.model_json_schema()
    )
