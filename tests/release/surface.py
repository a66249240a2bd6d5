"""The public surface, a line for each promise. Running this module adds the new ones to api.txt."""

import dataclasses
import importlib
import inspect
import typing
from pathlib import Path

import typer
from pydantic import BaseModel

import picoflow
from picoflow.cli import app
from picoflow.flow.context import Log, MemoryView
from picoflow.flow.functions import Effect, Job
from picoflow.flow.lookups import FlowLookups
from picoflow.flow.step import Step
from picoflow.http.app import all_endpoints
from picoflow.operations.explain import Explanation
from picoflow.replay import ReplayOptions
from picoflow.runtime.validation import RunOptions

FILE = Path(__file__).with_name("api.txt")
MODULES = [
    *(f"picoflow{name}" for name in ("", ".errors", ".models", ".store", ".testing", ".http", ".replay")),
    "picoflow.mcp",
    *(f"picoflow_stores.{name}" for name in ("memory", "sqlite", "mongo", "postgres")),
    *(f"picoflow_flows.{name}" for name in ("hotel", "maintenance", "report", "shop")),
]
HANDED_OUT = [Step, Effect, Job, Log, MemoryView, RunOptions, Explanation]
"""The engine makes these and users only receive them, so their constructors are not promised."""
HANDED_OUT += [picoflow.Tool, picoflow.SyncEngine]
HANDED_OUT += [
    *typing.get_args(picoflow.Event),
    *map(typing.get_origin, typing.get_args(picoflow.Outcome)[:1]),
]
HANDED_OUT += typing.get_args(picoflow.Outcome)[1:]
# A user's own store reads these from a `Change`. They are cached properties, which `members` does not list.
HANDED_OUT += [
    dataclasses.make_dataclass(
        "picoflow.store.Change",
        [name for name in ("head", "commits", "head_json", "rows") if hasattr(picoflow.store.Change, name)],
    )
]
ENGINES_OWN = {name for name in vars(FlowLookups) if not name.startswith("_")}
ENGINES_OWN |= {"keeps_guards_of", "may_ask_in_words", "hooks", "exclusive_key", "of"}
ENGINES_OWN |= {"to_change", "by_commit", "whole_head", "from_change", "stop_count", "total"}
HIDDEN_FIELDS = {"target", "_scope"}


def parameters(name, function):
    yield name
    for index, each in enumerate(
        p for p in inspect.signature(function).parameters.values() if p.name != "self"
    ):
        place = "keyword" if each.kind is each.KEYWORD_ONLY else f"position {index}"
        if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            yield f"{name}({each.name}) {place}, {'required' if each.default is each.empty else 'optional'}"


def members(name, kind):
    yield name
    if kind is picoflow.SubFlow:  # What it inherits from `Step` is refused when an engine is built.
        yield from (f"{name}.name", *parameters(f"{name}.on_finish", kind.on_finish))
        return
    if issubclass(kind, BaseModel):
        yield from (f"{name}.{field}" for field in kind.model_fields)
    elif typing.is_typeddict(kind):
        yield from (f"{name}.{field}" for field in kind.__annotations__)
    elif dataclasses.is_dataclass(kind) and kind is not Step:
        yield from (
            f"{name}.{field.name}" for field in dataclasses.fields(kind) if field.name not in HIDDEN_FIELDS
        )
    elif issubclass(kind, picoflow.PicoflowError):
        yield f"{name}.code = {kind.code}"
        yield from (f"{name} is a {base.__name__}" for base in kind.__bases__)
    elif "__init__" in vars(kind) and kind not in HANDED_OUT and typing.Protocol not in kind.__bases__:
        yield from parameters(name, kind.__init__)
    for base in (each for each in kind.__mro__ if each.__module__.startswith("picoflow")):
        for attribute, value in vars(base).items():
            if attribute.startswith(("_", "test_")) or attribute in ENGINES_OWN:
                continue
            if inspect.isfunction(value) or isinstance(value, classmethod):
                yield from parameters(f"{name}.{attribute}", getattr(kind, attribute))
            elif isinstance(value, property):
                yield f"{name}.{attribute}"


def commands(name, command):
    yield name
    for index, each in enumerate(command.params):
        yield from (f"{name} {flag if flag.startswith('-') else f'argument {index}'}" for flag in each.opts)
    for word, below in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {word}", below)


def surface():
    lines = {line for kind in HANDED_OUT for line in members(kind.__name__, kind)}
    lines |= set(members("Options", ReplayOptions))  # api.txt also lists its keys under this name.
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            lines |= set(
                members(path, value)
                if inspect.isclass(value)
                else parameters(path, value)
                if inspect.isfunction(value)
                else [path]
            )
    lines |= {f"Engine.sync.{name}" for name in dir(picoflow.Engine([]).sync) if not name.startswith("_")}
    for each in all_endpoints():
        route = f"{each.method} {each.path}"
        lines |= {
            f"{route} -> {each.status}",
            *(f"{route} takes {name}" for name in (*each.request_model.model_fields, *each.headers)),
        }
        lines |= {
            f"{route} gives {name}"
            for name in (each.response_model.model_fields if each.response_model else ())
        }
    return lines | set(commands("$ picoflow", typer.main.get_command(app)))


if __name__ == "__main__":
    promised = FILE.read_text().splitlines() if FILE.exists() else []
    FILE.write_text("".join(f"{line}\n" for line in sorted(surface().union(promised))))
