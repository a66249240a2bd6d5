"""Warns when a declaration replaces an earlier one."""

import warnings


def warn_if_replaced(old: object, new: object, what: str) -> None:
    """Warn if `new` replaces a different `old`.

    Call this directly from the method that the author called, so that the warning points at the author's
    line.
    """
    if old is not None and old != new:
        warnings.warn(f"{what} is declared twice, and only the second counts. Make them one.", stacklevel=3)
