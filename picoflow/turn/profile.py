"""`ctx.profile` within a turn: reading it once, recording that, and noting which fields have changed.

The turn writes nothing to the profile. Its change is saved in the head, for `sessions/profiles.py` to apply.
"""

from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json

from picoflow.document import patch
from picoflow.document.draft import Draft
from picoflow.document.journal import Reading
from picoflow.document.json_values import as_text, size_of
from picoflow.document.tracked_state import TrackedState
from picoflow.document.waiting import ProfileChange
from picoflow.errors import FlowError, LimitExceeded
from picoflow.flow.flow import Flow
from picoflow.turn.io import TurnIO

_MOST_BYTES = 64_000
"""Every turn loads the profile, and each one that reads a new value of it stores that in its session."""


def read_profile(flow: Flow, draft: Draft, io: TurnIO) -> TrackedState:
    """Return a new copy of the owner's profile as this turn found it."""
    if (model := flow.profile_model()) is None:
        raise FlowError(f'Flow "{flow.name}" has no ctx.profile. Declare one with Flow(profile=Model).')
    if draft.head.owner is None:
        raise FlowError(
            f'Flow "{flow.name}": ctx.profile needs an owner, and this session has none. Pass owner= to run.'
        )
    if reading := next((each for each in draft.readings if each.of == "profile"), None):
        return TrackedState(model, from_json(draft.prompts[reading.value]), "profile")
    own = draft.base.head.profile_change  # A copy keeps its changes to itself.
    stored = _fields_of(model, io.profile() | (own.fields if own else {}))
    draft.readings.append(Reading(of="profile", value=draft.remember_prompt(as_text(stored))))
    return TrackedState(model, stored, "profile")


def _fields_of(model: type[BaseModel], stored: dict[str, Any]) -> dict[str, Any]:
    """Leave out the fields that belong to other flows' models of the same profile."""
    if model.model_config.get("extra") == "allow":
        return stored
    return {name: value for name, value in stored.items() if name in model.model_fields}


def note_changes(draft: Draft, as_read: dict[str, Any], now: dict[str, Any]) -> None:
    """Put into the head the fields that the turn has changed. One that it removed becomes None."""
    fields = {
        name: now.get(name) for name in as_read | now if not patch.same(as_read.get(name), now.get(name))
    }
    if fields:
        _check_size(as_read, now)
        earlier = draft.head.profile_change.fields if draft.head.profile_change else {}
        draft.head.profile_change = ProfileChange(
            revision=draft.revision, at=draft.now, fields=earlier | fields
        )


def _check_size(as_read: dict[str, Any], now: dict[str, Any]) -> None:
    """Sessions that each add a field can pass the limit together, so a turn may always make it smaller."""
    if (size := size_of(as_text(now))) > max(_MOST_BYTES, size_of(as_text(as_read))):
        raise LimitExceeded(
            f"ctx.profile would take {size:,} bytes as JSON, and the most is {_MOST_BYTES:,}. "
            "Keep less in it, such as an id in place of the data."
        )
