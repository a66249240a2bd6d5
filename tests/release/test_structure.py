"""The rules of docs/architecture.md that import-linter cannot check."""

import re

from tests.kit import ROOT

PACKAGE = ROOT / "picoflow"


def test_the_engine_reaches_a_heads_actions_only_through_the_index():
    reaching = {
        path.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        if re.search(r"head\.(actions|approvals)\b", path.read_text(encoding="utf-8"))
    }
    assert reaching == {"document/action_index.py", "document/packing.py"}


def test_the_architecture_names_every_package_and_only_files_that_exist():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    named = set(re.findall(r"`([a-z_/]+(?:\.py|/))`", page))
    assert [name for name in named if name != "picoflow/" and not (PACKAGE / name).exists()] == []
    assert {f"{path.parent.name}/" for path in PACKAGE.glob("*/__init__.py")} <= named
