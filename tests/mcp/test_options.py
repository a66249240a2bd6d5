import subprocess
import sys
from datetime import timedelta

import pytest

from picoflow import Approval, Engine
from picoflow.errors import FlowError
from picoflow.mcp import MCP
from tests.kit import environment
from tests.mcp.kit import desk

URL = "https://crm.invalid/mcp"


async def summary_later():
    return "Sure?"


@pytest.mark.parametrize(
    ("server", "options", "words"),
    [
        ("python server.py --key hunter22", {}, "A command is a list"),
        ("ftp://hunter22@crm.invalid", {}, "http or https URL"),
        ("http://crm.invalid:hunter22", {}, "http or https URL"),
        ([], {}, "a command as a list"),
        (["python", 3], {}, "a command as a list"),
        (None, {}, "a command as a list"),
        (URL, {"read_only": "find"}, 'read_only= must be a list of names: ["find"]'),
        (URL, {"only": "find"}, 'only= must be a list of names: ["find"]'),
        (URL, {"trust_hints": "no"}, "trust_hints= must be True or False"),
        (URL, {"approval": True}, "must be Approval()"),
        (URL, {"approval": {"refund": "supervisor"}}, 'its tool "refund" must be Approval()'),
        (URL, {"approval": {1: Approval()}}, "the keys of approval="),
        (URL, {"approval": Approval(count=2)}, "Give it a role="),
        (URL, {"approval": Approval(summary=summary_later)}, "the `summary` of each write"),
        (URL, {"approval": {"find": Approval()}, "read_only": ["find"]}, "in both"),
        (URL, {"only": ["find"], "read_only": ["search"]}, "only= leaves it out"),
        (URL, {"errors": "fail"}, 'errors= must be "unknown" or "failed"'),
        (URL, {"headers": "Bearer hunter22"}, "must give a mapping"),
        (URL, {"headers": {"Authorization: hunter22": ""}}, "a name that is not allowed"),
        (URL, {"headers": {"Authorization": "hunter22\n"}}, "a final newline"),
        (URL, {"headers": {"Authorization": None}}, "not a NoneType"),
        (URL, {"headers": lambda: {"Key": "k"}}, "identity"),
        (URL, {"env": {}}, "A URL takes headers="),
        (["server"], {"headers": {}}, "A command takes env="),
        (["server"], {"env": {"PORT": 80}}, '"PORT" must be a string'),
        (URL, {"prefix": "crm."}, "prefix="),
        (URL, {"name": ""}, "name="),
        (URL, {"timeout": 30}, "timeout= must be a positive timedelta"),
        (URL, {"timeout": timedelta(0)}, "timeout= must be a positive timedelta"),
    ],
)
def test_a_mistake_in_an_option_is_named_and_no_secret_is_quoted(server, options, words):
    with pytest.raises(FlowError) as raised:
        MCP(server, **options)
    assert words in str(raised.value)
    assert "hunter22" not in str(raised.value)


def test_the_default_name_has_no_part_of_the_address_that_may_be_secret():
    assert MCP("https://me:hunter22@crm.invalid:8443/k/hunter22?key=hunter22").name == "crm.invalid:8443"
    assert repr(MCP(["/opt/crm/serve", "--key", "hunter22"])) == "<MCP server 'serve'>"


def test_two_servers_of_one_flow_cannot_share_a_name():
    with pytest.raises(FlowError, match='2 MCP servers are called "npx"'):
        Engine([desk(MCP(["npx", "a"]), MCP(["npx", "b"]))], store="memory://")


@pytest.mark.slow
def test_picoflow_does_not_import_the_sdk_and_names_the_extra_when_it_is_missing():
    code = "import sys, picoflow; assert sys.modules.setdefault('mcp', None) is None; import picoflow.mcp"
    done = subprocess.run([sys.executable, "-c", code], env=environment(), capture_output=True, text=True)
    assert 'MissingExtra: This needs the "mcp" extra' in done.stderr
