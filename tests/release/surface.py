"""The public surface, a line for each promise. Running this module adds the new ones to api.txt."""

import dataclasses
import importlib
import inspect
import typing
from pathlib import Path

import typer
from pydantic import BaseModel, RootModel

import picoflow
from picoflow.cli import app
from picoflow.flow.lookups import FlowLookups
from picoflow.http.app import all_endpoints
from picoflow.http.rest.openapi import describe
from picoflow.operations.explain import Explanation
from picoflow.replay import Case, EvalReport

FILE = Path(__file__).with_name("api.txt")
MODULES = [
    *(f"picoflow{name}" for name in ("", ".errors", ".models", ".store", ".testing", ".http", ".replay")),
    "picoflow.mcp",
    *(f"picoflow_stores.{name}" for name in ("memory", "sqlite", "mongo", "postgres")),
    *(f"picoflow_flows.{name}" for name in ("hotel", "maintenance", "report", "shop")),
]
HANDED_OUT = [
    *(picoflow.Step, picoflow.Tool, picoflow.Effect, picoflow.Job, picoflow.Log, picoflow.SyncEngine),
    Explanation,
    Case.model_fields["recorded"].annotation,
    *typing.get_args(Case.model_fields["findings"].annotation),
    EvalReport.model_computed_fields["recorded"].return_type,
]
"""Users only receive these, so their constructors are not promised. Some have no name to import."""

ATTRIBUTES = {
    "picoflow.Engine": ("store", "sync"),
    "picoflow.TurnFailed": ("actions", "session_id"),
    "picoflow.store.Change": ("head", "commits", "head_json", "rows"),
    "picoflow.store.Summary": ("of",),
}
"""What is promised although `members` would not find it."""

ENGINES_OWN = {name for name in vars(FlowLookups) if not name.startswith("_")}
ENGINES_OWN |= {"keeps_guards_of", "may_ask_in_words", "hooks", "exclusive_key", "of"}
ENGINES_OWN |= {"to_change", "by_commit", "whole_head", "from_change", "stop_count", "total"}
ENGINES_OWN |= {"load_excerpt", "upgrades"}
"""The methods and properties of public classes that only the engine's other packages call."""

HIDDEN_FIELDS = {"target", "_scope", "same_as", "shown_in", "overdue_streak"}
HIDDEN_FIELDS |= {"before_entry", "profile_change"}
"""The engine's bookkeeping. Later releases read what is stored in these, and may keep it in another way."""


def parameters(name, function):
    yield name
    for index, each in enumerate(
        p for p in inspect.signature(function).parameters.values() if p.name != "self"
    ):
        place = "keyword" if each.kind is each.KEYWORD_ONLY else f"position {index}"
        if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            yield f"{name}({each.name}) {place}, {'required' if each.default is each.empty else 'optional'}"
            yield from choices(f"{name}({each.name})", each.annotation)


def choices(name, annotation):
    """Yield a line for each string that the annotation names, since programs pass and compare those."""
    if typing.get_origin(annotation) is typing.Literal:
        yield from (f"{name} may be {each}" for each in typing.get_args(annotation) if isinstance(each, str))
    elif typing.get_origin(annotation) is typing.Union:
        for each in typing.get_args(annotation):
            yield from choices(name, each)


def fields_of(kind):
    """Return the annotation of each field, or None if the class is not made of fields."""
    if issubclass(kind, BaseModel):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    if typing.is_typeddict(kind) or issubclass(kind, tuple):
        return kind.__annotations__
    if dataclasses.is_dataclass(kind) and kind is not picoflow.Step:
        return {field.name: field.type for field in dataclasses.fields(kind)}
    return None


def members(name, kind):
    yield name
    if kind is picoflow.SubFlow:  # What it inherits from `Step` is refused when an engine is built.
        yield from (f"{name}.name", *parameters(f"{name}.on_finish", kind.on_finish))
        return
    if (fields := fields_of(kind)) is not None:
        for field in fields.keys() - HIDDEN_FIELDS:
            yield from (f"{name}.{field}", *choices(f"{name}.{field}", fields[field]))
    elif issubclass(kind, picoflow.PicoflowError):
        yield f"{name}.code = {kind.code}"
        yield from (f"{name} is a {base.__name__}" for base in kind.__bases__)
        if kind is picoflow.errors.ModelError:  # It is the only one that users raise.
            yield from parameters(name, kind.__init__)
    elif "__init__" in vars(kind) and kind not in HANDED_OUT and typing.Protocol not in kind.__bases__:
        yield from parameters(name, kind.__init__)
    holder = picoflow.Engine([]) if kind is picoflow.Engine else kind
    yield from (f"{name}.{each}" for each in ATTRIBUTES.get(name, ()) if hasattr(holder, each))
    for base in (each for each in kind.__mro__ if each.__module__.startswith("picoflow")):
        for attribute, value in vars(base).items():
            if attribute.startswith(("_", "test_")) or attribute in ENGINES_OWN:
                continue
            if inspect.isfunction(value) or isinstance(value, classmethod):
                yield from parameters(f"{name}.{attribute}", getattr(kind, attribute))
            elif isinstance(value, property):
                yield f"{name}.{attribute}"


def python_names():
    for kind in HANDED_OUT:
        if kind.__name__ not in picoflow.__all__:
            yield from members(kind.__name__, kind)
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value):
                yield from members(path, value)
            else:
                yield from parameters(path, value) if inspect.isfunction(value) else [path]
    yield from (f"Engine.sync.{name}" for name in dir(picoflow.Engine([]).sync) if not name.startswith("_"))


def routes():
    endpoints = [each for each in all_endpoints() if each.promised]
    for each in endpoints:
        route = f"{each.method} {each.path}"
        taken = () if issubclass(each.request_model, RootModel) else each.request_model.model_fields
        given = each.response_model.model_fields.keys() - HIDDEN_FIELDS if each.response_model else ()
        yield f"{route} -> {each.status}"
        yield from (f"{route} takes {name}" for name in (*taken, *each.headers))
        yield from (f"{route} gives {name}" for name in given)
        yield from (f"{route} streams {name}" for name in each.events)
    # These are the objects inside bodies and events, as they are spelled on the wire. A document's are left
    # to the corpus of its format.
    described = describe([each for each in endpoints if each.response_model is not picoflow.Session], "")
    for name, schema in described["components"]["schemas"].items():
        yield from (f"JSON {name}.{field}" for field in schema.get("properties", {}).keys() - HIDDEN_FIELDS)


def commands(name, command):
    yield name
    for index, each in enumerate(command.params):
        yield from (f"{name} {flag if flag.startswith('-') else f'argument {index}'}" for flag in each.opts)
    for word, below in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {word}", below)


def surface():
    lines = {*python_names(), *routes(), *commands("$ picoflow", typer.main.get_command(app))}
    # The first release did not export some classes, so api.txt also has its lines for them with no module.
    short = {line.removeprefix("picoflow.replay.Replay").removeprefix("picoflow.") for line in lines}
    return lines | short.intersection(FILE.read_text().splitlines())


if __name__ == "__main__":
    FILE.write_text("".join(f"{line}\n" for line in sorted(surface().union(FILE.read_text().splitlines()))))
