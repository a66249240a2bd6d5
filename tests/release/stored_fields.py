"""Every field that is stored, a line for each, by its path from the head, a commit or a profile's ledger.

Stores leave out a field that has its default, so a changed default would change what old sessions say, with
no error. The names of classes are not stored, and are not here.
"""

import typing

from pydantic import BaseModel
from pydantic_core import to_json

from picoflow.document.head import Head
from picoflow.document.journal import CommitRecords
from picoflow.document.records import PAYLOAD
from picoflow.sessions.profiles import _Ledger

ROOTS = {"head": Head, "commit": CommitRecords, "ledger": _Ledger}


def lines():
    return {line for path, model in ROOTS.items() for line in _of_model(path, model)}


def _of_model(path, model):
    for name, field in model.model_fields.items():
        place = f"{path}.{field.alias or name}"
        if field.is_required():
            yield f"{place} is required"
        elif place != "head.schema_version":  # It is always written, and its default is the newest format.
            yield f"{place} = {to_json(field.get_default(call_default_factory=True)).decode()}"
        if field.exclude_if:
            yield f"{place} is never written with its default"
        if PAYLOAD in field.metadata:
            yield f"{place} is JSON text in MongoDB"
        yield from _of_type(place, field.annotation)


def _of_type(path, annotation):
    if typing.get_origin(annotation) is typing.Literal:
        yield from (f"{path} may be {each}" for each in typing.get_args(annotation))
    elif inner := typing.get_args(annotation):
        yield from (line for each in inner for line in _of_type(path, each))
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield from _of_model(path, annotation)
