"""How an exception is stored in the journal."""

import os
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Self

import pydantic

from picoflow.document.json_values import replace_surrogates, truncate
from picoflow.document.records import Record
from picoflow.errors import PicoflowError

DETAIL_MARK = " Detail: "
"""In a stored message, this separates the text of one of picoflow's errors from its `detail`."""


class Failure(Record):
    """An exception as the journal stores it."""

    type: str
    """The name of the exception's class."""
    message: str
    """Its message, cut to 2,000 bytes. It may quote the user, so treat it as personal data."""
    code: str | None = None
    """The error's `code` if it is one of picoflow's own, and otherwise None."""
    where: str | None = None
    """The file, line and function of the innermost frame that is in the application's code."""

    @classmethod
    def of(cls, error: BaseException) -> Self:
        """Return the record of an exception."""
        detail = error.detail if isinstance(error, PicoflowError) else ""
        text = f"{error}{DETAIL_MARK}{detail}" if detail else message_of(error)
        code = error.code if isinstance(error, PicoflowError) else None
        return cls(
            type=type(error).__name__,
            message=truncate(replace_surrogates(text), 2000),
            code=code,
            where=_innermost_application_frame(error),
        )

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


def message_of(error: BaseException) -> str:
    """Return an exception's message. A bug in its `__str__` must not hide the exception itself."""
    with suppress(Exception):
        return str(error)
    return "(its __str__ raised)"


def _innermost_application_frame(error: BaseException) -> str | None:
    libraries = (
        str(Path(__file__).parents[1]) + os.sep,
        os.path.dirname(os.__file__),
        os.path.dirname(pydantic.__path__[0]),
    )
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not frame.f_code.co_filename.startswith(libraries):
            return replace_surrogates(
                f"{Path(frame.f_code.co_filename).name}:{line} in {frame.f_code.co_name}"
            )
    return None
