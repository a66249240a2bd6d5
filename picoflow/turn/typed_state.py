"""The flow's state and its steps' states: JSON in the document, and pydantic models for the author's code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from pydantic import BaseModel

from picoflow.document import patch
from picoflow.document.tracked_state import TrackedState, UnusedStates, restore
from picoflow.errors import FlowError, InvalidInput
from picoflow.flow.flow import Flow
from picoflow.turn.in_place import update_in_place

_TOOL_PATCH_SLACK = 1024
"""The bytes that a tool's patch may spend on naming each change, before a list or a dict is written whole.

Replay applies the patch to the state that today's code made. A whole value would overwrite what that code
did differently within it, and so hide the difference.
"""


class LazyProfile:
    """The profile, which is read when code first asks for it. A turn's scopes share one."""

    def __init__(self, read: Callable[[], TrackedState]) -> None:
        self._read = read
        self.tracked: TrackedState | None = None

    def get(self) -> TrackedState:
        self.tracked = self.tracked or self._read()
        return self.tracked

    def copy(self, dumped: dict[str, Any]) -> "LazyProfile":
        if not (self.tracked and "profile" in dumped):
            return LazyProfile(self._read)
        return LazyProfile(partial(TrackedState, self.tracked.model, dumped["profile"], "profile"))


class TypedState:
    """The state models of one branch. They are its own, and a step's is built when it is first asked for."""

    def __init__(
        self,
        flow: Flow,
        state: Any,
        step_states: dict[str, Any],
        depth: int,
        unused: UnusedStates,
        profile: LazyProfile,
    ) -> None:
        self._flow, self._stored, self._depth, self._unused = flow, step_states, depth, unused
        self.profile = profile
        self._own = self._read(flow.state, state, "state")
        self._steps: dict[str, TrackedState] = {}
        self._tracked: dict[str, Any] = {}
        self._tracked_fields: dict[str, Any] = {}
        self._tools_running = 0

    def _read(self, model: type[BaseModel], stored: Any, path: str) -> TrackedState:
        found = self._unused.pop(path, None)
        return found if found and found.stored is stored else TrackedState(model, stored, path)

    @property
    def state(self) -> Any:
        return self._own.value

    def of_step(self, name: str) -> Any:
        if name not in self._steps:
            model = self._flow.require_step(name, "ctx.state_of").state
            if model is None:
                raise FlowError(
                    f'Flow "{self._flow.name}": step "{name}" has no state. Declare it with state=.'
                )
            self._steps[name] = self._read(model, self._stored.get(name, {}), f"step_states.{name}")
        return self._steps[name].value

    def dump(self) -> dict[str, Any]:
        """The `state`, the `step_states` and the `profile` if it has been read, as plain JSON."""
        return self._each(TrackedState.dump)

    def dump_storable(self) -> dict[str, Any]:
        """Do as `dump` does, but refuse a value that JSON would change.

        It does not validate, because later code in the turn may still correct a value.
        """
        return self._each(TrackedState.dump_storable)

    def dump_validated(self) -> dict[str, Any]:
        """Validate the states and dump them, so that a wrong assignment fails this turn and not the next."""
        return self._each(TrackedState.dump_validated)

    def dump_as_read(self) -> dict[str, Any]:
        """What `dump` would give if no code had changed anything."""
        return self._each(lambda state, _: state.as_read)

    def _each(self, write: Callable[[TrackedState, int], Any]) -> dict[str, Any]:
        step_states = self._stored
        for name, own in self._steps.items():
            if (written := write(own, self._depth)) is not self._stored.get(name):
                step_states = step_states | {name: written}
        written = {"state": write(self._own, self._depth), "step_states": step_states}
        if profile := self.profile.tracked:
            written["profile"] = write(profile, self._depth)
        return written

    @contextmanager
    def tracking(self) -> Iterator[None]:
        """Track the `changes` made while a tool runs. Of tools that overlap, only one gets each change."""
        if not self._tools_running:
            self._tracked, self._tracked_fields = self.dump(), self._fields()
        self._tools_running += 1
        try:
            yield
        finally:
            self._tools_running -= 1

    def changes(self, dumped: dict[str, Any] | None = None) -> patch.Patch:
        """What has happened to the states since tracking began, or since this was last asked.

        A caller that has just dumped the states passes `dumped`, to save doing that again.

        A field that was given a new object, and not changed in place, is marked by a move to its own path.
        That changes no value in the JSON, but flow code that holds the old object can tell the difference.
        """
        before, self._tracked = self._tracked, dumped or self.dump()
        if self.profile.tracked:  # The tool may have been the first to read it.
            before = {**before, "profile": before.get("profile", self.profile.tracked.as_read)}
        earlier_fields, self._tracked_fields = self._tracked_fields, self._fields()
        if not (changes := patch.diff(before, self._tracked, slack=_TOOL_PATCH_SLACK)):
            return changes
        held = self._fields(lambda own: own.first_fields) | earlier_fields
        replaced = [
            path for path, value in self._tracked_fields.items() if held.get(path, value) is not value
        ]
        marked = [path for path in replaced if any(_could_be_in_place(each, path) for each in changes)]
        return changes + [{"op": "move", "from": path, "path": path} for path in marked]

    def _fields(self, of: Callable[[TrackedState], dict[str, Any]] = TrackedState.fields) -> dict[str, Any]:
        """The object that each field of each state holds, by its path in a patch."""
        states = {"/state": self._own} | {f"/step_states/{name}": own for name, own in self._steps.items()}
        states |= {"/profile": self.profile.tracked} if self.profile.tracked else {}
        return {f"{path}/{name}": value for path, own in states.items() for name, value in of(own).items()}

    def apply(self, changes: patch.Patch) -> None:
        """Make a tool's recorded `changes` again. Raises `ValueError` if they do not fit."""
        for step in self._flow.steps:
            if step.state and any(
                f"{each['path']}/".startswith(f"/step_states/{step.name}/") for each in changes
            ):
                self.of_step(step.name)
        if any(each["path"].startswith("/profile") for each in changes):
            self.profile.get()
        before = self.dump()
        after = patch.apply(before, changes)
        moved = [change["path"].rpartition("/") for change in changes if change["op"] == "move"]
        _update_state(
            self.state, before["state"], after["state"], {name for at, _, name in moved if at == "/state"}
        )
        for name, own in self._steps.items():
            replaced = {field for at, _, field in moved if at == f"/step_states/{name}"}
            _update_state(own.value, before["step_states"][name], after["step_states"][name], replaced)
        if profile := self.profile.tracked:
            replaced = {field for at, _, field in moved if at == "/profile"}
            _update_state(profile.value, before["profile"], after["profile"], replaced)

    def copy(self, dumped: dict[str, Any]) -> "TypedState":
        """Copy the states through the JSON that the caller has just `dumped`."""
        return TypedState(
            self._flow, dumped["state"], dumped["step_states"], self._depth, {}, self.profile.copy(dumped)
        )

    def copy_of_state(self, dumped: dict[str, Any] | None = None) -> Any:
        """The flow's state as the next turn would read it. As for `changes`, a caller may pass a dump."""
        return self._own.copy_of((dumped or self.dump())["state"])


def _could_be_in_place(change: dict[str, Any], field: str) -> bool:
    """Whether replay, unless told otherwise, would make this change within the object that a field holds."""
    if change["path"] == field:
        return isinstance(change.get("value"), list | dict)
    return bool(change["path"].startswith(f"{field}/"))


def _update_state(state: BaseModel, before: Any, after: Any, replaced: set[str]) -> None:
    """Change a state whose JSON is `before` into one whose JSON is `after`, touching only what differs.

    The fields named in `replaced` get new objects, and the others are changed in place.
    """
    if before is after:
        return
    try:
        fields = dict(restore(type(state), after, "state"))
    except InvalidInput:  # The tool assigned a wrong value. It fails the turn later, unless it is put right.
        fields = dict(after)
    declared = type(state).model_fields
    for name, value in fields.items():
        excluded = name in declared and declared[name].exclude
        unchanged = isinstance(after, dict) and name in after and after[name] is before.get(name, ...)
        if not (excluded or unchanged):
            values = vars(state) if name in declared or state.model_extra is None else state.model_extra
            values[name] = value if name in replaced else update_in_place(values.get(name), value)
    for name in (state.model_extra or {}).keys() - fields.keys():
        delattr(state, name)
