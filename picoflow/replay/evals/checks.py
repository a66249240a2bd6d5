"""The user's own checks on a case. They run in the caller's process, so they may ask a model."""

import math
from collections.abc import Awaitable, Callable, Sequence
from numbers import Real

from picoflow.concurrency import ThreadLimiter
from picoflow.errors import InvalidInput
from picoflow.flow.callables import name_of
from picoflow.operations.loader import load_object
from picoflow.replay.evals.case import Case
from picoflow.replay.exceptions import error_text

Check = Callable[[Case], bool | float | Awaitable[bool | float]]


class Checks:
    """Each is a function, or the `module:attr` of one. Raises `InvalidInput` if one is neither."""

    def __init__(self, given: Sequence[Check | str], concurrency: int) -> None:
        self._threads = ThreadLimiter(concurrency)
        self._by_name: dict[str, Check] = {}
        for each in given:
            function = load_object(each) if isinstance(each, str) else each
            if not callable(function):
                raise InvalidInput(f"The check {each!r} is not a function.")
            name = each.rpartition(":")[2] if isinstance(each, str) else name_of(each)
            self._by_name[f"{name} ({len(self._by_name) + 1})" if name in self._by_name else name] = function

    async def run(self, case: Case) -> None:
        """Write each result into the case. A check that raises, or gives no bool or score, has failed."""
        results = {}
        for name, function in self._by_name.items():
            try:
                results[name] = _as_result(await self._threads.call(function, case.model_copy(deep=True)))
            except Exception as error:
                results[name] = False
                case.notes.append(f"The check {name} could not be run. {error_text(error)}")
        case.checks = results


def _as_result(value: object) -> bool | float:
    if isinstance(value, bool):
        return value
    if isinstance(value, Real) and math.isfinite(value):
        return float(value)
    raise InvalidInput(f"It must return True, False or a finite number, and returned {value!r:.80}.")
