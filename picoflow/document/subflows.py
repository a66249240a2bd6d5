"""How a session stores the sub-flows that it is in.

A *scope* is the session's own flow, or one entry into a sub-flow. An action or a timer belongs to one. The
scope of the session's own flow is None. An entry's is its id, such as "verify@3-0/code@5-0", which has the
name of each sub-flow on the way to it, and the revision that entered each.
"""

from picoflow.document.records import JsonObject, Record


class SubFlowEntry(Record):
    """One entry into a sub-flow, with the state that it has built."""

    id: str
    """It tells this entry from every other, and begins with the id of the entry that it is inside."""
    flow_version: int
    """The version of the sub-flow that the state belongs to."""
    caller: str
    """The step of the outer flow that carries on when this one finishes."""
    state: JsonObject = {}
    """The sub-flow's state, as plain JSON."""
    step_states: JsonObject = {}
    """The state of each of its steps that has its own, by the step's name."""
    left: bool = False
    """Whether the conversation has left it. It is then kept only until its actions have closed."""

    @property
    def name(self) -> str:
        """The names of the sub-flows on the way to it, joined by dots. Its steps' names begin with this."""
        return ".".join(path_of(self.id))


def inner_scope(outer: str | None, name: str, revision: int, number: int) -> str:
    """Return the id for the entry into the sub-flow `name` that a revision makes as its `number`th."""
    return f"{outer}/{name}@{revision}-{number}" if outer else f"{name}@{revision}-{number}"


def outer_scope(scope: str) -> str | None:
    return scope.rpartition("/")[0] or None


def path_of(scope: str | None) -> list[str]:
    """Return the names of the sub-flows on the way to a scope."""
    return [part.partition("@")[0] for part in scope.split("/")] if scope else []


def is_within(scope: str | None, outer: str | None) -> bool:
    """Return whether `scope` is `outer` or is inside it."""
    return outer is None or f"{scope}/".startswith(f"{outer}/")


def local_name(step: str) -> str:
    """Return a step's name within its own flow: "ask" for "verify.ask"."""
    return step.rpartition(".")[2]


def request_key(scope: str | None, name: str) -> str:
    """Return the key in a head's `requests` of the effect or job `name`."""
    return f"{scope}/{name}" if scope else name
