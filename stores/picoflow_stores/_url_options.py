"""Reads the values of the options in a store's URL."""

import math

from picoflow.errors import InvalidInput


def number_option(options: dict[str, str], name: str) -> float | None:
    """Remove the option `name` and return it as a number, or None if it is absent."""
    try:
        number = float(options.pop(name))
    except KeyError:
        return None
    except ValueError:
        number = math.nan
    if not 0 <= number < 2**31:
        raise InvalidInput(f'In a store\'s URL, "{name}" must be a number, and not below 0.')
    return number
