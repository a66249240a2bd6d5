"""What the sandboxed process is asked to do."""

from pydantic import BaseModel


class Plan(BaseModel):
    """The first line that is sent to the sandbox. Its fields are those of `replay` and `ReplayOptions`."""

    app: str
    folder: str
    """The caller's working directory, from which the application's modules may be imported."""
    stubs: str | None = None
    live: list[str] = []
    deps: str | None = None
    model: str | None = None
    from_revision: int | None = None
    say: list[str] = []
