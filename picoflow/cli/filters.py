"""The flags by which commands choose among the stored sessions."""

from typing import Annotated

from typer import Option

Age = Annotated[str | None, Option(metavar="AGE", help="By its last change, such as 90m, 12h or 30d.")]
HasErrors = Annotated[bool, Option("--errors", help="Only those with an error.")]
LastTurnFailed = Annotated[bool, Option("--last-turn-failed", help="Only those whose last turn failed.")]
NeedsOperator = Annotated[
    bool, Option("--needs-operator", help="Only those with an unknown effect or something parked.")
]
HandedOver = Annotated[
    bool, Option("--handed-over", help="Only those that are with a person, or wait for one.")
]
Pending = Annotated[bool, Option("--pending", help="Only those that wait for an approval.")]
